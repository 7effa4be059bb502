"""Run by path with `python -IS`, which skips site-packages and the time that it takes."""

import sys

if __name__ == "__main__":
    sys.path.append(__file__.rsplit("/", 3)[0])
    from cacheclient.launcher.main import main

    sys.exit(main())
