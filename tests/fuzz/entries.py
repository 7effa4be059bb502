"""Envelopes: whatever is accepted comes back bit for bit, by every path, and damage is noticed."""

import io
import zipfile

import xxhash

from cacheserver.entries import join, split
from cacheserver.entries.envelope import MAX_ENVELOPE_SIZE
from cacheserver.model.errors import DamagedEntryError
from tests.fuzz.registry import target

KEY = "a key"


def round_trip(form, entry):
    try:
        content, blob = split.split(KEY, form, entry)
    except DamagedEntryError:
        return None
    assert len(content.envelope) <= MAX_ENVELOPE_SIZE
    assert content.blob_size == len(blob) <= content.size == len(entry)
    assert join.join(KEY, content, blob) == entry
    assert b"".join(join.stream(KEY, content, split.reader(blob))) == entry

    parsed = split.parse(KEY, form, split.reader(entry), len(entry))
    file = io.BytesIO()
    large = parsed.compress and split.split_compressed(parsed, split.reader(entry), file)
    if not large:
        file = io.BytesIO(entry)
        large = split.split_in_place(parsed, file)
    assert join.join(KEY, large, file.getvalue()) == entry
    return content, blob


def ccache_seed(kind, compression, payload):
    return (
        b"\xcc\xac\x01" + bytes([kind, compression, 1, 1]) + bytes(8) + b"\x044.14\x00" + bytes(8) + payload
    )


def zip_seed(**members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return file.getvalue()


@target(ccache_seed(0, 1, b"frame"), ccache_seed(1, 0, b"plain" * 40), b"no envelope")
def ccache_entries(data):
    round_trip("ccache", data)
    return round_trip("ccache", data + xxhash.xxh3_128_digest(data))


@target(zip_seed(obj=b"frame"), zip_seed(stderr=b"", obj=b"a longer frame", dwo=b"short"))
def sccache_entries(data):
    return round_trip("sccache", data)


_STORED = [
    (entry, *split.split(KEY, form, entry))
    for form, entry in (("sccache", zip_seed(a=b"one", obj=b"another")), ("ac", b"plain" * 40))
]


@target(
    *(
        bytes([number, len(content.envelope)]) + content.envelope + blob
        for number, (_, content, blob) in enumerate(_STORED)
    )
)
def damaged_records(data):
    """Which record, the envelope's size, and then the envelope and blob that the disk gives for it."""
    if len(data) < 2:
        return False
    entry, content, _ = _STORED[data[0] % len(_STORED)]
    content, blob = content._replace(envelope=data[2 : 2 + data[1]]), data[2 + data[1] :]
    sent = bytearray()
    try:
        for part in join.stream(KEY, content, split.reader(blob)):
            sent += part
        assert sent == entry
    except join.CorruptError:
        assert len(sent) < len(entry)
    try:
        assert join.join(KEY, content, blob) == entry
    except join.CorruptError:
        return False
    return True
