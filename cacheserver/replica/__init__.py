"""One replica: the read path and the write path through the tiers, purges, start and stop."""
