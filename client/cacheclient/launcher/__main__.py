"""Run by path with `python -IS`, which skips site-packages and the time that it takes."""

import gc
import os
import sys

if __name__ == "__main__":
    gc.disable()  # Imports leave no garbage, and looking for it would take a tenth of their time.
    sys.path[:0] = [os.path.dirname(os.path.dirname(os.path.dirname(__file__)))]
    import cacheclient  # noqa: F401

    del sys.path[0]  # Nothing else in site-packages may stand in for a module of the standard library.
    if sys.platform == "win32" and sys.argv[1:2] == ["--worker"]:
        from cacheclient.launcher.workers.windows.worker import main
    elif sys.platform == "win32":
        from cacheclient.launcher.workers.windows.pool import main
    elif sys.argv[1:] == ["--workers"]:
        from cacheclient.launcher.workers.pool import main
    else:
        from cacheclient.launcher.main import main

    gc.freeze()  # It also lets the workers share this process's memory.
    gc.enable()
    status = main()
    sys.stderr.flush()
    os._exit(status)  # An orderly shutdown would take as long as the launcher's own work.
