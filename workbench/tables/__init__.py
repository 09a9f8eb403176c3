"""From a user's file to columns and a calendar."""
