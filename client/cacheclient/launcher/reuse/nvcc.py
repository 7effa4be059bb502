"""An nvcc call whose steps each look for their own result."""

from __future__ import annotations

import json
import math
import os
import re
import shutil

from cacheclient.compile.call import Result
from cacheclient.compile.compilers.base import Outputs
from cacheclient.compile.compilers.device_steps import Detour
from cacheclient.compile.inputs import files
from cacheclient.compile.task import Task
from cacheclient.launcher.reuse.nvcc_steps import PLAN_VARIABLE, SLOW_PTXAS, Plan
from cacheclient.launcher.reuse.parts import HEAVY, LIGHT, Weight, Whole
from cacheclient.link import events
from cacheclient.link.settings import JOB_VARIABLE


class NvccSplit(Whole):
    """A light source runs as a whole. It is weighed anew once it takes twice the time in its weight."""

    def __init__(self, task: Task, cuda: str, detour: Detour) -> None:
        super().__init__(task.call)
        source = task.compile.source
        self._detour, self._seconds = detour, 0.0
        self._weight = Weight(task.call, cuda, task.roots.hide(os.path.abspath(source)))
        self._light = re.fullmatch(rf"{LIGHT} (\d+)", self._weight.value)
        folder = task.call.new_folder()
        os.mkdir(os.path.join(folder, events.FOLDER))
        weight = self._weight.value if self._weight.value in (HEAVY, SLOW_PTXAS) else ""
        salt = files.digest(task.parts.salt, task.parts.named_files)
        self._plan = Plan(folder, cuda, source, weight, salt)

    def run(self, command: list[str], outputs: Outputs) -> Result:
        call, (words, variables) = self._call, self._detour
        if self._light:
            result = super().run(command, outputs)
        else:
            own = {JOB_VARIABLE: call.settings.folder, PLAN_VARIABLE: json.dumps(self._plan)}
            result = call.capture_with(
                {**call.environ, **variables, **own}, [command[0], *words, *command[1:]]
            )
        self._seconds = result.seconds
        return result

    def finish(self) -> float:
        told = list(events.read(self._plan.folder))
        weights = {event.text for event in told if event.kind == "weight"}
        if not self._light:
            light = f"{LIGHT} {math.ceil(self._seconds)}"
            self._weight.store(next((each for each in (HEAVY, SLOW_PTXAS) if each in weights), light))
        elif self._seconds > 2 * int(self._light[1]):
            self._weight.store("")
        for event in told:
            if event.kind != "weight":
                event.write(self._call.settings.folder)
        return sum(event.seconds for event in told if event.kind == "reused")

    def close(self) -> None:
        shutil.rmtree(self._plan.folder, ignore_errors=True)
