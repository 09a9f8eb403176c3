"""A user's file or DataFrame to the columns of a series."""
