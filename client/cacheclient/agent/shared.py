"""What the parts of one agent share."""

from __future__ import annotations

import os
import time
from pathlib import Path

from cacheclient.agent.account import Account
from cacheclient.agent.ledger import Ledger
from cacheclient.agent.local_cache import LocalCache
from cacheclient.agent.messages import Books, Setup
from cacheclient.agent.offline import Offline
from cacheclient.agent.server_reads import ServerReads
from cacheclient.agent.spool import Spool
from cacheclient.agent.uploads import Uploads
from cacheclient.context.installation import cache_home
from cacheclient.server.session import Session


class Shared:
    def __init__(self, folder: Path, setup: Setup, earlier: Books) -> None:
        self.options = options = setup.options._replace(read_only=setup.origin.read_only)
        self.tool, self.kind = setup.tool, setup.kind
        self.session = Session(options, setup.origin, setup.credentials)
        self.ledger = Ledger(earlier)
        self.account = Account(earlier.lost, earlier.saved)
        self.spool = Spool(str(folder / "spool"))
        self.reads = ServerReads(self.session, self.spool, self.ledger, self.account)
        self.uploads = Uploads(self.session, self.spool, self.ledger, self.reads.breaker, options)
        self.local: LocalCache | None = None
        if options.local_size and not (options.write_only or options.run_only):
            self.local = LocalCache(
                cache_home(os.environ), setup.origin.project, options.local_size, self.spool
            )
        self.offline = Offline(has_local_cache=self.local is not None)
        self.last_call = time.monotonic()
