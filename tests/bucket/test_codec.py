import pytest
from hypothesis import given
from hypothesis import strategies as st

from cacheserver.model.records import Content, Purge, Record, Table, scope_id, to_row
from cacheserver.protocol.scopes import Scope
from cacheserver.remote import codec

SCOPES = {
    scope_id(scope): scope for scope in (Scope("p", "cpu", "refs/heads/ü"), Scope("p", "12.4", "refs/pull/1"))
}
small = st.integers(0, 1)
contents = st.builds(
    Content,
    st.binary(min_size=32, max_size=32),
    st.binary(),
    small,
    small,
    st.integers(9, 99),
    small,
    st.integers(0, 2**63 - 1),
)
records = st.builds(
    Record,
    st.sampled_from(list(SCOPES)),
    st.text(),
    st.integers(1, 2**60),
    contents,
    small,
    st.text(),
    small,
    st.just(7),
    small,
)
values = st.recursive(
    st.none() | st.integers(-5, 2**63) | st.text() | st.binary(), lambda inner: st.lists(inner, max_size=15)
)


@given(st.lists(records), st.binary())
def test_a_table_reads_back_from_the_end_of_a_pack(found, blobs):
    rows = [to_row(record._replace(own=False)) for record in found]
    assert codec.decode_table(blobs + codec.encode_table(Table(SCOPES, rows)), 7) == (SCOPES, rows)


@given(st.integers(0), st.integers(0, 7))
def test_any_flipped_bit_is_found(position, bit):
    data = bytearray(codec.seal(Purge("p", horizon=1)))
    data[position % len(data)] ^= 1 << bit
    with pytest.raises(codec.FormatError):
        codec.decode_purge(bytes(data))


@given(values.filter(lambda value: value != [[], []]))
def test_a_sound_object_of_the_wrong_shape_is_refused(value):
    with pytest.raises(codec.FormatError):
        codec.decode_table(codec.seal(value), 7)
