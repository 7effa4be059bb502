"""Serves the launchers' requests for a guess. `launcher/shortcut/guessing.py` has the grammar."""

from __future__ import annotations

import socket
from collections.abc import Mapping
from typing import BinaryIO

from cacheclient.agent.channel import Channel


def converse(channels: Mapping[str, Channel], stream: BinaryIO, connection: socket.socket) -> None:
    """Serves one worker, until it closes the connection."""
    for line in stream:
        cuda, name = line.decode().split()
        channel = channels[cuda]
        if not (guess := channel.guess(name)):
            connection.sendall(bytes(4))
            continue
        guess.body.send(guess.body.size.to_bytes(4, "little"), connection.sendall)
        verdict = stream.readline()
        if verdict == b"hit\n":
            channel.confirm(guess)
        elif verdict:
            channel.guides.was_wrong(name, guess.way)
        del guess  # Its room is given back now, and not at the worker's next call.
        connection.sendall(b"\n")
