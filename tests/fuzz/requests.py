"""What a client sends to the server, and the key file."""

import json

import zstandard

from cacheserver.auth import tokens
from cacheserver.auth.grants import matches_ref, normalise_glob
from cacheserver.auth.keyring import Keyring, format_keyring, parse_keyring
from cacheserver.model.errors import RequestError, UnauthorisedError
from cacheserver.protocol import batch
from cacheserver.protocol.keys import key_form, split_key
from cacheserver.protocol.scopes import BRANCH_PREFIX, SpellingError, normalise_ref, parse_prefix
from cacheserver.web.bodies import ZstdDecoder
from tests.auth.signing import ADMIN, HEADER, KEY, SECRET, hand_signed
from tests.fuzz.registry import target

KEYS = ["ab/" + "c" * 38, "abcd" + "v" * 29, "a/b/c/abc" + "0" * 61, "cas/" + "1" * 64, "~meta/list"]
PREFIXES = ["T/cu124/main", "t/12.4.1,only/refs/pull/7/merge", "t/x-rocm,base=a~2Fb/fix/~C3~BC"]


@target(*(f"{prefix}/{key}".encode() for prefix in PREFIXES for key in KEYS))
def paths(data):
    path = data.decode(errors="surrogateescape")
    try:
        prefix, key, form = split_key(path)
        address = parse_prefix(prefix)
    except SpellingError as error:
        str(error).encode()  # It is sent as the reply.
        return False
    assert f"{prefix}/{key}" == path
    assert key_form(key) == form
    assert split_key(f"{address.prefix()}/{key}") == (address.prefix(), key, form)
    assert parse_prefix(address.prefix()) == address
    ref = address.scope.ref
    assert normalise_ref(ref) == normalise_glob(ref) == ref
    assert matches_ref(ref, (ref,))
    assert all(scope.ref.startswith(BRANCH_PREFIX) for scope in address.chain("refs/heads/main")[1:])
    return True


@target(batch.encode_keys(KEYS))
def batch_requests(data):
    try:
        keys = batch.decode_keys(data)
    except SpellingError as error:
        str(error).encode()
        return False
    assert len(keys) <= batch.MAX_KEYS
    assert batch.decode_keys(batch.encode_keys(key for key, _ in keys)) == keys
    return True


@target(
    b"\x05" + zstandard.compress(b"abc" * 999), b"\xff" + zstandard.compress(b"x") + zstandard.compress(b"")
)
def zstd_bodies(data):
    """The first byte is the size of the chunks in which the rest arrives."""
    step, body, limit = int.from_bytes(data[:1]) + 1, data[1:], 1 << 20
    decoder = ZstdDecoder(limit)
    try:
        plain = b"".join(
            part for at in range(0, len(body), step) for part in decoder.feed(body[at : at + step])
        )
        decoder.finish()
    except RequestError:
        return False
    assert len(plain) <= limit
    assert zstandard.ZstdDecompressor().decompressobj(read_across_frames=True).decompress(body) == plain
    return True


@target(
    *(
        f"{json.dumps(HEADER)}\n{json.dumps(claims)}".encode()
        for claims in (ADMIN, ADMIN | {"role": "project", "project": "t", "write": ["refs/*"]})
    )
)
def token_claims(data):
    """A header and claims, on two lines."""
    header, _, claims = data.partition(b"\n")
    keyring = Keyring((KEY,))
    for forged in (data.decode(errors="surrogateescape"), hand_signed(header, claims, b"another key")):
        try:
            tokens.verify(forged, keyring, 0)
        except UnauthorisedError as error:
            str(error).encode()
        else:
            raise AssertionError("a token that the key did not sign was accepted")
    try:
        token, _ = tokens.verify(hand_signed(header, claims), keyring, 0)
    except UnauthorisedError:
        return False
    assert tokens.read_unverified(tokens.sign(token, KEY))[0] == token
    return tokens.format_time(token.expires_at)


@target(SECRET, SECRET.decode().encode("utf-16"), format_keyring(Keyring((KEY,), frozenset({ADMIN["jti"]}))))
def key_files(data):
    try:
        keyring = parse_keyring(data)
    except ValueError as error:
        assert type(error) is ValueError  # Ours: a library's may quote the secret.
        return False
    assert parse_keyring(format_keyring(keyring)) == keyring
    return True
