"""The key file: what signs tokens, and which tokens are revoked. No I/O.

A file is either one secret, in text or raw bytes, or a list:

    list ::= (line "\\n")*
    line ::= "cacheserver-keys 1"        the format's version; 1 when left out
           | "key" hex64 time            a derived key, and when it was added (ISO 8601)
           | secret                      32 or more hex digits, or 32 bytes in base64
           | "revoked" id
           | "#" comment

The newest key is the last. Any other text of several lines is one secret, never a key for each line:
some of its lines may be public, as the first line of a PEM file is.
"""

import hashlib
import re
from dataclasses import dataclass, field
from datetime import UTC, datetime

from cacheserver.auth.grants import TOKEN_ID
from cacheserver.protocol.text import decode_text

MIN_SECRET_BYTES = 16
ROLLOUT_SECONDS = 600  # How long a new key is given to reach every replica.

_HEADER = "cacheserver-keys"
_LIST_LINE = re.compile(rf"{_HEADER}(\s.*)?|(key|revoked)\s.*")
_LISTED_SECRET = re.compile(r"[0-9a-fA-F]{32,}|[A-Za-z0-9+/_-]{43}=?")
_MATERIAL = re.compile(r"[0-9a-f]{64}")


@dataclass(frozen=True)
class Key:
    material: bytes = field(repr=False)
    added: float = 0

    @classmethod
    def from_secret(cls, secret: bytes, added: float = 0) -> "Key":
        if len(secret) < MIN_SECRET_BYTES:
            raise ValueError(
                f"its secret has {len(secret)} bytes, and at least {MIN_SECRET_BYTES} are needed: "
                "make one with `openssl rand -hex 32`"
            )
        if len(set(secret)) == 1:  # Such as the zeros that a crash can leave in a file.
            raise ValueError("its secret is not random: make one with `openssl rand -hex 32`")
        return cls(hashlib.sha256(b"cacheserver key\0" + secret).digest(), added)

    @property
    def id(self) -> str:
        return hashlib.sha256(b"cacheserver key id\0" + self.material).hexdigest()[:8]


@dataclass(frozen=True)
class Keyring:
    keys: tuple[Key, ...]
    revoked: frozenset[str] = frozenset()

    def find(self, key_id: object) -> Key | None:
        return next((key for key in self.keys if key.id == key_id), None)

    def signing_key(self, now: float) -> Key:
        """What a replica signs with: the newest key that the other replicas have had time to get."""
        return next((key for key in reversed(self.keys) if key.added + ROLLOUT_SECONDS <= now), self.keys[0])

    def revokes(self, token_id: str) -> bool:
        return token_id in self.revoked or token_id.partition(".")[0] in self.revoked


def parse_keyring(content: bytes) -> Keyring:
    """Raises ValueError, whose text never quotes the file."""
    text = decode_text(content)
    lines = {number: line.strip() for number, line in enumerate(re.split(r"\r\n?|\n", text), start=1)}
    listed = {number: line for number, line in lines.items() if line and not line.startswith("#")}
    if listed and (
        any(map(_LIST_LINE.fullmatch, listed.values())) or all(map(_LISTED_SECRET.fullmatch, listed.values()))
    ):
        return _parse_list(listed)
    # A password may start with "#", so here a comment needs its space. Comments may be in any encoding.
    secret = "\n".join(line for line in lines.values() if line and line.split()[0] != "#")
    is_text = _is_printable(text) or (_is_printable(secret) and len(secret) >= MIN_SECRET_BYTES)
    return Keyring((Key.from_secret(secret.encode() if is_text else content),))


def format_keyring(keyring: Keyring) -> bytes:
    # Revocations come first, so that a file cut short never brings a revoked token back.
    lines = [f"{_HEADER} 1", *(f"revoked {token_id}" for token_id in sorted(keyring.revoked))]
    for key in keyring.keys:
        added = datetime.fromtimestamp(key.added, UTC).isoformat(timespec="seconds")
        lines += [f"# The id of the next key is {key.id}.", f"key {key.material.hex()} {added}"]
    return "".join(f"{line}\n" for line in lines).encode()


def _is_printable(text: str) -> bool:
    return "".join(text.split()).isprintable()


def _parse_list(lines: dict[int, str]) -> Keyring:
    keys, revoked = [], set()
    for number, line in lines.items():
        match line.partition("#")[0].split():
            case [word, version] if word == _HEADER and version.isdecimal():
                if version != "1":
                    raise ValueError(
                        "it is in a newer format than this cacheserver reads: upgrade cacheserver"
                    )
            case ["key", material, time] if _MATERIAL.fullmatch(material):
                keys.append(Key(bytes.fromhex(material), _parse_time(time, number)))
            case ["revoked", token_id] if TOKEN_ID.fullmatch(token_id):
                revoked.add(token_id)
            case [secret] if _LISTED_SECRET.fullmatch(secret):
                keys.append(Key.from_secret(secret.encode()))
            case _:
                raise ValueError(
                    f"line {number} is not `key HEX TIME`, `revoked TOKEN_ID`, a secret in hex, or a comment"
                )
    if not keys:
        raise ValueError("it lists no key")
    return Keyring(tuple(keys), frozenset(revoked))


def _parse_time(text: str, number: int) -> float:
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        time = None
    if time is None or time.tzinfo is None or not 1970 <= time.year < 9999:
        raise ValueError(f"line {number} does not end in a time such as 2026-01-31T12:00:00+00:00")
    return max(0, int(time.timestamp()))
