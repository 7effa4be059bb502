"""A limit on the launcher's own work. It counts processor time, so waiting for a compiler is not in it."""

from __future__ import annotations

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from cacheclient.compile.errors import Uncacheable


@contextmanager
def limit(seconds: float) -> Iterator[None]:
    """Raises Uncacheable in the main thread once this process has worked for so long."""

    def expire(*_: object) -> None:
        raise Uncacheable(f"a compile that took the launcher over {seconds:g} s to examine")

    with _timer(seconds, expire):
        yield


if sys.platform == "win32":
    import _thread
    import threading
    import time
    from functools import lru_cache

    _ends: list[float] = []

    @lru_cache(maxsize=1)
    def _start_watching() -> None:
        """Windows has no such timer, so a thread watches the clock and acts as Ctrl-C would."""

        def watch() -> None:
            while True:
                time.sleep(1)
                if any(time.process_time() > end for end in _ends):
                    _thread.interrupt_main()

        threading.Thread(target=watch, daemon=True).start()

    @contextmanager
    def _timer(seconds: float, expire: signal._HANDLER) -> Iterator[None]:
        _start_watching()
        _ends.append(end := time.process_time() + seconds)
        try:
            yield
        except KeyboardInterrupt:
            if time.process_time() > end:
                expire(0, None)
            raise
        finally:
            _ends.pop()

else:

    @contextmanager
    def _timer(seconds: float, expire: signal._HANDLER) -> Iterator[None]:
        signal.signal(signal.SIGPROF, expire)
        signal.setitimer(signal.ITIMER_PROF, seconds)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
