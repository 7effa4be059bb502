"""Finds what the job can prove itself with, and keeps that from the build."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import MutableMapping
from typing import NamedTuple

from cacheserver.protocol.text import decode_text

SECRET_VARIABLES = ("CACHECLIENT_TOKEN", "CACHECLIENT_ID_TOKEN")
_SET_DUMPABLE = 4


class Credentials(NamedTuple):
    token: str = ""
    id_token: str = ""  # An OIDC token that the CI system handed over, as GitLab does.
    github_url: str = ""  # Where GitHub hands one out,
    github_token: str = ""  # and for what.
    problem: str = ""  # Why a token that was given cannot be used.

    @property
    def is_secret(self) -> bool:
        return bool(self.token or self.id_token or self.github_token)

    def __repr__(self) -> str:
        return "Credentials(...)"


def take_credentials(token_file: str | None, environ: MutableMapping[str, str]) -> Credentials:
    """Removes the secrets from `environ`, so that no child process inherits them."""
    for name in SECRET_VARIABLES:
        if environ is os.environ and environ.get(name):
            _erase_from_proc(name)
    token, id_token = (environ.pop(name, "").strip() for name in SECRET_VARIABLES)
    if token_file:
        try:
            with open(token_file, "rb") as file:
                token = decode_text(file.read(1 << 16)).strip()
        except OSError as error:
            return Credentials(problem=f"--token-file {token_file}: {error.strerror}")
    if re.fullmatch(r"\$\([\w.-]+\)", token):  # How Azure leaves a secret that a fork's job does not get.
        token = ""
    if not re.fullmatch(r"[!-~]*", token):
        source = token_file or "CACHECLIENT_TOKEN"
        return Credentials(problem=f"{source} must hold the token alone: one word of ASCII")
    return Credentials(
        token,
        id_token,
        environ.get("ACTIONS_ID_TOKEN_REQUEST_URL", ""),
        environ.get("ACTIONS_ID_TOKEN_REQUEST_TOKEN", ""),
    )


def hide_memory() -> None:
    """Keeps the user's other processes, and so the build, from reading this one's memory on Linux."""
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_SET_DUMPABLE, 0, 0, 0, 0)


def _erase_from_proc(name: str) -> None:
    """The system shows the variables that a process began with, whatever it has unset since."""
    if sys.platform != "win32":
        import ctypes

        getenv = ctypes.CDLL(None).getenv
        getenv.restype = ctypes.c_void_p
        if value := getenv(name.encode()):
            ctypes.memset(value, 0, len(ctypes.string_at(value)))
