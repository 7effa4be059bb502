"""Run by path with `python -IS`, which skips site-packages and the time that it takes."""

import gc
import os
import sys

if __name__ == "__main__":
    gc.disable()  # Imports leave no garbage, and looking for it would take a tenth of their time.
    sys.path[:0] = [__file__.rsplit("/", 3)[0]]
    import cacheclient  # noqa: F401

    del sys.path[0]  # Nothing else in site-packages may stand in for a module of the standard library.
    if sys.argv[1:] == ["--gate"]:
        from cacheclient.launcher.gate.pool import main
    else:
        from cacheclient.launcher.main import main

    gc.freeze()  # It also lets the gate's workers share this process's memory.
    gc.enable()
    status = main()
    sys.stderr.flush()
    os._exit(status)  # An orderly shutdown would take as long as the launcher's own work.
