"""Command lines as real builds spell them, with their long lists of macros and folders cut short.

They follow the projects' build files, and logs in their issue trackers. In each file a paragraph is one line:

    # What the line is.
    unrun: what it needs, if it cannot be compiled with the tools of `make tools`
    plain: a part of the reason, if it is not cached
    PROGRAM ARGUMENT...       quoted for sh, or for Windows if the program is one of Windows

$TOP is the checkout, and $CL_FOLDER the folder of cl.exe.
"""

import re
import shlex
from pathlib import Path
from typing import NamedTuple

from cacheclient.compile.options import quoting

_OF_WINDOWS = ("cl", "clang-cl", "nvcc.exe")


class Line(NamedTuple):
    name: str
    text: str
    unrun: str
    plain: str

    @property
    def program(self):
        return self.text.split()[0]

    def arguments(self, top):
        """For this system, where a backslash separates no folders."""
        text = self.text.replace("$TOP", str(top))
        if self.program in _OF_WINDOWS:
            return [word.replace("\\", "/") for word in quoting.split_for_cl(text)[1:]]
        return shlex.split(text)[1:]


def _read(path):
    for paragraph in path.read_text().split("\n\n"):
        title, *rest = paragraph.strip().split("\n")
        marks = dict(line.split(": ", 1) for line in rest if re.match("(unrun|plain): ", line))
        text = " ".join(line.strip() for line in rest[len(marks) :])
        name = f"{path.stem}: {title.removeprefix('# ').rstrip('.')}"
        yield Line(name, text, marks.get("unrun", ""), marks.get("plain", ""))


LINES = [line for path in sorted(Path(__file__).parent.glob("*.txt")) for line in _read(path)]
