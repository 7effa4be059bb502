"""What the wrapper's own processes tell each other, through the job's folder and a private socket."""
