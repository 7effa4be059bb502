"""How long to pause before trying again."""

import os


class Backoff:
    """Pauses double up to a limit. Each is cut by up to half at random, so that runners drift apart."""

    def __init__(self, first: float, longest: float) -> None:
        self._first, self._longest = first, longest
        self._pause = first

    def next_pause(self) -> float:
        pause, self._pause = self._pause, min(2 * self._pause, self._longest)
        return pause * (1 - os.urandom(1)[0] / 512)

    def reset(self) -> None:
        self._pause = self._first
