"""Reads the paths that Windows programs print. They come in a code page, and not in UTF-8."""

from __future__ import annotations

import os
import sys

from cacheclient.compile.call import decode
from cacheclient.compile.errors import Uncacheable


def code_page() -> int:
    """That of the console, in which cl prints. With no console it is UTF-8's, and off Windows 0."""
    if sys.platform != "win32":
        return 0
    import ctypes

    return int(ctypes.windll.kernel32.GetConsoleOutputCP()) or 65001


def decode_steps(printed: bytes) -> str:
    """nvcc.exe prints the bytes that it was given, and those are in the system's code page."""
    try:
        return printed.decode()
    except UnicodeError:
        return printed.decode("mbcs", "replace") if sys.platform == "win32" else decode(printed)


def files_named(printed: bytes) -> list[str]:
    """The file that a printed path names. If it reads as several, each in another code page, all count."""
    if printed.isascii() and b"?" not in printed:
        return [printed.decode()]
    if printed.isascii():
        readings = [printed.decode()]
    else:
        encodings = [
            "utf-8",
            *([f"cp{code_page()}", "oem", "mbcs"] if sys.platform == "win32" else []),
        ]
        readings = list(dict.fromkeys(printed.decode(encoding, "replace") for encoding in encodings))
    found = [path for path in readings if os.path.isfile(path)]
    if not found:
        raise Uncacheable("a header whose name the console's code page cannot show (use chcp 65001)")
    return found
