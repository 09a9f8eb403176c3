"""Paper figures and tables: what to compute for each, and how to write them out."""
