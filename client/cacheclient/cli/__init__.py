"""The `cacheclient` command."""

from __future__ import annotations

import gc
from collections.abc import Sequence


def main(arguments: Sequence[str] | None = None) -> int:
    gc.disable()  # This process makes little garbage, and looking for it would take a fifth of its time.
    from cacheclient.cli.flags import obey

    try:
        return obey(arguments)
    finally:
        gc.freeze()  # Python would search everything for garbage before it exits, while the job waits.
