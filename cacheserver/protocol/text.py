"""Small operations on text."""

import codecs
from contextlib import suppress


def decode_text(content: bytes, errors: str = "surrogateescape") -> str:
    """A user's file: UTF-8, or UTF-16 with a byte order mark, as Windows PowerShell's `>` writes it."""
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        with suppress(UnicodeDecodeError):
            return content.decode("utf-16")
    return content.decode("utf-8-sig", errors)


def without_prefix(text: str, prefix: str) -> str:
    """`str.removeprefix`, which Python 3.8 lacks."""
    return text[len(prefix) :] if text.startswith(prefix) else text
