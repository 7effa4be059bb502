"""`cacheclient token`: a trusted step trades a broad token for a short one that writes a single ref."""

import os

from cacheclient.context.options import Options
from cacheclient.context.origin import find_origin
from cacheclient.errors import UsageError
from cacheclient.server.credentials import Credentials
from cacheclient.server.session import Session
from cacheserver.protocol.units import parse_duration


def print_token(options: Options, credentials: Credentials, ttl: str) -> int:
    if not options.server:
        raise UsageError("no server is set: give --server or CACHECLIENT_SERVER")
    if credentials.problem:
        raise UsageError(credentials.problem)
    try:
        seconds = round(parse_duration(ttl))
    except ValueError as error:
        raise UsageError(f"--ttl: {error}") from None
    origin = find_origin(options, os.environ)
    if origin.notes:  # The ref is a guess, or may not be that of the code that will be built.
        raise UsageError(origin.notes[0])
    session = Session(options, origin, credentials)
    session.token()
    reply = session.call(
        "POST", "/api/v1/tokens", {"project": origin.project, "ref": session.ref, "ttl": seconds}
    )
    if "token" not in reply:
        raise session.pool.bad_reply()
    print(reply["token"])
    return 0
