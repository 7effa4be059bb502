"""What tests and benchmarks share: real servers and tools, a delayed link, and projects to build."""
