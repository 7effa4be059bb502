"""Exits with 0 if the server at CACHESERVER_LISTEN is alive."""

import os
import ssl
import sys
from http.client import HTTPConnection, HTTPException, HTTPSConnection

host, _, port = os.environ["CACHESERVER_LISTEN"].rpartition(":")
host = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "[::]": "[::1]"}.get(host, host)

# The certificate names the service and not this address, and nothing secret is sent.
any_certificate = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
any_certificate.check_hostname = False
any_certificate.verify_mode = ssl.CERT_NONE

# TLS may be turned on in the config file, which is not read here: try both.
problems = []
for connection in (
    HTTPConnection(f"{host}:{port}", timeout=4),
    HTTPSConnection(f"{host}:{port}", timeout=4, context=any_certificate),
):
    try:
        connection.request("GET", "/healthz")
        status = connection.getresponse().status
    except (OSError, HTTPException) as error:
        problems.append(str(error))
    else:
        sys.exit(0 if status == 200 else f"/healthz answered {status}")
sys.exit(f"{host}:{port} does not answer: {problems[0]}")
