"""What each column and each training row contributed to a prediction from a table."""
