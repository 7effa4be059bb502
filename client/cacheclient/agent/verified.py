"""Finds out which token stored a hit that `--verify` has found to be wrong."""

from __future__ import annotations

from contextlib import suppress

from cacheclient.agent.ledger import Ledger
from cacheclient.errors import ServerError
from cacheclient.server.session import Session
from cacheserver.protocol.batch import WRITER_HEADER

_PREFIX = "writer "


def note_writer(session: Session, ledger: Ledger, cuda: str, key: str) -> None:
    """Call it when a tool stores a result that it has been given as a hit, before that is uploaded."""
    with suppress(ServerError), session.request(
        "HEAD", f"/cache/{session.address(cuda).prefix()}/{key}"
    ) as reply:
        if writer := reply.getheader(WRITER_HEADER):
            ledger.add(**{_PREFIX + writer: 1})


def writers(ledger: Ledger) -> list[str]:
    return sorted(name[len(_PREFIX) :] for name in ledger.books().counts if name.startswith(_PREFIX))
