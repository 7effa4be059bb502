"""Where a job runs: its options, the CI system, git, and the scope that follows from them."""
