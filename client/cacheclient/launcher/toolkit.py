"""The identity of an nvcc together with its host compiler, read from the steps that it would run."""

import os

from cacheclient.launcher.call import EMPTY_SOURCE, Call, Uncacheable
from cacheclient.launcher.compilers import candidates, is_cl, resolve
from cacheclient.launcher.identity import Evidence, ask, digest, remembered, version_text
from cacheclient.launcher.processes import WINDOWS

CL_PARTS = ("c1.dll", "c1xx.dll", "c2.dll")
_STEPS = ("nvcc", "cudafe++", "ptxas", "fatbinary")


def identify(call: Call, nvcc: str, host_options: list[str]) -> tuple[str, tuple[int, ...]]:
    """A digest of the toolkit and the host compiler, and the CUDA version."""
    relative = any(os.path.dirname(word) and not os.path.isabs(word) for word in [nvcc, *host_options])
    subject = [nvcc, *host_options, os.getcwd() if relative else ""]
    identity, *version = remembered(
        call, subject, lambda evidence: _examine(call, evidence, nvcc, host_options)
    )
    return identity, tuple(map(int, version))


def _examine(call: Call, evidence: Evidence, nvcc: str, host_options: list[str]) -> list[str]:
    """A dry run shows what a wrapper script, nvcc.profile and the environment make of a compile."""
    import re
    import shlex

    parts = [evidence.program(nvcc)]
    source = os.path.join(call.folder, EMPTY_SOURCE)
    status, stdout, stderr = ask(call, [nvcc, "--dryrun", *host_options, "-x", "cu", "-c", source, "-o", "o"])
    text = os.fsdecode(stdout + stderr)
    lines = [line[3:].strip() for line in text.splitlines() if line.startswith("#$ ")]
    variables = {match[1].upper(): match[2] for line in lines if (match := re.match(r"(\w+)=(.*)", line))}
    steps = [line for line in lines if not re.match(r"\w+=", line)]
    host_step = next((step for step in steps if "__NVCC__" in step), None)
    version = re.search(r"__CUDACC_VER_MAJOR__=(\d+).*?__CUDACC_VER_MINOR__=(\d+)", text)
    if status != 0 or not host_step or not version or "_HERE_" not in variables:
        raise Uncacheable("an nvcc whose dry run cannot be read")

    search_path = variables.get("PATH", call.environ["PATH"])
    for name in _STEPS:
        parts.append(evidence.content(_find(evidence, name, search_path + os.pathsep + variables["_HERE_"])))
    cicc = os.path.join(variables.get("CICC_PATH", ""), "cicc.exe" if WINDOWS else "cicc")
    libdevice = os.path.join(variables.get("NVVMIR_LIBRARY_DIR", ""), "libdevice.10.bc")
    parts += [evidence.content(cicc), evidence.content(libdevice)]
    evidence.watch(os.path.join(variables["_HERE_"], "nvcc.profile"))

    host = _find(evidence, shlex.split(host_step.replace("\\", "/"))[0], search_path)
    parts.append(evidence.program(host))
    if is_cl(host):
        parts += [evidence.content(os.path.join(os.path.dirname(host), name)) for name in CL_PARTS]
        parts += [call.environ.get(name, "") for name in ("CL", "_CL_")]
    else:
        parts.append(os.fsdecode(version_text(call, host)).partition("\n")[0])

    plan = "\n".join(steps).replace("\\", "/")
    plan = re.sub(r'"[^"\n]*tmpxft_[^"\n]*"|\S*tmpxft_\S*|"[^"\n]*/empty\.cpp"', "", plan)
    if call.checkout:
        plan = plan.replace(call.checkout.replace("\\", "/") + "/", "<checkout>/")
    return [digest(plan, parts), *version.groups()]


def _find(evidence: Evidence, program: str, search_path: str) -> str:
    """Watches every place on PATH up to the program, since one that appears earlier would win."""
    path = resolve(program, search_path)
    if path is None:
        raise Uncacheable(f"an nvcc whose {os.path.basename(program)} cannot be found")
    if not os.path.dirname(program):
        for candidate in candidates(program, search_path):
            if candidate == path:
                break
            evidence.watch(candidate)
    return path
