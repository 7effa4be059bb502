"""A terminal for the compiler's messages, so that it colours them as it would for the build's own."""

from __future__ import annotations

import os
import tty
from contextlib import suppress


class Terminal:
    def __init__(self) -> None:
        self.reader, self.writer = os.openpty()
        tty.setraw(self.writer)  # The build's own terminal turns the line ends into its own.
        os.set_blocking(self.reader, False)
        self._said = b""

    def drain(self) -> None:
        """A terminal holds little, so call this whenever `reader` has something."""
        with suppress(OSError):
            while piece := os.read(self.reader, 1 << 16):
                self._said += piece

    def close(self) -> bytes:
        """Gives all that was written."""
        os.close(self.writer)
        self.drain()
        os.close(self.reader)
        return self._said
