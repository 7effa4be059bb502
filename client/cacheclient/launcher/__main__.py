"""Run by path with `python -IS`, which skips site-packages and the time that it takes."""

import os
import sys

if __name__ == "__main__":
    sys.path[:0] = [__file__.rsplit("/", 3)[0]]
    import cacheclient  # noqa: F401

    del sys.path[0]  # Nothing else in site-packages may stand in for a module of the standard library.
    if sys.argv[1:] == ["--gate"]:
        from cacheclient.launcher.gate.pool import main
    else:
        from cacheclient.launcher.main import main

    status = main()
    sys.stderr.flush()
    os._exit(status)  # An orderly shutdown would take as long as the launcher's own work.
