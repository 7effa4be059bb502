"""Text in a file that a user has saved."""

import codecs
from contextlib import suppress


def decode_text(content: bytes, errors: str = "surrogateescape") -> str:
    """UTF-8, with or without a byte order mark; or UTF-16 with one, as Windows PowerShell's `>` writes it."""
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        with suppress(UnicodeDecodeError):
            return content.decode("utf-16")
    return content.decode("utf-8-sig", errors)
