"""A clang call that looks for its object by the code that its optimiser would get."""

from __future__ import annotations

import os
import shutil
from contextlib import closing
from typing import NamedTuple

from cacheclient.compile.call import Result, encode
from cacheclient.compile.compilers import clang_steps
from cacheclient.compile.compilers.base import Outputs
from cacheclient.compile.inputs import files
from cacheclient.compile.recording import Recording
from cacheclient.compile.task import Task
from cacheclient.launcher.reuse.parts import HEAVY, LIGHT, Part, Weight, Whole, Work
from cacheclient.link.settings import EMPTY_SOURCE

# A source is first tried when its compile was slow, and its object is large beside its preprocessed text.
_SLOW_SECONDS, _LARGE_OBJECT_SHARE = 1.0, 0.05
_LARGEST_FRONT_END_SHARE = 0.4


class _FrontEnd(NamedTuple):
    result: Result
    key: str


class ClangSplit(Whole):
    def __init__(self, task: Task, cuda: str, recording: Recording) -> None:
        super().__init__(task.call)
        self._task, self._cuda, self._recording = task, cuda, recording
        source = task.roots.hide(os.path.abspath(task.compile.source))
        self._weight = Weight(task.call, cuda, source, task.parts.toolchain)
        self._seconds_saved = 0.0

    def run(self, command: list[str], outputs: Outputs) -> Result:
        """An object that is not found is compiled by the build's own command, and not from that code."""
        call, output, weight = self._call, outputs.files[0], self._weight.value
        work = Work(
            "clang",
            command,
            self._task.compile.source,
            output,
            call.settings.folder,
            temporary=encode(call.scratch_folder),
            has_same_inputs=self._recording.is_current,
        )
        front_end = self._front_end(command) if weight == HEAVY else None
        with closing(Part(call, self._cuda, work, front_end.key if front_end else "")) as part:
            if front_end and (reused := part.reuse()):
                self._seconds_saved = part.seconds_saved
                seconds = front_end.result.seconds + reused.seconds
                return reused if reused.status else front_end.result._replace(seconds=seconds)
            result = call.run(command, captures=True)
            if result.status != 0 or not (
                weight == HEAVY or (not weight and self._looks_heavy(result, output))
            ):
                return result
            front_end = front_end or self._front_end(command)
            # A message of the optimiser has a line number, which may differ for the same key.
            if front_end and front_end.result[:3] == result[:3]:
                spent = front_end.result.seconds
                if spent < _LARGEST_FRONT_END_SHARE * result.seconds:
                    part.store(front_end.key, Result(0, seconds=result.seconds - spent))
                    self._weight.store(HEAVY)
                    return result
            self._weight.store(LIGHT)
            return result

    def finish(self) -> float:
        return self._seconds_saved

    def _looks_heavy(self, result: Result, output: str) -> bool:
        is_large = os.path.getsize(output) > _LARGE_OBJECT_SHARE * len(self._recording.text)
        return is_large and result.seconds > _SLOW_SECONDS

    def _front_end(self, command: list[str]) -> _FrontEnd | None:
        """It writes the build's dependency file, and has all of the messages that a reused object needs."""
        call, task = self._call, self._task
        shown = call.run([command[0], "-###", *command[1:]], captures=True)
        folder = call.new_folder()
        try:
            code, empty = os.path.join(folder, "code.ll"), os.path.join(call.settings.folder, EMPTY_SOURCE)
            commands = clang_steps.front_ends(shown.stderr, task.compile.source, code, empty)
            said, passes = Result(0, b"", clang_steps.drivers_messages(shown.stderr), shown.seconds), []
            for each in commands:
                ran = call.run(each, captures=True)
                if ran.status != 0:
                    return None
                said = Result(
                    0, said.stdout + ran.stdout, said.stderr + ran.stderr, said.seconds + ran.seconds
                )
                passes.append(clang_steps.read_code(code))
        finally:
            shutil.rmtree(folder, ignore_errors=True)
        if shown.status != 0 or not passes:
            return None
        key = clang_steps.object_key(task.compile, passes, self._recording.text)
        return _FrontEnd(said, files.digest(task.parts.salt, task.parts.named_files, key))
