"""`cacheserver tune`: reads a trace, replays it against models of the tiers, and gives advice."""
