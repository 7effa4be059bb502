"""The git repository around a folder. The launcher asks too, so this imports next to nothing."""

from __future__ import annotations

import os


def repository_around(folder: str) -> str | None:
    """For a submodule, the repository that holds it."""
    found = None
    while True:
        if os.path.exists(mark := os.path.join(folder, ".git")):
            if found and not os.path.exists(os.path.join(folder, ".gitmodules")):
                return found
            if os.path.isdir(mark):
                return folder
            found = folder
        if folder == os.path.dirname(folder):
            return found
        folder = os.path.dirname(folder)
