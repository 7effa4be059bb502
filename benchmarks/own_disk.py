"""An ext4 file system in a file, which can be made to stall. It needs root."""

import contextlib
import subprocess
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Self


class OwnDisk:
    def __init__(self, folder: Path, size: int) -> None:
        self.folder, self._size = folder, size

    def __enter__(self) -> Self:
        self.folder.mkdir()
        image = self.folder.with_suffix(".image")
        subprocess.run(["mkfs.ext4", "-q", image, f"{self._size >> 10}k"], check=True, capture_output=True)
        subprocess.run(["mount", "-o", "loop", image, self.folder], check=True)
        return self

    def __exit__(self, *_) -> None:
        subprocess.run(["umount", self.folder], check=True)

    @contextlib.contextmanager
    def stalling(self, seconds: float, every: float) -> Iterator[None]:
        """Every write waits, for so many seconds at a time."""
        done = threading.Event()

        def stall_now_and_then() -> None:
            while not done.wait(every - seconds):
                self._fsfreeze("--freeze")
                done.wait(seconds)
                self._fsfreeze("--unfreeze")

        self._fsfreeze("--freeze")  # Here, so that a failure is the caller's.
        self._fsfreeze("--unfreeze")
        thread = threading.Thread(target=stall_now_and_then)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def _fsfreeze(self, action: str) -> None:
        subprocess.run(["fsfreeze", action, self.folder], check=True)
