"""The side of `benchmarks.windows` that runs in Windows Python, inside a job: `windows_turns.py PLAN`.

The launcher and ccache take turns at each command. Before and after a call it looks for a file that is named
for the call, which marks the call in Wine's trace.
"""

import json
import os
import subprocess
import sys
import time


def main(plan):
    outside = {name: value for name, value in os.environ.items() if not name.startswith("CCACHE_")}
    outside |= {"PATH": plan["path"], "CCACHE_DIR": os.path.abspath("ccache")}
    contenders = {
        "ours": (os.environ["CMAKE_C_COMPILER_LAUNCHER"], os.environ),
        "ccache": (plan["ccache"], outside),
    }
    times = []
    for row, command in plan["calls"]:
        for name, (program, environment) in contenders.items():
            if os.path.exists("a.obj"):
                os.unlink("a.obj")
            os.access(f"call-begins-{name}-{row}", os.F_OK)
            started = time.perf_counter()
            subprocess.run([program, *command], env=environment, check=True, capture_output=True)
            times.append((row, name, 1000 * (time.perf_counter() - started)))
            os.access("call-ends", os.F_OK)
            assert os.path.exists("a.obj")
    printed = subprocess.check_output([plan["ccache"], "--print-stats"], env=outside, text=True)
    with open("turns.json", "w") as file:
        json.dump({"times": times, "ccache": dict(line.split("\t") for line in printed.splitlines())}, file)


if __name__ == "__main__":
    with open(sys.argv[1]) as given:
        main(json.load(given))
