"""What the compilers did in one job, from the launchers' events and the stock tools' statistics."""

from __future__ import annotations

from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

from cacheclient.build import ccache, sccache
from cacheclient.link import events
from cacheclient.link.events import Event


class Reuse(NamedTuple):
    steps: int
    seconds_saved: float


class Tally:
    def __init__(self) -> None:
        self.hits: Counter[str] = Counter()
        """By language. What a stock tool has cached by itself is under the tool's name, but for Rust."""
        self.misses: Counter[str] = Counter()
        self.uncacheable: Counter[str] = Counter()
        """Compiles by reason, in plain words. Links, preprocessing and version queries are left out."""
        self.plain: defaultdict[str, list[Event]] = defaultdict(list)
        """The same compiles with their time and source, where the launcher has run them."""
        self.errors: Counter[str] = Counter()
        """Cache faults by cause. Compile errors are not among them."""
        self.verified: Counter[str] = Counter()
        """Hits that were compiled again: `verified`, `differed`, or why they could not be compared."""
        self.wrong: Counter[str] = Counter()
        """For each that differed, its source and who stored it."""
        self.tied: Counter[str] = Counter()
        """Stored results that hold a folder's name, and so hit only there, by the folder's role."""
        self.moved: list[Event] = []
        """Misses that would have been hits in other folders."""
        self.reused: list[Event] = []
        """The steps that misses did not have to run, each with the time that this saved."""
        self.unsplit: Counter[str] = Counter()
        """Misses of nvcc that could not reuse device code, by reason."""

    def reuse(self, *programs: str) -> Reuse:
        saved = [event.seconds for event in self.reused if event.text in programs]
        return Reuse(len(saved), round(sum(saved), 3))

    @property
    def calls(self) -> int:
        return sum(sum(counts.values()) for counts in (self.hits, self.misses, self.uncacheable))

    def plain_seconds(self, reason: str) -> float:
        return round(sum(event.seconds for event in self.plain.get(reason, ())), 3)


def tally(job_folder: Path) -> Tally:
    folder, counts = job_folder / "build", Tally()
    sent: Counter[str] = Counter()
    kinds = {
        "hit": counts.hits,
        "miss": counts.misses,
        "uncacheable": counts.uncacheable,
        "unsplit": counts.unsplit,
    }
    kinds.update(error=counts.errors, verify=counts.verified, wrong=counts.wrong, sent=sent, tied=counts.tied)
    for event in events.read(str(folder)):
        if event.kind in ("moved", "reused"):
            getattr(counts, event.kind).append(event)
        elif event.kind in kinds:
            kinds[event.kind][event.text] += 1
        if event.kind == "uncacheable":
            counts.plain[event.text].append(event)
    for statistics in (ccache.statistics(folder), sccache.statistics(folder, sent["sccache"])):
        for own, theirs in zip((counts.hits, counts.misses, counts.uncacheable, counts.errors), statistics):
            own += theirs
    return counts
