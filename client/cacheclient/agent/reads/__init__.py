"""Where the agent finds an entry: on this machine, among what it has fetched ahead, or on the server."""
