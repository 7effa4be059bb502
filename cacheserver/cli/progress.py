"""Progress bars: nothing for a quick job, and little in a log."""

import sys
from typing import Any


def bar_options() -> dict[str, Any]:
    return {"leave": False, "delay": 1, "mininterval": 0.1 if sys.stderr.isatty() else 10}
