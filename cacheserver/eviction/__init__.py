"""What leaves the disk when it is full: the policies, the trace of traffic, and the simulator."""
