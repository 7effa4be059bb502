"""Which certificates an outgoing TLS connection trusts."""

from __future__ import annotations

import ssl
from pathlib import Path


def client_context(ca_file: str | Path | None = None) -> ssl.SSLContext:
    """Trusts the system's authorities and those in `ca_file`. Raises ValueError if that is unusable."""
    context = ssl.create_default_context()
    # Python 3.13 turned this on. It refuses a CA that has no key usage, as `openssl req -x509` makes it.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if ca_file:
        try:
            context.load_verify_locations(ca_file)
        except ssl.SSLError:
            raise ValueError(
                f"{ca_file} holds no PEM certificate, which starts with -----BEGIN CERTIFICATE-----. "
                "Convert a DER file with `openssl x509 -inform der`"
            ) from None
        except OSError as error:
            raise ValueError(f"cannot read {ca_file}: {error.strerror}") from None
    return context
