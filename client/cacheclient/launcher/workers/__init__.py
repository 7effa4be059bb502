"""Resident processes that do the launcher's work on Linux, so that no compile waits for Python to start.

`pool` keeps the workers, `worker` serves one call at a time, and `converse.sh` is the launcher's side.
Each worker has a mailbox, which is these files in the folder `workers`:

    N.requests, N.replies   pipes from the launcher and to it
    N.process               a link to the worker's folder in /proc
    N.taken                 made by the launcher that takes the mailbox, and removed by the worker

The launcher names itself, and the worker reads its arguments and surroundings from /proc. Each reply is a
line that tells the launcher to run a script of the worker's: first any commands, and last the call's ending.
The launcher answers a command with its process id and then its status, and the ending with a line. If a
worker dies, its launcher reads the end of the pipe and does the work in a process of its own.

`windows` has the same three parts for that system.
"""
