"""One compile under Wine, beside ccache.exe on the local disk: `python -m benchmarks.windows [--hits N]`.

Each source has 100 headers. The two take turns, and each row gives their medians. A second job runs with
Wine's trace on, and counts what all processes do during a call, the workers and the agent included.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path

from benchmarks.figures import Figure, report
from testbed.jobs import write
from testbed.processes import Server
from testbed.wine import CUDA_STUBS, NVCC, Wine, started, windows_path

HEADERS = {
    f"include/h{number}.h": "#pragma once\n"
    + "".join(f"int function_{number}_{each}(int first, const char *second);\n" for each in range(40))
    for number in range(100)
}
SOURCE = "".join(f'#include "{Path(name).name}"\n' for name in HEADERS) + "int value = VALUE;\n"
TARGETS = {"hit": 1.5, "miss": 1.25}
UNTIMED = "first"
_COUNTED = {
    "processes": re.compile(rb"trace:process:NtCreateUserProcess L\S.* image "),
    "opens": re.compile(rb"trace:file:NtCreateFile handle"),
}

Call = tuple[str, list[str]]


def calls(wine: Wine, checkout: Path, hits: int, misses: int) -> list[Call]:
    """The lines are those of CMake's Ninja generator."""
    top = windows_path(checkout)
    cl = [windows_path(wine.bin / "cl.exe"), "/nologo", "/TP", f"-I{top}\\include", "/DWIN32", "/EHsc", "/O2"]
    cl += ["-MD", "/showIncludes", "/Foa.obj", "/FS", "-c", f"{top}\\a.cpp"]
    nvcc = [windows_path(NVCC), "-forward-unknown-to-host-compiler", f"-I{top}\\include", "-Xcompiler=-O2 -w"]
    nvcc += ["-MD", "-MT", "a.obj", "-MF", "a.obj.d", "-x", "cu", "-c", f"{top}\\a.cu", "-o", "a.obj"]
    found = []
    for name, line in (("cl", cl), ("nvcc.exe", nvcc)):
        values = [(UNTIMED, 0)] * 2 + [(f"{name} hit", 0)] * hits
        values += [(f"{name} miss", number + 1) for number in range(misses)]
        found += [(row, [line[0], f"-DVALUE={value}", *line[1:]]) for row, value in values]
    return found


def job(wine: Wine, server: Server, checkout: Path, hits: int, misses: int, *, traces: bool) -> bytes:
    """Gives Wine's trace, and leaves turns.json in the checkout."""
    stubs = {f"include/{name}": text for name, text in CUDA_STUBS.items()}
    plan = {
        "calls": calls(wine, checkout, hits, misses),
        "ccache": windows_path(wine.bin / "ccache.exe"),
        "path": wine.run("cmd", "/c", "echo %PATH%").stdout.strip(),
    }
    sources = {"a.cpp": SOURCE, "a.cu": SOURCE, ".git/unused": "", "plan.json": json.dumps(plan)}
    write(checkout, HEADERS | stubs | sources)
    time.sleep(2)  # Neither trusts a file that has just been written.
    command = ["wine", "cacheclient", "run", "--server", server.url, "--project", checkout.name, "--strict"]
    command += ["--branch", "main", "--report", "report.json", "--", "python"]
    command += [windows_path(Path(__file__).with_name("windows_turns.py")), "plan.json"]
    environment = wine.environment | ({"WINEDEBUG": "-all,trace+file,trace+process"} if traces else {})
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    done = subprocess.run(command, cwd=checkout, env=environment, **streams)
    assert done.returncode == 0, done.stdout[-4000:].decode(errors="replace")

    ours = json.loads((checkout / "report.json").read_text())
    theirs = json.loads((checkout / "turns.json").read_text())["ccache"]
    expected = 2 * (hits + 1), 2 * (misses + 1)
    assert (ours["hits"], ours["misses"]) == expected, ours
    assert (int(theirs["direct_cache_hit"]), int(theirs["cache_miss"])) == expected, theirs
    return done.stdout


def timings(checkout: Path) -> list[Figure]:
    times = json.loads((checkout / "turns.json").read_text())["times"]
    figures = []
    for row in dict.fromkeys(row for row, _, _ in times if row != UNTIMED):
        ours, peer = (
            statistics.median(value for *call, value in times if call == [row, name])
            for name in ("ours", "ccache")
        )
        figures.append(Figure(row, ours, "ms", "ccache.exe", peer, "cost", TARGETS[row.split()[1]]))
    return figures


def counts(trace: bytes) -> list[Figure]:
    """Python and ccache open a file to stat it, and a try in vain counts too. Each row's last call counts."""
    found: dict[str, dict[str, Counter]] = {}
    for name, row, lines in re.findall(rb'call-begins-(\w+)-([\w. ]+)"(.*?)call-ends', trace, re.DOTALL):
        counted = Counter({what: len(pattern.findall(lines)) for what, pattern in _COUNTED.items()})
        found.setdefault(row.decode(), {})[name.decode()] = counted
    return [
        Figure(row, each["ours"][what], what, "ccache.exe", each["ccache"][what])
        for what in _COUNTED
        for row, each in found.items()
        if row != UNTIMED
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hits", type=int, default=31)
    parser.add_argument("--misses", type=int, default=7)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with started(folder) as wine, Server(folder / "server") as server:
            job(wine, server, folder / "timed", options.hits, options.misses, traces=False)
            print(f"The load average was {os.getloadavg()[0]:.1f}.", flush=True)
            trace = job(wine, server, folder / "traced", 1, 1, traces=True)
            report("windows", [*timings(folder / "timed"), *counts(trace)])


if __name__ == "__main__":
    main()
