"""The workers on Windows, which has no fork, no /proc and no shell that starts quickly.

`pool` keeps the workers, `worker` serves one call at a time, and `converse` is the launcher's side. Each
worker has a named pipe that takes one launcher, so the system says which is free. They speak in frames:

    launcher: "?"
    worker:   the job's secret        only this user can write to the pipe, but anyone could have its name
    launcher: (argv, folder, environment, the console's code page)
    worker:   ("capture" | "run", command line, environment)          any number of times
    launcher: the process id, and then (status, stdout, stderr)
    worker:   ("end", status, stdout, stderr) | ("become", command line, environment) | ("fail",)

A frame is as in `link.framing`, but holds a marshal, since pickle is slow to import.
"""
