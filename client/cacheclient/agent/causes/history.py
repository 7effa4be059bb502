"""Fetches the earlier jobs' record, explains this job by it, and stores the record for the next.

    ~meta/causes-1-<name>   the record, in the job's own scope. It is read along the chain, as any entry is
    ~meta/scope-1-<name>    in the cpu scope: the CUDA version under which a first record was last stored

<name> is a checksum of the job's name and system, and 1 is the format's version.
"""

from __future__ import annotations

import os
import re
import zlib
from contextlib import suppress
from pathlib import Path

from cacheclient.agent.batches import read_small
from cacheclient.agent.causes import explain, record
from cacheclient.agent.causes.noted import Noted, read_notes
from cacheclient.agent.messages import Cause
from cacheclient.agent.shared import Shared
from cacheclient.agent.threads import spawn
from cacheclient.errors import ServerError

_COSTLIEST = 10


class History:
    def __init__(self, shared: Shared, cuda: str, job_name: str, tool: str) -> None:
        self.causes: list[Cause] = []
        self.costliest: list[Cause] = []  # Single misses, with the source as the subject.
        self.accident = ""
        self._shared, self._cuda, self._tool = shared, cuda, tool
        name = f"{zlib.crc32(ascii((os.name, job_name)).encode()):08x}"
        self._record_key, self._scope_key = f"~meta/causes-1-{name}", f"~meta/scope-1-{name}"
        self._fetched: tuple[bytes, str] | None = None  # The record, and without one the other CUDA version.
        self._unsaved: record.Record | None = None
        self._fetching = spawn(self._fetch)

    def conclude(self, build_folder: Path, wait_limit: float) -> None:
        """Sets `causes`, `costliest` and `accident`."""
        try:
            if not self._shared.options.write_only and (noted := read_notes(build_folder)).compiles:
                if self._fetched is None and wait_limit and not self._fetching.is_alive():
                    self._fetching = spawn(self._fetch)
                self._fetching.join(wait_limit)
                self._conclude(noted)
        except Exception:  # An explanation is not worth a fault. This goes to the agent's log.
            import traceback

            traceback.print_exc()

    def save(self) -> None:
        session = self._shared.session
        with suppress(ServerError):  # Only the next job's explanation is lost.
            if self._unsaved and self._fetched and self._shared.uploads.may_write(self._cuda):
                pointing = None if self._fetched[0] else spawn(self._save_scope)
                path = f"/cache/{session.address(self._cuda).prefix()}/{self._record_key}"
                with session.request("PUT", path, record.encode(self._unsaved)):
                    pass
                if pointing:
                    pointing.join()

    def _save_scope(self) -> None:
        session = self._shared.session
        with suppress(ServerError):
            path = f"/cache/{session.address('cpu').prefix()}/{self._scope_key}"
            with session.request("PUT", path, self._cuda.encode()):
                pass

    def _conclude(self, noted: Noted) -> None:
        for facts in noted.profiles.values():
            facts["tool"] = self._tool
        misses = [each for each in noted.compiles if each.is_miss]
        slowest = sorted(misses, key=lambda miss: -miss.seconds)[:_COSTLIEST]
        self.costliest = [Cause("miss", miss.name, "", 1, miss.seconds) for miss in slowest]
        if self._fetched is None:
            self.causes = explain.all_for(explain.UNREAD, misses)
            return
        data, cuda = self._fetched
        if earlier := record.decode(data):
            had_trouble = self._shared.ledger.counts["unanswered"] > 0 or bool(self._shared.ledger.errors)
            self.causes = explain.explain(noted, earlier, had_trouble=had_trouble) if misses else []
        else:
            is_other = cuda != self._cuda and re.fullmatch(r"[\w.-]{1,66}", cuda)
            self.causes = explain.all_for(explain.other_scope(cuda) if is_other else explain.FIRST, misses)
        streaks = explain.streaks(self.causes, len(noted.compiles), earlier.streaks if earlier else {})
        self.accident = explain.accident(self.causes, streaks)
        if self._shared.uploads.may_write(self._cuda):
            self._unsaved = record.updated(earlier, noted, streaks)

    def _fetch(self) -> None:
        session = self._shared.session
        with suppress(ServerError):
            if not self._shared.options.write_only:
                data, _ = read_small(session, session.address(self._cuda), self._record_key, record.MAX_BYTES)
                cuda = b"" if data else read_small(session, session.address("cpu"), self._scope_key, 66)[0]
                self._fetched = data, cuda.decode(errors="replace")
