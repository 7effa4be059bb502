"""The wrapper that connects a build to a cacheserver."""
