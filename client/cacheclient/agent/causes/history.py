"""Fetches the earlier jobs' baseline, explains this job by it, and stores the baseline for the next.

    ~meta/causes-1-<name>   the baseline, in the job's own scope. It is read along the chain, as any entry is
    ~meta/scope-1-<name>    in the cpu scope: the CUDA version under which a first baseline was last stored

<name> is a checksum of the job's name and system, and 1 is the format's version.
"""

from __future__ import annotations

import os
import re
import zlib
from contextlib import suppress

from cacheclient.agent.causes import baseline, explain
from cacheclient.agent.causes.noted import Notebook
from cacheclient.agent.counters import Counters
from cacheclient.agent.messages import Cause, Setup
from cacheclient.agent.reads.batches import read_small
from cacheclient.agent.threads import spawn
from cacheclient.agent.writes.uploads import Uploads
from cacheclient.context.options import Options
from cacheclient.errors import ServerError
from cacheclient.server.session import Session
from cacheserver import __version__

_COSTLIEST = 10


class History:
    def __init__(
        self,
        session: Session,
        counters: Counters,
        noted: Notebook,
        uploads: Uploads,
        options: Options,
        setup: Setup,
    ) -> None:
        self.causes: list[Cause] = []
        self.costliest: list[Cause] = []  # Single misses, with the source as the subject.
        self.accident = ""
        self._session, self._counters, self._noted, self._uploads = session, counters, noted, uploads
        self._cuda, self._reads = setup.scopes.job, not options.write_only
        name = f"{zlib.crc32(ascii((os.name, setup.origin.job_name)).encode()):08x}"
        self._baseline_key, self._scope_key = f"~meta/causes-1-{name}", f"~meta/scope-1-{name}"
        self._fetched: tuple[bytes, str] | None = (
            None  # The baseline, and without one the other CUDA version.
        )
        self._unsaved: baseline.Baseline | None = None
        self._fetching = spawn(self._fetch)

    def conclude(self, wait_limit: float) -> None:
        """Sets `causes`, `costliest` and `accident`."""
        try:
            if self._reads and self._noted.compiles:
                if self._fetched is None and wait_limit and not self._fetching.is_alive():
                    self._fetching = spawn(self._fetch)
                self._fetching.join(wait_limit)
                self._conclude(self._noted)
        except Exception:  # An explanation is not worth a fault. This goes to the agent's log.
            import traceback

            traceback.print_exc()

    def save(self) -> None:
        session = self._session
        with suppress(ServerError):  # Only the next job's explanation is lost.
            if self._unsaved and self._fetched and self._uploads.may_write(self._cuda):
                pointing = None if self._fetched[0] else spawn(self._save_scope)
                path = f"/cache/{session.address(self._cuda).prefix()}/{self._baseline_key}"
                with session.request("PUT", path, baseline.encode(self._unsaved)):
                    pass
                if pointing:
                    pointing.join()

    def _save_scope(self) -> None:
        session = self._session
        with suppress(ServerError):
            path = f"/cache/{session.address('cpu').prefix()}/{self._scope_key}"
            with session.request("PUT", path, self._cuda.encode()):
                pass

    def _conclude(self, noted: Notebook) -> None:
        for facts in noted.profiles.values():
            facts["version"] = __version__
        misses = [each for each in noted.compiles if each.is_miss]
        slowest = sorted(misses, key=lambda miss: -miss.seconds)[:_COSTLIEST]
        self.costliest = [Cause("miss", miss.name, "", 1, miss.seconds) for miss in slowest]
        if self._fetched is None:
            self.causes = explain.all_for(explain.UNREAD, misses)
            return
        data, cuda = self._fetched
        if earlier := baseline.decode(data):
            had_trouble = self._counters.counts["unanswered"] > 0 or bool(self._counters.errors)
            self.causes = explain.explain(noted, earlier, had_trouble=had_trouble) if misses else []
        else:
            is_other = cuda != self._cuda and re.fullmatch(r"[\w.-]{1,66}", cuda)
            self.causes = explain.all_for(explain.other_scope(cuda) if is_other else explain.FIRST, misses)
        streaks = explain.streaks(self.causes, len(noted.compiles), earlier.streaks if earlier else {})
        self.accident = explain.accident(self.causes, streaks)
        if self._uploads.may_write(self._cuda):
            self._unsaved = baseline.updated(earlier, noted, streaks)

    def _fetch(self) -> None:
        session = self._session
        with suppress(ServerError):
            if self._reads:
                data, _ = read_small(
                    session, session.address(self._cuda), self._baseline_key, baseline.MAX_BYTES
                )
                cuda = b"" if data else read_small(session, session.address("cpu"), self._scope_key, 66)[0]
                self._fetched = data, cuda.decode(errors="replace")
