"""Resident processes that do the launcher's work on Linux, so that a compile does not wait for Python to
start.

`pool` keeps the workers, `worker` serves one call at a time, and `converse.sh` is the launcher's side.
Each worker has a slot, which is these files in the folder `gate`:

    N.requests, N.replies   pipes from the launcher and to it
    N.process               a link to the worker's folder in /proc
    N.claim                 made by the launcher that takes the slot, and removed by the worker

The launcher names itself, and the worker reads its arguments and surroundings from /proc. Each reply is a
line that tells the launcher to run a script of the worker's: first any compiles, and last the call's ending.
The launcher answers each with a line. If a worker dies, its launcher reads the end of the pipe and does the
work in a process of its own.
"""
