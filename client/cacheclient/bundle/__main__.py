"""`python -m cacheclient.bundle FILE` writes the one-file wrapper."""

import sys
from pathlib import Path

from cacheclient.bundle import archive

if len(sys.argv) != 2:
    sys.exit("usage: python -m cacheclient.bundle FILE")
Path(sys.argv[1]).write_bytes(archive())
Path(sys.argv[1]).chmod(0o755)
