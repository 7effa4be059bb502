"""Background work. The process's end ends it, so a hung request can hold nothing up."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable


def spawn(function: Callable[..., object], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread


def join_all(threads: Iterable[threading.Thread], deadline: float) -> bool:
    """Whether all ended by that `time.monotonic()`."""
    for thread in threads:
        thread.join(max(deadline - time.monotonic(), 0))
        if thread.is_alive():
            return False
    return True
