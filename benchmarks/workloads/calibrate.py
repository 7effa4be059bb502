"""Measures real compiles through ccache. The workloads draw their sizes and times from these rows.

    python -m benchmarks.workloads.calibrate CUDA_SAMPLES > testbed/workloads/calibration.csv

CUDA_SAMPLES is a checkout of github.com/NVIDIA/cuda-samples. The C++ is googletest's.
"""

import csv
import os
import random
import sys
import tempfile
from pathlib import Path

from benchmarks.eviction_history import cpu_ms_of
from cacheserver.model.records import Kind
from testbed.tools import googletest, tool

FILES_PER_LANGUAGE = 30
ARCHITECTURES = ["-gencode=arch=compute_80,code=sm_80", "-gencode=arch=compute_90,code=sm_90"]


def measure(command, source):
    """(compile ms, preprocess ms, result bytes, manifest bytes), or None if it does not compile."""
    with tempfile.TemporaryDirectory() as scratch:
        store = Path(scratch, "store")
        environment = {
            **os.environ,
            "CCACHE_DIR": scratch,
            "CCACHE_REMOTE_STORAGE": f"file:{store}",
            "CCACHE_DEPEND": "1",
            "CCACHE_SLOPPINESS": "include_file_mtime,include_file_ctime",
        }
        whole = [tool("ccache", "4.14"), *command, "-MD", "-MF", "out.d", "-c", source, "-o", "out.o"]
        compile_ms = cpu_ms_of(whole, cwd=scratch, env=environment)
        entries = [path.read_bytes() for path in store.glob("??/*")]
        sizes = {Kind(entry[3]): len(entry) for entry in entries}
        if len(sizes) < 2:
            return None
        preprocess_ms = cpu_ms_of([*command, "-E", source, "-o", "out.i"], cwd=scratch)
        return compile_ms, preprocess_ms, sizes[Kind.RESULT], sizes[Kind.MANIFEST]


def main():
    samples, gtest = Path(sys.argv[1]).resolve(), googletest()
    includes = [
        f"-I{gtest / part / folder}" for part in ("googletest", "googlemock") for folder in (".", "include")
    ]
    languages = {
        "c++": (gtest, "*/*/*.cc", ["g++", "-O2", *includes]),
        "cuda": (
            samples,
            "Samples/**/*.cu",
            [tool("nvcc", "12.6"), "-O2", *ARCHITECTURES, f"-I{samples / 'Common'}"],
        ),
    }
    rows = csv.writer(sys.stdout, lineterminator="\n")
    rows.writerow(["language", "source", "compile_ms", "preprocess_ms", "result_bytes", "manifest_bytes"])
    for language, (root, glob, command) in languages.items():
        sources = sorted(path for path in root.glob(glob) if not path.stem.endswith(("all_test", "-all")))
        for source in random.Random(0).sample(sources, FILES_PER_LANGUAGE):
            if figures := measure(command, source):
                rows.writerow([language, source.name, *figures])
                sys.stdout.flush()


if __name__ == "__main__":
    main()
