"""Stores that are ready together share one transaction, whose cost is mostly fixed."""

import asyncio
from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar

from cacheserver.local.database import Database
from cacheserver.local.directory import is_index_damage
from cacheserver.local.disk import Disk
from cacheserver.model.errors import DiskFullError

T = TypeVar("T")
_Waiting = tuple[Callable[[], Any], asyncio.Future[Any]]


class Commits:
    def __init__(self, database: Database, disk: Disk) -> None:
        self._database = database
        self._disk = disk
        self._waiting: deque[_Waiting] = deque()
        self._task: asyncio.Task[None] | None = None

    def submit(self, work: Callable[[], T]) -> asyncio.Future[T]:
        """`work` runs inside `Disk.change`. Its result comes once that has committed."""
        done: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._waiting.append((work, done))
        self._task = self._task or asyncio.create_task(self._commit_all())
        return done

    async def _commit_all(self) -> None:
        try:
            while self._waiting:
                size = max(self._database.batch_rows // 6, 1)  # A store dirties about six pages.
                await self._commit([self._waiting.popleft() for _ in range(min(len(self._waiting), size))])
        finally:
            self._task = None

    async def _commit(self, group: list[_Waiting]) -> None:
        try:
            results = await self._disk.change(
                lambda: [(done, work()) for work, done in group if not done.cancelled()]
            )
        except Exception as error:
            if len(group) > 1 and not isinstance(error, DiskFullError) and not is_index_damage(error):
                for each in group:  # The fault may be one store's alone.
                    await self._commit([each])
                return
            for _, done in group:
                if not done.cancelled():
                    done.set_exception(error)
        else:
            for done, result in results:
                if not done.cancelled():
                    done.set_result(result)
