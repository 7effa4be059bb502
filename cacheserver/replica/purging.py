"""An admin's purge: publish the rule, then remove what it hides."""

import contextlib
import difflib
import logging
from collections.abc import Callable
from dataclasses import dataclass, field

from cacheserver.local.store import LocalStore
from cacheserver.model.errors import DiskFullError, UnavailableError
from cacheserver.model.records import Purge
from cacheserver.remote import names
from cacheserver.remote.objects import StoreError
from cacheserver.remote.tier import RemoteTier

log = logging.getLogger(__name__)

SAMPLE_SIZE = 1000


@dataclass
class Purged:
    records: int = 0
    bytes: int = 0
    sample: list[dict[str, str | int]] = field(default_factory=list)
    partial: bool = False  # The replica has not read the whole bucket, so it may count too few.
    unknown_project: bool = False  # Neither this replica nor the bucket has anything of it.
    similar_projects: list[str] = field(default_factory=list)


async def purge(
    store: LocalStore, remote: RemoteTier | None, rule: Purge, clock: Callable[[], float], *, dry_run: bool
) -> Purged:
    try:
        if remote:
            await remote.prepare_purge()
        is_partial = remote is not None and not remote.catch_up.over.is_set()
        purged = await _survey(store, rule)
        purged.partial = is_partial
        if not purged.records and not is_partial and rule.project not in (known := await _projects(store)):
            purged.unknown_project = True
            purged.similar_projects = difflib.get_close_matches(rule.project, known)
        if dry_run:
            return purged
        now = remote.bucket.now() if remote else clock()
        rule = rule._replace(horizon=store.purges.next_horizon(rule.project, now))
        name = names.purge_name(now, rule.project)
        if remote:
            await remote.publish_purge(name, rule)
    except StoreError as error:
        raise UnavailableError(
            f"the purge needs the bucket, and is not confirmed: {error}", "s3_unavailable"
        ) from None
    store.purges.add(name, rule)
    log.info(
        "purged %d entries: %s", purged.records, {k: v for k, v in rule._asdict().items() if v is not None}
    )
    try:
        await store.purges.save()
    except DiskFullError as error:
        if not remote:  # Else the bucket has it.
            raise DiskFullError(f"the purge holds now, but would not outlast a restart: {error}") from None
    with contextlib.suppress(DiskFullError):  # They are hidden, and a later sweep removes them.
        await store.remove_matching(rule, lambda record: record.version <= rule.horizon)
    return purged


async def _projects(store: LocalStore) -> set[str]:
    """Also those whose packs cannot be read."""
    packed = {name.project async for pack in store.catalog.packs() if (name := names.parse_pack(pack.name))}
    return packed | await store.projects()


async def _survey(store: LocalStore, rule: Purge) -> Purged:
    purged = Purged()
    async for scope, record in store.matching(rule):
        purged.records += 1
        purged.bytes += record.content.size
        if len(purged.sample) < SAMPLE_SIZE:
            purged.sample.append(
                {**scope._asdict(), "key": record.key, "writer": record.writer, "size": record.content.size}
            )
    return purged
