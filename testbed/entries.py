"""Keys and entries in the tools' formats, made to order."""

import hashlib
import io
import random
import struct
import zipfile

import xxhash
import zstandard


def _hex(name):
    return hashlib.sha256(str(name).encode()).hexdigest()


def ccache_key(name):
    return f"{_hex(name)[:2]}/{_hex(name)[2:40]}"


def sccache_key(name):
    return "/".join([*_hex(name)[:3], _hex(name)])


def ac_key(name):
    return f"ac/{_hex(name)}"


def cas_key(body):
    return f"cas/{hashlib.sha256(body).hexdigest()}"


def noise(name, size):
    """Bytes that do not compress, and are the same for the same name."""
    return random.Random(str(name)).randbytes(size)


def ccache_entry(payload, *, manifest=False, compressed=True, time=1_700_000_000, namespace=b""):
    header = struct.pack(">HBBBbBQ", 0xCCAC, 1, manifest, compressed, compressed, 1, time)
    header += b"\x044.14" + bytes([len(namespace)]) + namespace
    header += struct.pack(">Q", len(header) + 8 + len(payload) + 16)
    body = header + (zstandard.compress(payload, 1) if compressed else payload)
    return body + xxhash.xxh3_128_digest(body)


def sccache_entry(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), zstandard.compress(data, 1))
    return buffer.getvalue()
