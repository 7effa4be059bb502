"""Seeded CI workloads, for judging eviction policies where there is no trace yet."""
