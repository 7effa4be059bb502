"""The compiler that ccache runs when an nvcc compile misses.

It ignores ccache's arguments and runs the command that the launcher left for it. It tells the launcher what
came of that in a file, and fails towards ccache whenever the result must not be stored.
"""

import marshal
import os

from cacheclient.launcher import depfile, scanner
from cacheclient.launcher.call import Uncacheable
from cacheclient.launcher.nvcc_ccache import DEPFILE, OUTCOME, REQUEST, relativizer
from cacheclient.launcher.processes import WINDOWS, Child, read, show, write


def record(scratch: str, arguments: list[str]) -> int:
    if "-E" in arguments:  # ccache would key on this output, which shows one device pass only.
        return 1
    request = marshal.loads(read(os.path.join(scratch, REQUEST)))
    environ = request["environ"] | {"CCACHE_DISABLE": "1"}
    compiler = Child(request["command"], environ)
    search = None
    if not WINDOWS:
        search = Child(request["search_command"], environ | {"LC_ALL": "C"}, os.path.join(scratch, "search"))
    status, reason = compiler.wait(), ""
    verbose_output = os.fsdecode(search.finish()[2]) if search else None
    if status == 0:
        try:
            path = os.path.join(scratch, DEPFILE)
            files = depfile.parse(os.fsdecode(read(path)))
            if not files or not all(map(os.path.isfile, files)):
                raise Uncacheable("a dependency that is not a file")
            if verbose_output is None:
                folders = request["folders"] + [
                    name for name in environ.get("INCLUDE", "").split(";") if name
                ]
            else:
                folders = scanner.search_folders(verbose_output)
            relative = relativizer(request["checkout"])
            trailer = scanner.trailer(files, folders, request["forced"], request["macros"], relative)
            write(path, os.fsencode(depfile.render(depfile.escape(request["output"]), files)))
            show(b"", trailer)
        except Uncacheable as error:
            reason = str(error)
    write(os.path.join(scratch, OUTCOME), marshal.dumps((status, reason)))
    return 1 if status or reason else 0
