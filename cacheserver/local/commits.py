"""Stores that are ready together share one transaction, whose cost is mostly fixed."""

import asyncio
from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar

from cacheserver.local.database import Database
from cacheserver.local.disk import Disk

T = TypeVar("T")
_Waiting = tuple[Callable[[], Any], asyncio.Future[Any]]


class Commits:
    def __init__(self, database: Database, disk: Disk) -> None:
        self._database = database
        self._disk = disk
        self._group_size = max(database.batch_rows // 6, 1)  # A store dirties about six pages.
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
                await self._database.turn()
                group = [self._waiting.popleft() for _ in range(min(len(self._waiting), self._group_size))]
                self._commit([(work, done) for work, done in group if not done.cancelled()])
                if self._waiting:
                    await asyncio.sleep(0)
        finally:
            self._task = None

    def _commit(self, group: list[_Waiting]) -> None:
        try:
            with self._disk.change():
                results = [work() for work, _ in group]
        except Exception as error:
            for _, done in group:
                done.set_exception(error)
        else:
            for (_, done), result in zip(group, results, strict=True):
                done.set_result(result)
