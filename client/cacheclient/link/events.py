"""What came of each call, from which the summary is counted. It does not depend on a living agent.

    events/<process id> ::= (kind "\\t" seconds "\\t" source "\\t" text "\\n")*

Each process has a file to itself, since appends from several can overwrite each other on Windows.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

FOLDER = "events"


class Event(NamedTuple):
    kind: str
    text: str
    seconds: float = 0
    source: str = ""

    def write(self, job_folder: str) -> None:
        """A count is not worth a failed compile."""
        source, text = (" ".join(each.split()) for each in (self.source, self.text))
        line = f"{self.kind}\t{self.seconds:.3f}\t{source}\t{text}\n".encode(errors="replace")
        with suppress(OSError), open(os.path.join(job_folder, FOLDER, str(os.getpid())), "ab", 0) as file:
            file.write(line)


def read(job_folder: str) -> Iterator[Event]:
    """A line that a full disk has cut short is left out."""
    with suppress(FileNotFoundError):
        for entry in os.scandir(os.path.join(job_folder, FOLDER)):
            with open(entry.path, encoding="utf-8", errors="replace", newline="\n") as file:
                for line in file:
                    with suppress(ValueError):
                        kind, seconds, source, text = line.split("\t")
                        if text.endswith("\n"):
                            yield Event(kind, text[:-1], float(seconds), source)
