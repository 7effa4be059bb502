"""Three replicas on one unreliable store, doing seeded things, some at the same time."""

import asyncio
import contextlib
import random
import secrets
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import pytest

from cacheserver.local import database
from cacheserver.model.errors import UnavailableError
from cacheserver.model.records import MAX_SKEW, Purge
from cacheserver.protocol.scopes import Scope
from cacheserver.remote.catch_up import follower, progress
from cacheserver.remote.objects import StoreError
from testbed.entries import ac_key
from tests.bucket.fakes import FakeStore
from tests.bucket.replicas import PROJECTS

KEYS = [ac_key(number) for number in range(6)]
PREFIXES = ["p/cpu/main", "p/cpu/dev", "p/cpu,base=dev/refs/pull/1", "p/12.4/main", "q/cpu/main"]
WRITERS = ["a" * 12, "b" * 12]
TTL = 6000


class NoThread(ThreadPoolExecutor):
    """Works at once. Its caller still hears of the result in a later turn of the event loop."""

    def submit(self, work, *arguments):
        done = Future()
        try:
            done.set_result(work(*arguments))
        except Exception as error:
            done.set_exception(error)
        return done


def index_executor(count, name, *_):
    """The merger waits for the index's thread, and changes no answer."""
    return ThreadPoolExecutor(count, name) if name == "index-merger" else NoThread()


class Stored(NamedTuple):
    scope: Scope
    key: str
    writer: str
    step: int


class World:
    def __init__(self, chance, clock, bucket, replicas):
        self.chance, self.clock, self.bucket, self.replicas = chance, clock, bucket, replicas
        self.step = 0
        self.stored = {}  # Each body is unique, and tells where it was put.
        self.purges = []  # (rule, the step at which it began)
        self.known = dict.fromkeys(replicas, 0)  # How many of them each replica has surely read.
        self.seen = Counter()

    def check(self, body, prefix, key, purges):
        stored = self.stored[body]
        assert (stored.key, stored.scope in PROJECTS.chain_of_prefix(prefix).scopes) == (key, True)
        assert not any(stored.step < step and rule.matches(*stored[:3]) for rule, step in purges)

    async def put(self, replica):
        prefix, key, writer = map(self.chance.choice, (PREFIXES, KEYS, WRITERS))
        body = b"%d" % len(self.stored)
        self.stored[body] = Stored(PROJECTS.chain_of_prefix(prefix).scopes[0], key, writer, self.step)
        await replica.put(key, body, prefix, writer)

    async def get(self, replica):
        prefix, key = map(self.chance.choice, (PREFIXES, KEYS))
        known = self.purges[: self.known[replica]]
        if body := await replica.get(key, prefix):
            self.check(body, prefix, key, known)
            self.seen["hits"] += 1

    async def delete(self, replica):
        await replica.delete(*map(self.chance.choice, (KEYS, PREFIXES)))

    async def publish(self, replica):
        await replica.publish()

    async def follow(self, replica):
        published = len(self.purges)
        await replica.follow()
        self.known[replica] = max(self.known[replica], published)

    async def purge(self, replica):
        narrowing = [
            {"key": self.chance.choice(KEYS)},
            {"ref": "refs/heads/dev"},
            {"writer": WRITERS[0]},
            {"cuda": "12.4"},
        ]
        rule = Purge("p", **self.chance.choice(narrowing))
        await replica.replica.purge(rule, dry_run=False)
        self.purges.append((rule, self.step))

    async def expire(self, replica):
        await replica.remote.expire()
        await replica.sweep()

    async def checkpoint(self, replica):
        await replica.remote.checkpoints.write()

    async def key_map(self, replica):
        await replica.remote.key_maps.write(replica.remote.follower.listed_at)

    async def act(self):
        weights = {self.put: 12, self.get: 25, self.delete: 2, self.publish: 6, self.follow: 6}
        weights |= {self.purge: 0.6, self.expire: 2, self.checkpoint: 0.4, self.key_map: 0.4}
        (action,) = self.chance.choices(list(weights), list(weights.values()))
        with contextlib.suppress(StoreError, UnavailableError):
            await action(self.chance.choice(self.replicas))
            self.seen[action.__name__] += 1

    async def disturb(self):
        chance, replica = self.chance, self.chance.choice(self.replicas)
        self.clock.now += chance.expovariate(1 / 30)
        if self.bucket.late and chance.random() < 0.2:  # Repeats a write, late and out of order.
            self.bucket.land(*self.bucket.late.pop(chance.randrange(len(self.bucket.late))))
        if chance.random() < 0.03:
            await replica.kill()
            await replica.start()
        if chance.random() < 0.05:
            replica.objects.clock_error = chance.uniform(-1, 1) * chance.choice([MAX_SKEW, MAX_SKEW, 3600])
            replica.objects.skew = -replica.objects.clock_error  # As the next reply's Date shows it.

    async def contents(self, replica):
        found = {
            (prefix, key): await replica.get(key, prefix, counted=False)
            for prefix in PREFIXES
            for key in KEYS
        }
        for (prefix, key), body in found.items():
            if body:
                self.check(body, prefix, key, self.purges)
        return found


@pytest.mark.parametrize("seed", range(8))
async def test_replicas_converge_on_what_was_stored_and_not_purged(
    seed, clock, bucket, new_replica, monkeypatch
):
    monkeypatch.setattr(follower, "_WORTH_A_CHECKPOINT", 1)
    monkeypatch.setattr(progress, "_LONGEST_REST", 0)
    chance = random.Random(seed)
    # With no threads and no random names, a seed always gives the same run.
    asyncio.get_running_loop().set_default_executor(NoThread())
    monkeypatch.setattr(database, "ThreadPoolExecutor", index_executor)
    monkeypatch.setattr(secrets, "randbits", chance.getrandbits)
    monkeypatch.setattr(secrets, "token_hex", lambda size: chance.randbytes(size).hex())
    bucket.page_size = 7
    replicas = [await new_replica(FakeStore(bucket, chance, 0.1), follow=False, s3_ttl=TTL) for _ in range(3)]
    world = World(chance, clock, bucket, replicas)
    for world.step in range(350):
        await asyncio.gather(*(world.act() for _ in range(3)))
        await world.disturb()

    clock.now += follower.FULL_LISTING_SECONDS + 3600  # No pack rests for longer after a failure.
    for replica in replicas:
        replica.objects.failing = replica.objects.clock_error = 0
        await replica.follow()
        await replica.publish()
    clock.now += follower.FULL_LISTING_SECONDS + 3601
    for replica in replicas:
        await replica.follow()
    if not any("/checkpoints/" in name and name.endswith("/head") for name in bucket.objects):
        await replicas[0].remote.checkpoints.write()
    from_checkpoint = await new_replica()
    for name in [name for name in bucket.objects if "/packs/" not in name and "/purges/" not in name]:
        del bucket.objects[name]
    replayed = await world.contents(await new_replica())

    for replica in (*replicas, from_checkpoint):
        assert await world.contents(replica) == replayed
    assert any(name.endswith("/head") for _, name in from_checkpoint.objects.requests)
    assert any(replayed.values())
    assert world.seen["hits"] > 50
    assert world.purges
