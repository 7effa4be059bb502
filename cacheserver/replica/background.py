"""Owns every background task."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from cacheserver.local.directory import is_index_damage
from cacheserver.model.errors import RequestError
from cacheserver.model.threads import cancel_all
from cacheserver.telemetry.metrics import Metrics

log = logging.getLogger(__name__)


class Background:
    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._tasks: set[asyncio.Task[None]] = set()
        self.index_damage: asyncio.Future[BaseException] = asyncio.get_running_loop().create_future()

    def once(self, work: Callable[[], Awaitable[object]]) -> None:
        self._own(self.attempt(work))

    def every(
        self, seconds: float, work: Callable[[], Awaitable[object]], *, first: float | None = None
    ) -> None:
        """A round that fails is logged, and the next one comes as planned. One that returns True has
        more to do, and is followed at once."""

        async def repeat() -> None:
            await asyncio.sleep(seconds if first is None else first)
            while True:
                await asyncio.sleep(0 if await self.attempt(work) is True else seconds)

        self._own(repeat())

    async def stop(self) -> None:
        await cancel_all(self._tasks)

    def report(self, error: Exception) -> None:
        """Takes an error that nobody else can handle."""
        if is_index_damage(error):
            self._metrics.error("corrupt_index")
            if not self.index_damage.done():
                self.index_damage.set_result(error)
        elif isinstance(error, RequestError):
            self._metrics.error(error.cause)
            log.warning("%s", error, extra={"cause": error.cause})
        else:
            self._metrics.error("internal")
            log.error("unexpected error", exc_info=error, extra={"cause": type(error)})

    async def attempt(self, work: Callable[[], Awaitable[object]]) -> object:
        """Runs work whose failure must stop nothing else."""
        try:
            return await work()
        except Exception as error:
            self.report(error)
            return None

    def _own(self, coroutine: Coroutine[Any, Any, Any]) -> None:
        task = asyncio.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
