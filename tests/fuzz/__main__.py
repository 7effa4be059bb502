"""Runs atheris on each target in turn. The corpus grows from run to run, in .tools/fuzz."""

import argparse
import re
import subprocess
import sys

from testbed.tools import TOOLS
from tests.fuzz import registry

WORK = TOOLS / "fuzz"


def fuzz_here(name, seconds):
    """libFuzzer ends the process when it is done, so each target has its own."""
    import atheris

    with atheris.instrument_imports(include=["cacheserver", "cacheclient"]):
        target = registry.load()[name]
    corpus = WORK / name
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(target.seeds):
        (corpus / f"seed-{number}").write_bytes(seed)
    flags = [f"-max_total_time={seconds}", "-timeout=10", "-rss_limit_mb=1024", f"-artifact_prefix={corpus}-"]

    def run(data):
        target.run(data)

    atheris.Setup([name, str(corpus), *flags], run)
    atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser("python -m tests.fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", help="all of them, if none is named")
    parser.add_argument("--seconds", type=int, default=30, help="for each target")
    parser.add_argument("--here", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.here:
        fuzz_here(options.here, options.seconds)
    names = list(registry.load())
    if unknown := set(options.targets) - set(names):
        parser.error(f"no target {min(unknown)}: choose among {', '.join(names)}")
    failed = False
    for name in options.targets or names:
        command = [sys.executable, "-m", "tests.fuzz", "--here", name, "--seconds", str(options.seconds)]
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        output = done.stdout.decode(errors="replace")
        if done.returncode == 0:
            runs, edges = re.findall(r"#(\d+)\s+DONE\s+cov: (\d+)", output)[-1]
            print(f"{name:<16} ok  {int(runs):>10,} inputs  {edges:>4} edges", flush=True)
        else:
            failed = True
            print(re.sub(r"(?m)^(#\d|INFO:).*\n", "", output))
            print(f"{name} FAILED. With the fix, put that input in {registry.FINDINGS / name}/", flush=True)
    sys.exit(failed)


main()
