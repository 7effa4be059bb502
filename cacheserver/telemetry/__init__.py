"""What a replica tells about itself: metrics, logs and the trace."""
