"""A job's life: its folder, its agent, the build's process, exported variables and the summary."""
