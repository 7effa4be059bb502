"""Compares a compile through the launcher with the plain compiler's: files, messages and status."""

import os
from typing import NamedTuple

from testbed.jobs import run


class Left(NamedTuple):
    status: int
    stdout: str
    stderr: str
    files: dict


def _stamps(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}


def _collect(folder, compile, read):
    """What `compile` leaves in the folder, which is then as it was before."""
    before = _stamps(folder)
    result = compile()
    files = {}
    for path, stamp in _stamps(folder).items():
        if before.get(path) != stamp:
            files[os.path.relpath(path, folder)] = read(path), path.stat().st_mode
            path.unlink()
    return result, Left(result[0], result[1], result[2], files)


def content(path):
    return path.read_bytes()


def plainly(job, command, folder, read=content, watched=None, **variables):
    """`watched` is the folder in which the outputs appear, if that is not the working folder."""

    def compile():
        result = run(command, folder, job.outside | variables, check=False)
        return result.returncode, result.stdout, result.stderr

    return _collect(watched or folder, compile, read)[1]


def through(job, command, folder, read=content, watched=None, **variables):
    """The outcome, and what the compile left."""
    return _collect(
        watched or folder, lambda: job.compile(*command, cwd=folder, check=False, **variables), read
    )


def as_plain(job, command, folder, read=content, **variables):
    """The outcome of a compile that has left just what the plain compiler leaves."""
    expected = plainly(job, command, folder, read, **variables)
    outcome, left = through(job, command, folder, read, **variables)
    assert left == expected, outcome
    assert not outcome.errors
    return outcome
