"""Work in threads and tasks: how it is awaited, and how it shares the processors with the event loop."""

import asyncio
import contextlib
import os
import sys
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import Executor
from typing import Any, TypeVar

T = TypeVar("T")


def defer_to_the_loop() -> None:
    """For a thread of bulk work. It keeps its share of the processors, but waits its turn when it wakes."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):  # A sandbox may forbid it.
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


async def in_thread(work: Callable[[], T], executor: Executor | None = None) -> T:
    return await to_its_end(asyncio.get_running_loop().run_in_executor(executor, work))


async def to_its_end(work: Awaitable[T]) -> T:
    """A caller that is cancelled still waits for the work, so that it can tidy up the files afterwards."""
    done = asyncio.ensure_future(work)
    try:
        return await asyncio.shield(done)
    except asyncio.CancelledError:
        await asyncio.gather(done, return_exceptions=True)
        raise


async def cancel_all(tasks: Iterable[asyncio.Future[Any]]) -> None:
    """Returns once all have ended."""
    ending = list(tasks)
    for task in ending:
        task.cancel()
    await asyncio.gather(*ending, return_exceptions=True)
