"""What the cards show. Nothing here is public."""
