"""The job's own server on this machine. It always answers, whatever the real server does.

    fronts/     who talks to it: the launcher, the stock tools, vcpkg, and the wrapper's commands
    receipts/   a key's last few receipts, and the pieces that they share
    chains      for each CUDA version, one reader and one writer
    reads/      the local cache, what was fetched ahead, and a round trip if that pays
    writes/     the upload queue, and word of which entries were used
    sharing/    claims, under `--share-work`
    causes/     why the job missed
    service     the wiring; `ending` is what happens when the job is over

It is threads over blocking sockets from the standard library: its start is on every job's clock, and
importing an event loop takes longer than serving a warm build.
"""
