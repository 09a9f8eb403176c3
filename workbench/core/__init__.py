"""What every layer shares: errors, checked input, safe files, progress and statistics."""
