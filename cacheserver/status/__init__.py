"""What the status page and `cacheserver status` show."""
