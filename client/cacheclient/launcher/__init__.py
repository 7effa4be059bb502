"""The launcher: what the build system puts in front of the compiler.

caching    the way of one call: look up, check, compile, store
cache      the agent, as one call sees it
results    a result's bytes, from the compiler's outputs and back to them
reuse/     saves a miss of nvcc or clang the steps whose code has not changed
notes      what the job needs to say why a compile missed
verifying  compares a hit with a fresh compile
locks      slots under `--share-work`, and outputs that are written in place
stock      what the launcher leaves to ccache and sccache: Rust, and with `--trust-tool` more
workers/   resident processes that run all this for `cacheclient-launch`, so that it loads nothing
main       the same in a process of its own, where there is no worker
commands   which compiler the launcher's own command line names
launch     what stands for `cacheclient-launch` on Windows
"""
