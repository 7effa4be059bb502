import hashlib
import io
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cacheserver.entries import split
from cacheserver.entries.join import CorruptError, join, stream
from cacheserver.model.errors import DamagedEntryError
from cacheserver.model.records import Encoding, Kind
from testbed.entries import ccache_entry, noise, sccache_entry

KEY = "key"
payloads = st.binary(max_size=300) | st.builds(bytes.__mul__, st.binary(max_size=8), st.integers(0, 5000))
members = st.dictionaries(st.sampled_from(["obj", "d", "stderr", "stdout"]), payloads, min_size=1)
ccache_entries = st.builds(
    ccache_entry,
    payloads,
    manifest=st.booleans(),
    compressed=st.booleans(),
    namespace=st.binary(max_size=255),
)
entries = st.one_of(
    st.tuples(st.just("ccache"), ccache_entries),
    st.tuples(st.just("sccache"), members.map(sccache_entry)),
    st.tuples(st.just("ac"), payloads | ccache_entries),
)


def flip(data, position):
    position %= len(data)
    return data[:position] + bytes([data[position] ^ 1 << position % 8]) + data[position + 1 :]


def split_file(form, entry):
    file, target = io.BytesIO(entry), io.BytesIO()
    parsed = split.parse(KEY, form, split.file_reader(file), len(entry))
    if parsed.compress and (content := split.split_compressed(parsed, split.file_reader(file), target)):
        return content, target.getvalue()
    return split.split_in_place(parsed, file), file.getvalue()


@given(entries)
def test_an_entry_rejoins_exactly_by_every_way(case):
    form, entry = case
    for content, blob in (split.split(KEY, form, entry), split_file(form, entry)):
        assert (content.digest, content.blob_size) == (hashlib.sha256(blob).digest(), len(blob))
        assert len(blob) <= len(entry) == content.size
        assert join(KEY, content, blob) == entry
        assert b"".join(stream(KEY, content, split.reader(blob))) == entry


@given(entries, st.integers(0), st.booleans())
def test_a_changed_upload_is_refused_or_kept_exactly(case, position, cut):
    form, entry = case
    entry = entry[: position % (len(entry) + 1)] if cut or not entry else flip(entry, position)
    try:
        content, blob = split.split(KEY, form, entry)
    except DamagedEntryError:
        assert entry.startswith((b"\xcc\xac\x01", b"PK\3\4"))
    else:
        assert join(KEY, content, blob) == entry


@given(
    entries.filter(lambda case: case[1]), st.integers(0), st.sampled_from(["flip", "cut", "key", "envelope"])
)
def test_damage_in_store_never_gives_a_whole_entry(case, position, damage):
    form, entry = case
    content, blob = split.split(KEY, form, entry)
    key = KEY
    if damage == "envelope" and content.envelope:
        content = content._replace(envelope=flip(content.envelope, 10 + position % 4))
    elif damage in ("flip", "cut") and blob:
        blob = flip(blob, position) if damage == "flip" else blob[: position % len(blob)]
    else:
        key = "another"
    with pytest.raises(CorruptError):
        join(key, content, blob)
    sent = 0
    with pytest.raises(CorruptError):
        for chunk in stream(key, content, split.reader(blob)):
            sent += len(chunk)
    assert sent < len(entry)


@given(ccache_entries, st.integers(3))
def test_any_flipped_bit_in_a_ccache_entry_is_refused(entry, position):
    with pytest.raises(DamagedEntryError, match="ccache"):
        split.split(KEY, "ccache", entry[:3] + flip(entry[3:], position))


@pytest.mark.parametrize(
    "damage", [lambda entry: flip(entry, 100), lambda entry: entry[:-1], lambda entry: entry[:200]]
)
def test_a_damaged_zip_is_refused(damage):
    with pytest.raises(DamagedEntryError, match="sccache"):
        split.split(KEY, "sccache", damage(sccache_entry({"obj": noise(1, 500)})))


@given(members, st.randoms())
def test_equal_output_has_one_digest(found, shuffler):
    shuffled = dict(shuffler.sample(list(found.items()), len(found)))
    assert (
        len({split.split(KEY, "sccache", sccache_entry(each))[0].digest for each in (found, shuffled)}) == 1
    )
    payload = next(iter(found.values()))
    assert (
        len({split.split(KEY, "ccache", ccache_entry(payload, time=time))[0].digest for time in (1, 2)}) == 1
    )


def test_what_arrives_uncompressed_is_compressed_when_that_shrinks_it():
    content, blob = split.split(KEY, "ccache", ccache_entry(b"abc" * 9000, compressed=False, manifest=True))
    assert (content.encoding, content.kind) == (Encoding.ZSTD, Kind.MANIFEST)
    assert len(blob) < 100
    assert split.split(KEY, "ac", noise(1, 9000))[0].encoding == Encoding.PLAIN


def test_formats_that_we_do_not_know_are_stored_whole():
    deflated = io.BytesIO()
    with zipfile.ZipFile(deflated, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("obj", b"x" * 1000)
    for form, entry in (("ccache", b"\xcc\xac\x09" + noise(1, 99)), ("sccache", deflated.getvalue())):
        content, blob = split.split(KEY, form, entry)
        assert (content.envelope, join(KEY, content, blob)) == (b"", entry)
