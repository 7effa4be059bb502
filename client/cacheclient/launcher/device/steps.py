"""The side of cicc and ptxas."""

from __future__ import annotations

import json
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple

from cacheclient.compile import names
from cacheclient.compile.call import Call, Result
from cacheclient.compile.compilers import device_steps
from cacheclient.compile.compilers.device_steps import Step
from cacheclient.compile.inputs import files
from cacheclient.launcher.device.parts import (
    HEAVY,
    LIGHT,
    PLAN_VARIABLE,
    SLOW_PTXAS,
    Part,
    Plan,
)
from cacheclient.link.events import Event

_LARGEST_FRONT_END_SHARE = 0.3  # Of cicc's time. That is about a seventh of the whole call's.
_SLOW_SECONDS = 0.5


def serve(call: Call) -> Result | None:
    """A call from below an nvcc that is split. None: it is to run plainly."""
    plan, name = Plan(*json.loads(call.environ[PLAN_VARIABLE])), names.name_of(call.compiler)
    step = device_steps.read(call.arguments) if name in names.DEVICE_STEPS else None
    if step and name == "ptxas":
        return _ptxas(call, plan, step)
    return _cicc(call, plan, step) if step and step.makes_plain_ptx else None


def _cicc(call: Call, plan: Plan, step: Step) -> Result:
    front_end = _front_end(call, plan, step) if plan.weight == HEAVY else None
    with closing(Part(call, plan, step, front_end.key if front_end else "")) as part:
        if front_end and (reused := part.reuse()):
            Event("weight", HEAVY).write(plan.folder)
            return reused if reused.status else front_end.result
        started = time.time()
        result = call.run(call.plain, captures=True)
        if result.status != 0:
            return result
        # cicc closes this file when its front end is done.
        share = (os.path.getmtime(step.paths["--gen_c_file_name"]) - started) / (time.time() - started)
        is_heavy = share < _LARGEST_FRONT_END_SHARE and result.seconds > _SLOW_SECONDS
        Event("weight", HEAVY if is_heavy else LIGHT).write(plan.folder)
        state = device_steps.front_end_state(step)
        if is_heavy and not front_end:
            with _set_aside(step):
                front_end = _front_end(call, plan, step)
        # A message of the optimiser has a line number, which may differ for the same key.
        if front_end and front_end.state == state and front_end.result[:3] == result[:3]:
            part.store(front_end.key, Result(0, seconds=max(result.seconds - front_end.result.seconds, 0)))
        return result


class _FrontEnd(NamedTuple):
    result: Result
    key: str
    state: str


def _front_end(call: Call, plan: Plan, step: Step) -> _FrontEnd | None:
    result = call.run(device_steps.front_end_command(call.plain, step), captures=True)
    if result.status != 0:
        return None
    key = files.digest(plan.salt, device_steps.ptx_key(call, step))
    return _FrontEnd(result, key, device_steps.front_end_state(step))


@contextmanager
def _set_aside(step: Step) -> Iterator[None]:
    """Keeps what a whole run of cicc has written from a later run of its front end."""
    read_later = [
        "-o",
        "--stub_file_name",
        *["--module_id_file_name"] * ("--gen_module_id_file" in step.options),
    ]
    paths = [step.paths[option] for option in read_later]
    for path in paths:
        shutil.copyfile(path, path + ".whole")
    try:
        yield
    finally:
        for path in paths:
            os.replace(path + ".whole", path)


def _ptxas(call: Call, plan: Plan, step: Step) -> Result:
    def key() -> str:
        return files.digest(plan.salt, device_steps.cubin_key(call, step))

    is_light = plan.weight == LIGHT
    with closing(Part(call, plan, step, "" if is_light else key())) as part:
        if (result := part.reuse()) is None:
            result = call.run(call.plain, captures=True)
            if result.status != 0 or (result.seconds < _SLOW_SECONDS and is_light):
                return result
            part.store(key(), result)
    Event("weight", SLOW_PTXAS).write(plan.folder)
    return result
