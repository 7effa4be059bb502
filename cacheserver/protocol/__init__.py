"""What the server and the wrapper must spell alike. Pure, standard library only, and Python 3.8."""
