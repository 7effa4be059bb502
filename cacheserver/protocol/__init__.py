"""What the server and the wrapper must spell alike. Pure, and standard library only."""
