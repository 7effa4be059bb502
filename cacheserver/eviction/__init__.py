"""The policies that choose what leaves the disk when it is full."""
