"""The compiler side of a job: the launcher's settings and workers, the shims, and the stock tools.

    workers = Workers(folder)                        # first, since they take a while to load
    tools = find_tools(...)                          # those that the job leads to its agent
    cuda = cuda_version(environ, command)            # "12.6", or None when the build has no nvcc
    started = start(Plan(...), workers, environ)     # once the agent listens
    ... the build runs with environ | started.environment ...
    counts = tally(folder)                           # before stop
    stop(folder)                                     # before the agent goes; any process, any number of times

With no agent, export `passthrough(environ)` in place of `start`'s environment: the launchers then run the
plain compiler. The same variables end a job's exports after `stop`.
"""

from cacheclient.build.cuda import cuda_version
from cacheclient.build.lifetime import passthrough, start, stop
from cacheclient.build.plan import Plan, Started, Tool, ToolError
from cacheclient.build.tally import Tally, tally
from cacheclient.build.tools import find_tools
from cacheclient.build.workers import Workers

__all__ = [
    "Plan",
    "Started",
    "Tally",
    "Tool",
    "ToolError",
    "Workers",
    "cuda_version",
    "find_tools",
    "passthrough",
    "start",
    "stop",
    "tally",
]
