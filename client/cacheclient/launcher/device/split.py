"""The side of the nvcc call."""

from __future__ import annotations

import json
import os
import shutil
from contextlib import closing

from cacheclient.compile.call import Result
from cacheclient.compile.compilers.device_steps import Detour
from cacheclient.compile.compilers.nvcc import NvccCompile
from cacheclient.compile.errors import Uncacheable
from cacheclient.compile.inputs import files
from cacheclient.compile.task import Task
from cacheclient.launcher.cache import Cache
from cacheclient.launcher.device.parts import (
    HEAVY,
    LIGHT,
    PLAN_VARIABLE,
    SLOW_PTXAS,
    Plan,
    bare_receipt,
)
from cacheclient.link import events
from cacheclient.link.events import Event
from cacheclient.link.requests import Stored
from cacheclient.link.settings import JOB_VARIABLE


class Split:
    """One nvcc call. Any other compile, and one whose steps are not all known, runs as a whole."""

    def __init__(self, task: Task, cuda: str) -> None:
        self._call, self._task = task.call, task
        self._detour = Detour([], {})
        self._plan: Plan | None = None
        self._refusal = ""
        call, compile = task.call, task.compile
        is_steered = call.must_compile or "CCACHE_READONLY" in call.environ or "CCACHE_PREFIX" in call.environ
        if isinstance(compile, NvccCompile) and call.settings.step_shims and not is_steered:
            try:
                self._prepare(compile.detour(), cuda)
            except Uncacheable as reason:
                self._refusal = str(reason)

    def run(self, command: list[str]) -> Result:
        words, variables = self._detour
        return self._call.capture_with(
            {**self._call.environ, **variables}, [command[0], *words, *command[1:]]
        )

    def finish(self) -> float:
        """After a compile that has passed. Gives the seconds that reuse has saved."""
        job_folder, plan = self._call.settings.folder, self._plan
        if self._refusal:
            Event("unsplit", self._refusal).write(job_folder)
        if plan is None:
            return 0
        told = list(events.read(plan.folder))
        weights = {event.text for event in told if event.kind == "weight"}
        weight = next((each for each in (HEAVY, SLOW_PTXAS) if each in weights), LIGHT)
        if weight != plan.weight:
            with closing(self._weights(plan.cuda)) as cache:
                cache.store_part(
                    bare_receipt(self._call, cache.key, Result(0, weight.encode())), Stored(0, False), ()
                )
        for event in told:
            if event.kind != "weight":
                event.write(job_folder)
        return sum(event.seconds for event in told if event.kind == "reused")

    def close(self) -> None:
        if self._plan:
            shutil.rmtree(self._plan.folder, ignore_errors=True)

    def _prepare(self, detour: Detour, cuda: str) -> None:
        with closing(self._weights(cuda)) as cache:
            found = next(cache.receipts(), None)
        weight = found.stdout if found and found.stdout in (HEAVY, SLOW_PTXAS) else LIGHT
        folder = self._call.new_folder()
        os.mkdir(os.path.join(folder, events.FOLDER))
        salt = files.digest(self._task.parts.salt, self._task.parts.named_files)
        self._plan = Plan(folder, cuda, self._task.compile.source, weight, salt)
        own = {JOB_VARIABLE: self._call.settings.folder, PLAN_VARIABLE: json.dumps(self._plan)}
        self._detour = Detour(detour.words, {**detour.variables, **own})

    def _weights(self, cuda: str) -> Cache:
        source = self._task.roots.hide(os.path.abspath(self._task.compile.source))
        return Cache(self._call, cuda, files.digest("weight", source))
