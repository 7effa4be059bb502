"""The compiler side of a job: the tool, its environment, its daemons and its statistics.

    gate = Gate(folder)                           # first, since it takes a while to load
    tool = find_tool(name, environ)               # None: there is none; ToolError: one that cannot serve
    cuda = cuda_version(environ, command)         # "12.6", or None when the build has no nvcc
    started = start(Plan(...), gate, environ)     # once the agent listens
    ... the build runs with environ | started.environment ...
    counts = tally(folder)                        # before stop
    stop(folder)                                  # before the agent goes; any process, any number of times

With no tool or no agent, export `passthrough(environ)` in place of `start`'s environment: the launchers then
run the plain compiler. The same variables end a job's exports after `stop`.
`probe(folder, environ | started.environment)` makes doctor's real compiles inside a started job.
"""

from cacheclient.build.cuda import cuda_version
from cacheclient.build.gate import Gate
from cacheclient.build.lifetime import passthrough, start, stop, tally
from cacheclient.build.plan import Plan, Probe, Remote, Started, Tally, Tool, ToolError
from cacheclient.build.probes import probe
from cacheclient.build.tools import find_tool, find_tool_for_rust
from cacheclient.launcher.settings import BYPASS

__all__ = [
    "BYPASS",
    "Gate",
    "Plan",
    "Probe",
    "Remote",
    "Started",
    "Tally",
    "Tool",
    "ToolError",
    "cuda_version",
    "find_tool",
    "find_tool_for_rust",
    "passthrough",
    "probe",
    "start",
    "stop",
    "tally",
]
