"""The PDB that a build expects from /Zi, when the launcher has turned that into /Z7.

CMake's REUSE_FROM waits for the file, and a static library's install step copies it. So cl makes one from an
empty source. It holds no types: those are in the objects, where the linker finds them.
"""

from __future__ import annotations

import os
import shutil
from contextlib import suppress

from cacheclient.compile.call import Call
from cacheclient.compile.options.table import Option

_DEFAULT_NAME = "vc140.pdb"  # Of every cl since Visual Studio 2015.


def missing(options: list[Option]) -> str:
    """The path of the PDB that cl's options name, if no file is there yet."""
    named = [option.value.strip('"') for option in options if option.name in ("-Fd", "-Fd:")]
    path = named[-1] if named else ""
    if not os.path.basename(path):
        path += _DEFAULT_NAME
    elif not os.path.splitext(path)[1]:
        path += ".pdb"
    return "" if os.access(path, os.F_OK) else path


def make(call: Call, cl: str, debug_format: str, path: str) -> None:
    """With /ZI, an .idb file comes with it. Each appears whole, since other compiles do the same."""
    made = os.path.join(call.new_folder(), "empty")
    source = made + ".c"
    with open(source, "wb"):
        pass
    call.ask([cl, "/nologo", "/c", debug_format, f"/Fd{made}.pdb", f"/Fo{made}.obj", "/Tc" + source])
    for suffix, place in ((".idb", os.path.splitext(path)[0] + ".idb"), (".pdb", path)):
        draft = f"{place}.{os.urandom(6).hex()}"
        with suppress(OSError):  # There is no such file, or another compile's is being read.
            shutil.move(made + suffix, draft)
            os.replace(draft, place)
        with suppress(OSError):
            os.unlink(draft)
