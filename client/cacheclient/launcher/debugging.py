"""With CACHECLIENT_DEBUG_DIR, writes down what each result depends on, to compare between runners."""

from __future__ import annotations

import os
import re
from contextlib import suppress

from cacheclient.compile.call import Call, encode
from cacheclient.compile.inputs import files, searches
from cacheclient.compile.inputs.receipt import Receipt
from cacheclient.compile.task import Task

_VARIABLE = "CACHECLIENT_DEBUG_DIR"


def write_key(task: Task, receipt: Receipt) -> None:
    if not task.call.environ.get(_VARIABLE):
        return
    roots, needs, lines = task.roots, receipt.needs, []
    for name, text in task.parts._asdict().items():
        lines += [f"== {name}", *re.split("[\\0\\n ]", _readable(text))]
    lines.append("== inputs")
    lines += [
        f"{name} {files.content_digest(roots.reveal(name), roots)}" for name in needs.inputs.split("\n")
    ]
    lines.append("== headers that could be found")
    for found in searches.survey(roots.reveal(needs.searches)):
        lines += [roots.hide(f"{found.folder}/{name}") for name in found.names]
    lines.append("== conditions")
    lines += [f"{name}: {task.circumstances.value(name)}" for name in (*needs.conditions, *receipt.ties)]
    output = _readable(roots.hide(os.path.abspath(task.compile.output)))
    _write(task.call, re.sub(r"[^\w.-]+", "_", output)[-200:] + ".txt", _readable("\n".join(lines)) + "\n")


def write_fault(call: Call) -> None:
    """Call it while an exception is being handled."""
    if call.environ.get(_VARIABLE):
        import traceback

        _write(call, f"fault-{os.urandom(4).hex()}.txt", f"{call.plain}\n{traceback.format_exc()}")


def _readable(hidden: str) -> str:
    return re.sub("\x01(.*?)\x01", lambda mark: "<" + mark[1].replace(" ", "-") + ">", hidden)


def _write(call: Call, name: str, text: str) -> None:
    with suppress(OSError):
        os.makedirs(call.environ[_VARIABLE], exist_ok=True)
        with open(os.path.join(call.environ[_VARIABLE], name), "wb") as file:
            file.write(encode(text))
