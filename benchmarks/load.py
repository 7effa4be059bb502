"""Load on a server: reads from wrk, and anything else from a plain client."""

import asyncio
import json
import subprocess
import tempfile
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import aiohttp
import uvloop

from benchmarks.peers import cpu_seconds
from testbed.processes import Process
from testbed.tools import tool

CONNECTIONS = 32

_SCRIPT = """
local requests, turn = {}, 0
function init(arguments)
  for line in io.lines(arguments[1]) do
    local path, key = line:match("(%S+) ?(%S*)")
    requests[#requests + 1] = key == "" and wrk.format("GET", path) or wrk.format("POST", path, nil, key)
  end
end
function request()
  turn = turn % #requests + 1
  return requests[turn]
end
function done(summary, latency)
  local errors = summary.errors
  print(string.format("\\n[%d, %d, %d, %d]", summary.requests, summary.duration, latency:percentile(99),
    errors.status + errors.connect + errors.read + errors.write + errors.timeout))
end
"""


class Reads(NamedTuple):
    cpu_us: float  # The server's, for each request.
    per_second: float
    p99_ms: float


def read(
    server: Process, paths: list[str], seconds: int = 2, token: str | None = None, headers: Iterable[str] = ()
) -> Reads:
    """A path may be followed by a space and a body to post. Fails unless every reply has status 200."""
    with tempfile.NamedTemporaryFile("w") as script, tempfile.NamedTemporaryFile("w") as listing:
        print(_SCRIPT, file=script, flush=True)
        print(*paths, sep="\n", file=listing, flush=True)
        command = [tool("wrk"), "-t1", f"-c{CONNECTIONS}", f"-d{seconds}s", "-s", script.name]
        command += ["-H", f"Authorization: Bearer {token}"] if token else []
        command += [f"-H{header}" for header in headers]
        before = cpu_seconds(server)
        output = subprocess.check_output([*command, server.url, "--", listing.name], text=True)
    requests, duration, p99, failures = json.loads(output.splitlines()[-1])
    if failures:
        raise RuntimeError(f"{failures} of {requests} reads were no hits")
    return Reads((cpu_seconds(server) - before) / requests * 1e6, requests / duration * 1e6, p99 / 1000)


def send(
    server: Process,
    method: str,
    requests: Iterable[tuple[str, bytes]],
    token: str | None = None,
    at_once: int = CONNECTIONS,
    headers: Mapping[str, str] | None = None,
) -> tuple[float, int]:
    """Gives the server's CPU seconds, and the bytes of the replies. Fails unless each succeeds."""
    waiting = iter(requests)

    async def work(session: aiohttp.ClientSession) -> int:
        received = 0
        for path, body in waiting:
            async with session.request(
                method, server.url + path, data=body, headers=headers, raise_for_status=True
            ) as reply:
                async for chunk in reply.content.iter_any():
                    received += len(chunk)
        return received

    async def run() -> int:
        async with aiohttp.ClientSession(
            headers={"Authorization": f"Bearer {token}"} if token else {}
        ) as session:
            return sum(await asyncio.gather(*(work(session) for _ in range(at_once))))

    before = cpu_seconds(server)
    received = uvloop.run(run())
    return cpu_seconds(server) - before, received
