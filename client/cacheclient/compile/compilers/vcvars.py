"""The environment that nvcc.exe sets up for cl.

Without --use-local-env, nvcc.exe may call Visual Studio's vcvars64.bat before a compile. That file chooses
the Windows SDK, and so the system's headers. A dry run skips it, so a real run has to show what it sets.
"""

from __future__ import annotations

import os
import re

from cacheclient.compile import console
from cacheclient.compile.compilers import programs
from cacheclient.compile.compilers.programs import Evidence
from cacheclient.compile.options import nvcc
from cacheclient.compile.options.table import words_of

_STEERING = ("PATH", "INCLUDE", "EXTERNAL_INCLUDE", "CL", "_CL_")
_CHOOSING = ("-ccbin", "-m", "-m32", "-m64", "-force-cl-env-setup", "-allow-unsupported-compiler")


def variables(outer: Evidence, words: list[str]) -> dict[str, str]:
    """Those that steer cl, as the batch file leaves them. There are none if nvcc does not call it."""
    call, options = outer.call, nvcc.read(words)
    if any(option.name == "-use-local-env" for option in options):
        return {}
    choosing = words_of(option for option in options if option.name in _CHOOSING)

    def examine(evidence: Evidence) -> dict[str, str]:
        evidence.driver(call.compiler)
        with open(call.scratch("vcvars.cpp"), "wb"):
            pass
        answer = call.ask([call.compiler, "-v", *choosing, "-E", call.scratch("vcvars.cpp")])
        # After the batch file's path and all variables, nvcc prints its own, and changes PATH again.
        printed = console.decode_steps(answer.stdout + answer.stderr).partition("#$ _HERE_=")[0]
        for path in re.findall(r"^#\$ ([^=\n]+\.bat)\s*$", printed, re.MULTILINE):
            evidence.watch(os.path.normpath(path))
        found = re.findall(r"^#\$ (\w+)=(.*?)[ \r]*$", printed, re.MULTILINE)
        return {name.upper(): value for name, value in found if name.upper() in _STEERING}

    subject = ["vcvars", call.compiler, choosing, programs.steady_environment(call)]
    return dict(programs.remembered(call, subject, examine, outer))
