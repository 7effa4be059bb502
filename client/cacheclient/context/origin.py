"""A job's project, ref and base: from the options, else the CI system, else git."""

from __future__ import annotations

import re
import subprocess
from collections.abc import Callable, Mapping
from typing import NamedTuple

from cacheclient.context.ci import project_name, read_facts
from cacheclient.context.options import Options
from cacheclient.errors import UsageError
from cacheserver.protocol.scopes import BRANCH_PREFIX, SpellingError, normalise_branch, normalise_ref
from cacheserver.protocol.text import without_prefix

# A job that cannot tell what it builds may be a pull request's, so it never writes a branch.
UNKNOWN_REF = "refs/unknown/HEAD"

_MERGE_QUEUE = re.compile(r"refs/heads/gh-readonly-queue/(.+)/pr-[0-9]+-[0-9a-f]+")
_PULL_PREFIXES = ("refs/pull/", "refs/merge-requests/")


class Origin(NamedTuple):
    source: str  # Who named the ref.
    project: str
    ref: str
    base: str | None
    default_ref: str | None  # The repository's default branch. The server has its own setting.
    job_name: str
    read_only: bool
    notes: list[str]
    run_id: str = ""  # Set only when the job keeps to its pipeline run.
    is_foreign: bool = False  # It may be building a fork's code under a branch's ref.


def find_origin(options: Options, environ: Mapping[str, str]) -> Origin:
    def git(*arguments: str) -> str:
        try:
            done = subprocess.run(
                ["git", *arguments],
                cwd=options.checkout,
                env=environ,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=2,
            )
        except (OSError, subprocess.TimeoutExpired):
            return ""
        return "" if done.returncode else done.stdout.decode(errors="replace").strip()

    facts, notes = read_facts(environ), []
    project = (
        options.project
        or project_name(facts.repository)
        or project_name(git("config", "--get", "remote.origin.url"))
        or "default"
    )
    # Under a CI system, git is no witness: a fork's main is checked out as main.
    found = options.branch or (facts.ref if facts.system else git("symbolic-ref", "--quiet", "HEAD"))
    ref = _valid(normalise_ref, found) or UNKNOWN_REF
    if ref == UNKNOWN_REF:
        notes.append(f"{facts.system or 'git'} names no usable branch, so the job uses {ref}: give --branch")
    foreign = facts.foreign and not options.branch and not ref.startswith(_PULL_PREFIXES)
    if foreign:
        notes.append(f"this event may build a fork's code under {ref}, so nothing is stored: give --branch")

    remote = "refs/remotes/origin/"
    default_ref = _valid(
        normalise_branch,
        facts.default_branch or without_prefix(git("symbolic-ref", "--quiet", remote + "HEAD"), remote),
    )
    queue = _MERGE_QUEUE.fullmatch(ref)
    named_base = "" if options.branch else facts.base
    base = options.base or _valid(normalise_branch, named_base or (queue[1] if queue else "")) or default_ref
    return Origin(
        "--branch" if options.branch else facts.system or "git",
        project,
        ref,
        None if base == ref else base,
        default_ref,
        options.job_name or facts.job_name,
        options.read_only or foreign,
        notes,
        find_run(options, environ),
        foreign,
    )


def find_run(options: Options, environ: Mapping[str, str]) -> str:
    if not options.run_only:
        return ""
    if run_id := options.run_id or read_facts(environ).run_id:
        return run_id
    raise UsageError("--run-only has to know the run, and no CI system names one here: give --run-id")


def default_branch_note(origin: Origin, server_default: str) -> str | None:
    """Says so when jobs fall back on a branch that the repository does not build."""
    own = origin.default_ref or next(
        (ref for ref in (origin.ref, origin.base) if ref == BRANCH_PREFIX + "master"), None
    )
    if own is None or own == _valid(normalise_branch, server_default):
        return None
    name = without_prefix(own, BRANCH_PREFIX)
    return (
        f"the server takes {server_default} for this project's default branch, so only jobs whose base is "
        f'{name} read {name}: set default_branch = "{name}" under [projects."{origin.project}"] on the server'
    )


def _valid(normalise: Callable[[str], str], text: str) -> str | None:
    try:
        return normalise(text) if text else None
    except SpellingError:
        return None
