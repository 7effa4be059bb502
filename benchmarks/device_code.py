"""What reused device code saves on a miss: `python -m benchmarks.device_code`.

Each figure is the wall time of one call for two architectures, beside plain nvcc's for the same text.
"""

import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figures import Figure, report
from testbed import kernels
from testbed.jobs import Job, write
from testbed.processes import Server
from testbed.tools import tool

# With so many kernels, cicc and ptxas take nine tenths of the call, as in real attention and matrix kernels.
HEAVY = kernels.source() + "".join(kernels.heavy(f"heavy{number}", 56) for number in range(16))


def seconds(command: list[str], folder: Path, environment: dict[str, str]) -> float:
    started = time.perf_counter()
    subprocess.run(command, cwd=folder, env=environment, check=True)
    return time.perf_counter() - started


def measure(folder: Path, job: Job) -> Iterator[Figure]:
    cases = [
        ("A heavy file for the first time", HEAVY, (80, 90), None),
        ("After an edit that its kernels do not use", HEAVY + "struct Unused;\n", (80, 90), 0.4),
        ("With a third architecture", HEAVY, (80, 86, 90), None),
        ("After an edit of its kernel", HEAVY.replace("x * i", "x + i"), (80, 90), None),
        ("A light file", kernels.source(), (80, 90), None),
    ]
    for title, text, numbers, target in cases:
        name = "light.cu" if "light" in title else "heavy.cu"
        write(folder, {name: text})
        command = [str(tool("nvcc")), *kernels.OPTIONS, "-c", name]
        command += [f"-gencode=arch=compute_{number},code=sm_{number}" for number in numbers]
        plain = seconds(command, folder, job.outside)
        ours = seconds([job.launcher, *command], folder, job.environment)
        yield Figure(title, ours, "s", "plain nvcc", plain, "cost", target)


def main() -> None:
    with tempfile.TemporaryDirectory() as name, Server(Path(name, "server")) as server:
        job = Job(server.url, "device", Path(name, "checkout"))
        try:
            figures = list(measure(job.checkout, job))
        finally:
            job.stop()
    report("device_code", figures)


if __name__ == "__main__":
    main()
