"""What one replica keeps: the memory tier, blob files and the index."""
