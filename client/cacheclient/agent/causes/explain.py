"""Gives each miss one cause, and ranks the causes by the compile time that they cost. No I/O.

When several things have changed for a file, it is put down to the one that touches the most compile time in
the job, since mending a smaller one would not have made it hit.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from cacheclient.agent.causes.baseline import Baseline, File, identify
from cacheclient.agent.causes.noted import Compiled, Notebook
from cacheclient.agent.messages import Cause
from cacheclient.link.requests import ABSENT, THERE


class Reason(NamedTuple):
    kind: str
    subject: str
    text: str


NEW = Reason("new", "", "new")
SOURCE = Reason("source", "", "the source changed")
EVICTED = Reason("evicted", "", "unchanged, but no longer on the server: evicted, expired or purged")
UNANSWERED = Reason("unanswered", "", "unchanged, but the cache was down or too slow in this job")
UNKNOWN = Reason("unknown", "", "cannot tell: something differs that the earlier job did not record")
UNREAD = Reason("unknown", "", "cannot tell: the earlier job's record could not be fetched")
FIRST = Reason("no_earlier_job", "", "no earlier job of this name in the branches that this one reads")
_MOVED = Reason("path", "the source", "the source's path differs between runners")
_COMPILER = Reason("compiler", "", "another compiler or toolkit")
_WHOLE_FACTS = {
    "compiler": _COMPILER,
    "version": Reason("tool", "", "another version of cacheclient, whose keys differ"),
    "named": Reason("option", "a file", "a file that an option names changed"),
    "used date": Reason("macro", "__DATE__", "macro __DATE__ has another value"),
    "used output": Reason("path", "the output", "the output's path differs, and a message shows it"),
    "used terminal": Reason(
        "variable", "TERM", "only one job's messages go to a terminal, which colours them"
    ),
    "used working folder": Reason("path", "the working folder", "the working folder differs"),
    "used charset": Reason("variable", "LC_CTYPE", "the locale differs, and the compiler prints a message"),
    "used language": Reason("variable", "LANG", "the locale differs, and the compiler prints a message"),
}
# Options show in these two as well, so they count only when nothing else has changed.
_LAST_FACTS = {
    "steps": _COMPILER,
    "place": Reason("path", "the working folder", "the working folder differs"),
}
_ADVICE = {
    "macro": "If it is a time stamp, a build number or a commit, define it for one source file only",
    "header": "If it holds a time stamp, a build number or a commit, include it from one source file only",
    "option": "If it holds a time stamp, a build number or a commit, give it to one source file only",
    "variable": "Give it one value in all jobs",
    "path": "Use one path on all runners, or give --portable-paths",
}
_PROBED = {THERE: "has appeared", ABSENT: "has vanished"}
_MOST_SUSPECTS, _NAMED_SOURCES = 8, 10
_GENERATED = re.compile(r"^<|version|build|commit|revision|stamp", re.IGNORECASE)


def other_scope(cuda: str) -> Reason:
    return Reason("scope", cuda, f"another scope: the earlier job of this name was built under {cuda}")


def all_for(reason: Reason, misses: list[Compiled]) -> list[Cause]:
    return _ranked((reason, miss) for miss in misses)


def explain(noted: Notebook, earlier: Baseline, *, had_trouble: bool) -> list[Cause]:
    """`had_trouble` says that some lookups of this job got no answer."""
    comparison = _Comparison(noted, earlier, UNANSWERED if had_trouble else EVICTED)
    suspects = [(comparison.reasons(each), each) for each in noted.compiles if each.is_miss]
    touched: defaultdict[Reason, float] = defaultdict(float)
    for reasons, miss in suspects:
        for reason in reasons:
            touched[reason] += miss.seconds
    return _ranked((max(reasons, key=touched.__getitem__), miss) for reasons, miss in suspects)


def streaks(causes: list[Cause], compiled: int, earlier: dict[str, list[int]]) -> dict[str, list[int]]:
    """A job too small to show a cause, such as a configure step, does not end its streak."""
    found = {name: streak for name, streak in earlier.items() if compiled < streak[1]}
    for cause in causes[:20]:
        if cause.kind in _ADVICE:
            found[_name(cause)] = [earlier.get(_name(cause), [0])[0] + 1, cause.files]
    return dict(list(found.items())[-40:])


def accident(causes: list[Cause], found_streaks: dict[str, list[int]]) -> str:
    """A warning about a cause that keeps costing most of the misses, and looks like nobody's intent."""
    if not causes or causes[0].kind not in _ADVICE:
        return ""
    cause, jobs = causes[0], found_streaks[_name(causes[0])][0]
    is_edited_by_hand = cause.kind == "header" and not _GENERATED.search(cause.subject)
    is_large = cause.files > 1 and 2 * cause.seconds >= sum(each.seconds for each in causes)
    if jobs < (4 if is_edited_by_hand else 2) or not is_large:
        return ""
    return (
        f"{cause.text} in {jobs} jobs in a row, and {cause.files} files missed for it. {_ADVICE[cause.kind]}"
    )


class _Comparison:
    def __init__(self, noted: Notebook, earlier: Baseline, unchanged: Reason) -> None:
        self._noted, self._earlier, self._unchanged = noted, earlier, unchanged
        self._header_reason = lru_cache(maxsize=None)(self._name_header)
        self._by_place: defaultdict[tuple[int, int], list[File]] = defaultdict(list)
        for file in earlier.files:
            self._by_place[file.name, file.place].append(file)
        self._contents = {(file.name, file.content) for file in earlier.files}
        self._differences: dict[tuple[str, int], tuple[list[Reason], list[Reason]]] = {}
        # Each is a bitmap of the job's headers.
        self._changed = 0  # Those whose content no earlier job has seen,
        self._reverted = 0  # those that are as they were before the last job,
        self._added = 0  # and those that none has read.
        for place, header in enumerate(noted.headers):
            contents = earlier.headers.get(header.id, "").split()
            if not contents:
                self._added |= (header.content not in _PROBED) << place
            elif header.content not in contents:
                self._changed |= 1 << place
            elif header.content != contents[0]:
                self._reverted |= 1 << place

    def reasons(self, miss: Compiled) -> list[Reason]:
        """Never empty."""
        name, place = identify(miss)
        if not (files := self._by_place.get((name, place))):
            is_outside = re.match(r"/|\w:", miss.name)
            return [_MOVED if is_outside and (name, miss.content) in self._contents else NEW]
        if same := [file for file in files if file.fingerprint == miss.fingerprint]:
            return self._facts(miss, same[0])[0] or [self._unchanged]
        nearest = min(files, key=lambda file: len(self._facts(miss, file)[0]))  # Of equals, the newest.
        first, last = self._facts(miss, nearest)
        read = miss.headers
        reasons = [*first, *[SOURCE] * (nearest.content != miss.content)]
        if _COMPILER not in first:  # Its own headers change with it.
            reasons += self._headers(self._changed & read, "changed")
        return (
            reasons
            or last
            or self._headers(self._reverted & read, "changed")
            or self._headers(self._added & read, "is a new header")
            or [UNKNOWN]
        )

    def _headers(self, bitmap: int, what: str) -> list[Reason]:
        """The first few that the job met, which are the likeliest to be read by many files."""
        reasons: list[Reason] = []
        while bitmap and len(reasons) < _MOST_SUSPECTS:
            lowest = bitmap & -bitmap
            bitmap ^= lowest
            reasons.append(self._header_reason(lowest.bit_length() - 1, what))
        return reasons

    def _name_header(self, place: int, what: str) -> Reason:
        _, content, name = self._noted.headers[place]
        return Reason("header", name, f"{name} {_PROBED.get(content, what)}")

    def _facts(self, miss: Compiled, file: File) -> tuple[list[Reason], list[Reason]]:
        """How their profiles differ: what is a cause for sure, and what is one only if nothing else is."""
        pair = miss.profile, file.profile
        if pair not in self._differences:
            now, then = self._noted.profiles[miss.profile], self._earlier.profiles[file.profile]
            facts = sorted(fact for fact in {*now, *then} if now.get(fact) != then.get(fact))
            # What a source has begun or ceased to use is the doing of another change.
            facts = [fact for fact in facts if not fact.startswith("used ") or (fact in now and fact in then)]
            first = [_reason(fact, fact in now, fact in then) for fact in facts if fact not in _LAST_FACTS]
            last = [_LAST_FACTS[fact] for fact in facts if fact in _LAST_FACTS]
            whole = [reason for reason in (_WHOLE_FACTS["version"], _COMPILER) if reason in first]
            self._differences[pair] = whole[:1] or first[:_MOST_SUSPECTS], last
        return self._differences[pair]


def _reason(fact: str, is_there: bool, was_there: bool) -> Reason:
    if fact in _WHOLE_FACTS:
        return _WHOLE_FACTS[fact]
    kind, _, subject = re.sub("^used ", "", fact[:200]).partition(" ")
    if kind == "folder":
        return Reason("path", subject, f"the path of the {subject} differs, and results hold it")
    if kind == "outside":
        return Reason("path", subject, f"the folders that {subject} names outside the checkout differ")
    change = "has another value" if is_there and was_there else "was added" if is_there else "was removed"
    return Reason(kind, subject, f"{kind} {subject} {change}")


def _ranked(blamed: Iterable[tuple[Reason, Compiled]]) -> list[Cause]:
    misses: defaultdict[Reason, list[Compiled]] = defaultdict(list)
    for reason, miss in blamed:
        misses[reason].append(miss)
    causes = []
    for reason, files in misses.items():
        costliest = [miss.name for miss in sorted(files, key=lambda miss: -miss.seconds)[:_NAMED_SOURCES]]
        seconds = round(sum(miss.seconds for miss in files), 3)
        causes.append(Cause(*reason, len(files), seconds, _ADVICE.get(reason.kind, ""), costliest))
    return sorted(causes, key=lambda cause: -cause.seconds)


def _name(cause: Cause) -> str:
    return f"{cause.kind} {cause.subject}"
