"""The per-job loopback server that the tool talks to. It always answers, whatever the real server does.

    http_front, helper_front, guess_front
        -> channel (one for each scope) -> uploads        the job's own writes
                                        -> prefetch       entries fetched ahead
                                        -> server_reads   a round trip, if that pays

It is threads over blocking sockets from the standard library: its start is on every job's clock, and
importing an event loop and an HTTP library takes longer than serving a warm build.
"""
