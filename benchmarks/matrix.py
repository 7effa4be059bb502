"""Jobs that start together with `--share-work`, beside one alone: `python -m benchmarks.matrix`.

The compiler sleeps in place of working, as if each job had a runner of its own.
"""

import argparse
import itertools
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

from benchmarks.figures import Figure, report
from testbed.matrix import COMMANDS, Leg
from testbed.processes import Server

SLOTS = 2


def measure(folder: Path, url: str, flags: argparse.Namespace) -> Iterator[Figure]:
    numbers = itertools.count()

    def build(jobs: int, files: int, *, shares: bool = True) -> tuple[float, int]:
        """The seconds until the last job has ended, and how many compiles ran."""
        project, command = f"p{next(numbers)}", COMMANDS[flags.system]
        with ExitStack() as stack:
            legs = [
                Leg(folder / project / str(each), url, project, files, flags.seconds) for each in range(jobs)
            ]
            for leg in legs:
                stack.enter_context(closing(leg))
                if flags.system == "cmake":
                    leg.configure()
            started = time.monotonic()
            for leg in legs:
                if shares:
                    leg.begin(command, "--share-work", "--compile-slots", SLOTS)
                else:
                    leg.begin([*command, f"-j{SLOTS}"])
            for leg in legs:
                leg.end()
            return time.monotonic() - started, sum(leg.compiled().total() for leg in legs)

    alone, _ = build(1, flags.files, shares=False)
    yield Figure("One job with the flag", build(1, flags.files)[0], "s", "without", alone, "cost", 1.02)
    for jobs in flags.jobs:
        seconds, compiles = build(jobs, flags.files)
        yield Figure(f"{jobs} jobs together", seconds, "s", "one alone", alone, "gain", 3)
        yield Figure("Their compiles", compiles, "", "one job's", flags.files, "cost", 1.1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--system", choices=list(COMMANDS), default="ninja")
    parser.add_argument("--jobs", type=int, nargs="+", default=[4], help="Each needs about half a core.")
    parser.add_argument("--files", type=int, default=32)
    parser.add_argument("--seconds", type=float, default=5, help="How long each compile takes.")
    flags, figures = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as name, Server(Path(name, "server")) as server:
        for figure in measure(Path(name), server.url, flags):
            print(*figure.cells(), sep="  ", flush=True)
            figures.append(figure)
    report("matrix", figures)


if __name__ == "__main__":
    main()
