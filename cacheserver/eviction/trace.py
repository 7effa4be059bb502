"""The trace of traffic that `cacheserver tune` replays."""

from pathlib import Path

from cacheserver.traffic import Kind, Tier, Use, View


class TraceWriter:
    def __init__(self, directory: Path, max_bytes: int) -> None:
        self._directory = directory

    def hit(self, use: Use, position: int, tier: Tier) -> None: ...

    def missed(self, now: float, view: View, tool: str, kind: Kind, count: int) -> None: ...

    def stored(self, use: Use) -> None: ...

    def deleted(self, now: float, view: View, key: str) -> None: ...

    def flush(self) -> None: ...

    def close(self) -> None: ...
