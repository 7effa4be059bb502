"""What `cacheclient-launch.exe` and the shims run on Windows. The job puts a copy of this text beside them.

This runs before every compile, so it imports nothing until it has to do without a worker.
"""

import sys


def main(root: str = "") -> None:
    """`root` is the folder that holds the package, for a Python that starts without its site-packages."""
    if sys.argv[0].endswith(".py"):
        del sys.argv[0]
    try:
        root = _ask_a_worker() or root
    except KeyboardInterrupt:
        sys.exit(130)
    if root:
        sys.path.insert(0, root)
        import cacheclient  # noqa: F401

        del sys.path[0]  # Nothing else in site-packages may stand in for a module of the standard library.
    from cacheclient.launcher.main import main as serve_alone

    sys.exit(serve_alone())


def _ask_a_worker() -> str:
    """Ends the process if a worker serves the call. Otherwise it gives the job's own `root`."""
    if sys.platform != "win32":
        return ""
    import nt

    scope = {"ROOT": ""}
    if job := nt.environ.get("CACHECLIENT_BUILD"):
        try:
            with open(job + "\\launcher.py", "rb", buffering=0) as file:
                script = file.readall()
        except OSError:
            return ""
        exec(script, scope)
    return scope["ROOT"]
