"""cudafe++, cicc and ptxas, as an nvcc that is split calls them."""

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
from cacheclient.launcher.reuse.parts import HEAVY, Part, Work
from cacheclient.link.events import Event

PLAN_VARIABLE = "CACHECLIENT_DEVICE_STEPS"
SLOW_PTXAS = "slow ptxas"  # A weight between the other two.
_LARGEST_FRONT_END_SHARE = 0.35  # Of cicc's time. That is about a seventh of the whole call's.
_SLOW_SECONDS = 0.5


class Plan(NamedTuple):
    """What the nvcc call tells its steps."""

    folder: str
    """They write their events there."""
    cuda: str
    source: str
    weight: str
    """HEAVY, SLOW_PTXAS, or none yet."""
    salt: str
    """It has the content of the files that the call's options name."""


def serve(call: Call) -> Result | None:
    """A call from below an nvcc that is split. None: it is to run plainly."""
    plan, name = Plan(*json.loads(call.environ[PLAN_VARIABLE])), names.name_of(call.compiler)
    if name == "cudafe++":
        return _cudafe(call)
    step = device_steps.read(call.arguments) if name in names.DEVICE_STEPS else None
    if step and name == "ptxas":
        return _ptxas(call, plan, step)
    return _cicc(call, plan, step) if step and step.makes_plain_ptx else None


def _work(program: str, call: Call, plan: Plan, step: Step) -> Work:
    return Work(program, call.plain, plan.source, step.output, plan.folder, temporary=b"tmpxft_")


def _cudafe(call: Call) -> Result:
    result = call.run(call.plain, captures=True)
    if result.status == 0:
        device_steps.steady_module_id(call.arguments)
    return result


def _cicc(call: Call, plan: Plan, step: Step) -> Result:
    front_end = _front_end(call, plan, step) if plan.weight == HEAVY else None
    work = _work("cicc", call, plan, step)
    with closing(Part(call, plan.cuda, work, front_end.key if front_end else "")) as part:
        if front_end and (reused := part.reuse()):
            Event("weight", HEAVY).write(plan.folder)
            return reused if reused.status else front_end.result
        started = time.time()
        result = call.run(call.plain, captures=True)
        if result.status != 0:
            return result
        if front_end:
            share = front_end.result.seconds / max(result.seconds, _SLOW_SECONDS)
        else:  # cicc closes this file when its front end is done.
            share = (os.path.getmtime(step.paths["--gen_c_file_name"]) - started) / (time.time() - started)
        is_heavy = share < _LARGEST_FRONT_END_SHARE and result.seconds > _SLOW_SECONDS
        if is_heavy:
            Event("weight", HEAVY).write(plan.folder)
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

    is_light = not plan.weight
    # With line numbers, a cubin holds the times of the sources.
    work = _work("ptxas", call, plan, step)._replace(
        has_messages=True, is_reproducible=not step.has_line_numbers
    )
    with closing(Part(call, plan.cuda, work, "" if is_light else key())) as part:
        if (result := part.reuse()) is None:
            result = call.run(call.plain, captures=True)
            if result.status != 0 or (result.seconds < _SLOW_SECONDS and is_light):
                return result
            part.store(key(), result)
    Event("weight", SLOW_PTXAS).write(plan.folder)
    return result
