"""HTTP in, HTTP out. No storage logic."""
