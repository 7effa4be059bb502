"""Learning what the bucket holds, and answering lookups meanwhile."""
