"""Traffic for a real server."""

import json

from cacheserver.protocol.batch import COMPILE_MS_HEADER, JOB_HEADER

KEY = "0123456789" * 4


def compile_and_hit(server, prefix, hits, compile_ms=1000, token=None):
    """One miss, and then hits."""
    path = f"/cache/{prefix}/{KEY}"
    assert server.get(path, token=token).status == 404
    assert (
        server.put(path, prefix.encode(), headers={COMPILE_MS_HEADER: compile_ms}, token=token).status == 201
    )
    for _ in range(hits):
        assert server.get(path, token=token).status == 200


def report_job(server, prefix, token=None, **job):
    """Gives the job's id."""
    reply = server.request("POST", f"/api/v1/jobs/{prefix}", json.dumps(job), token=token)
    assert reply.status == 204
    return reply.headers[JOB_HEADER]
