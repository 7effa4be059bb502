"""`cacheclient doctor`: goes through a small job, and says what to change."""

from __future__ import annotations

import os
import shlex
import time
from collections.abc import Iterator
from typing import Tuple
from urllib.parse import urlsplit

from cacheclient.build.probes import probe
from cacheclient.cli.commands import with_variables
from cacheclient.context.options import Options
from cacheclient.context.origin import default_branch_note
from cacheclient.errors import AgentError, ServerError
from cacheclient.job.agent_process import AgentProcess
from cacheclient.job.lifetime import start_job, stop_job
from cacheclient.job.state import Job
from cacheclient.job.summary import plain
from cacheclient.server.credentials import Credentials
from cacheclient.server.session import Session
from cacheserver.protocol.hosts import is_loopback

Finding = Tuple[str, str, str]  # Verdict, subject, text.
OK, NOTE, FAIL = "ok", "note", "FAIL"


def examine(agent: AgentProcess | AgentError, options: Options, credentials: Credentials) -> int:
    # The test compiles are no build's, so they leave no prefetch list and count in no hit rate.
    options = options._replace(prefetch_size=0, job_name="cacheclient doctor")
    job, variables = start_job(agent, options, credentials, os.environ, ["doctor"], is_counted=False)
    findings = [(OK, "scope", f"{job.origin.project}/{job.cuda}/{job.origin.ref}, from {job.origin.source}")]
    findings += [(NOTE, "scope", note) for note in job.origin.notes]
    try:
        on_server = list(_server(job, credentials))
        findings += on_server
        stores = (OK, "token", _MAY_WRITE) in on_server and not (options.write_only or job.origin.read_only)
        findings += _compilers(job, variables, expect_hits=stores)
    finally:
        summary = stop_job(job, credentials, options.drain_timeout)
    if summary.fault and all(verdict != FAIL for verdict, _, _ in findings):
        findings.append((FAIL, "cache", summary.fault))
    for verdict, subject, text in findings:
        print(plain(f"{verdict:<5} {subject:<7} {text}"))
    return int(any(verdict == FAIL for verdict, _, _ in findings))


_MAY_WRITE = "this job may read and write"


def _server(job: Job, credentials: Credentials) -> Iterator[Finding]:
    if not job.options.server:
        return
    if credentials.problem:
        yield FAIL, "token", credentials.problem
    session, started = Session(job.options, job.origin, credentials), time.monotonic()
    try:
        scope = session.scope_info(job.cuda)
    except ServerError as error:
        if error.status in (401, 403):
            rights = shlex.join(["--project", job.origin.project, "--write", job.origin.ref])
            yield FAIL, "token", f"{error}; set CACHECLIENT_TOKEN to what `cacheserver token {rights}` prints"
        elif error is session.too_old:
            yield FAIL, "server", str(error)
        else:
            yield FAIL, "server", f"{error}; check --server, and that the server is running"
        return
    milliseconds = round(1000 * (time.monotonic() - started))
    yield (
        OK,
        "server",
        f"{session.pool.name} is cacheserver {scope.version}, and answered in {milliseconds} ms",
    )
    if (
        session.token()
        and urlsplit(job.options.server).scheme == "http"
        and not is_loopback(job.options.server)
    ):
        yield NOTE, "server", "the token travels unencrypted: use https"
    if session.refusal:
        yield NOTE, "token", str(session.refusal)
    if scope.can_write:
        yield OK, "token", _MAY_WRITE
    else:
        yield NOTE, "token", f"this job only reads: to store, it needs a token with --write {session.ref}"
    chain = (ref + (" (empty)" if empty else "") for ref, empty in zip(scope.chain, scope.empty))
    yield OK, "chain", ", then ".join(chain)
    if note := default_branch_note(job.origin, scope.default_branch):
        yield NOTE, "chain", note


def _compilers(job: Job, variables: dict[str, str], *, expect_hits: bool) -> Iterator[Finding]:
    if not (job.folder and job.port):
        yield FAIL, "set-up", job.faults[0]
        return
    if names := " and ".join(job.named_by_path):
        yield (
            NOTE,
            "set-up",
            f"make and Meson compile uncached, since a path stands in {names}: give a name on PATH",
        )
    for warning in job.warnings:
        yield NOTE, "set-up", warning
    probes = probe(job.folder, with_variables(variables))
    if not probes:
        yield FAIL, "set-up", "no compiler was found: put one on PATH, or set CC, CXX or CUDACXX"
    for found in probes:
        if found.problem is None:
            # With no server to store in, a hit comes from the agent's own queue and proves nothing.
            yield OK, found.language, f"{found.compiler} compiles{', and then hits' if expect_hits else ''}"
        elif expect_hits:
            yield FAIL, found.language, f"{found.compiler}: {found.problem}"
        else:
            yield (
                NOTE,
                found.language,
                f"{found.compiler}: {found.problem} (this job cannot both store and read)",
            )
