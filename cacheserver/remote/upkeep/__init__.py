"""Keeping the bucket in order: expiry, copying what is hit, purges and shared jobs."""
