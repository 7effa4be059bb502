"""Blobs on their way into packs, and out of them."""
