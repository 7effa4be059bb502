"""Talking to a replica: connections, credentials and tokens."""
