"""Entries: checking them, splitting them into an envelope and a blob, and joining them again."""
