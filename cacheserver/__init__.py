"""A compile cache server."""

__version__ = "0.2.0"
