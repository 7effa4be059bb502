import base64
import codecs
import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cacheserver.auth import keyfile
from cacheserver.auth.keyring import ROLLOUT_SECONDS, Key, Keyring, format_keyring, parse_keyring

RANDOM = random.Random(1).randbytes(96)
LIST = format_keyring(Keyring((Key(RANDOM[:32], 5), Key(RANDOM[32:64], 9)), frozenset({"0123456789ab"})))
TEXTS = {
    "hex": RANDOM[:32].hex() + "\n",
    "short hex": RANDOM[:16].hex() + "\n",
    "base64": base64.b64encode(RANDOM[:32]).decode() + "\n",
    "wrapped base64": base64.encodebytes(RANDOM[:64]).decode(),
    "uuid": "1b4e28ba-2fa1-11d2-883f-0016d3cca427\n",
    "phrase": "correct horse battery stäple\n",
    "starts with a hash": "#Zq8!vT2$kLm9@xW4pR\n",
    "pem": f"-----BEGIN OPENSSH PRIVATE KEY-----\n{base64.encodebytes(RANDOM).decode()}-----END-----\n",
    "list": LIST.decode(),
}
SAVED = {
    "no newline": lambda text: text.rstrip().encode(),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "powershell": lambda text: codecs.BOM_UTF16_LE + text.replace("\n", "\r\n").encode("utf-16-le"),
    "utf-16-be": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "cmd echo": lambda text: text.replace("\n", " \r\n").encode(),
    "blank lines": lambda text: f"\n  {text}\n\n".encode(),
    "comment in cp1252": lambda text: "# clé\n".encode("cp1252") + text.encode(),
}


@pytest.mark.parametrize("name", TEXTS)
def test_a_text_gives_the_same_keys_however_it_is_saved(name):
    expected = parse_keyring(TEXTS[name].encode())
    assert len(expected.keys) == (2 if name == "list" else 1)
    assert {how: parse_keyring(save(TEXTS[name])) for how, save in SAVED.items()} == dict.fromkeys(
        SAVED, expected
    )


@pytest.mark.parametrize("size", [16, 32, 64])
def test_raw_random_bytes_are_one_key_to_which_every_byte_counts(size):
    generator = random.Random(size)
    for start in [b"", b"#", b"# ", b"\n", codecs.BOM_UTF16_LE, codecs.BOM_UTF8] * 200:
        content = start + generator.randbytes(size)
        (key,) = parse_keyring(content).keys
        assert parse_keyring(content[:-1] + bytes([content[-1] ^ 0x55])).keys != (key,)


def test_a_public_line_of_a_longer_secret_is_no_key():
    lines = TEXTS["pem"].encode().splitlines()
    assert not {Key.from_secret(line) for line in lines[:3]} & set(parse_keyring(TEXTS["pem"].encode()).keys)


def test_a_secret_appended_by_hand_is_a_newer_key():
    old, new = TEXTS["hex"].encode(), TEXTS["base64"].encode()
    assert parse_keyring(old + new).keys == parse_keyring(old).keys + parse_keyring(new).keys
    assert parse_keyring(LIST + new).keys == parse_keyring(LIST).keys + parse_keyring(new).keys


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "has 0 bytes"),
        (b"hunter2\n", "has 7 bytes"),
        (b" " * 40, "has 0 bytes"),
        (b"# Put the secret on the next line.\n", "has 0 bytes"),
        ("# Put the secret on the next line.\r\n".encode("utf-16"), "has 0 bytes"),
        (bytes(32), "not random"),
        (b"cacheserver-keys 1\n", "lists no key"),
        (b"revoked 0123456789ab\n", "lists no key"),
        (LIST.replace(b"keys 1", b"keys 2"), "newer format"),
        (LIST.replace(b"revoked 0", b"revoked "), "line 2 is not"),
        (LIST.replace(b"revoked", b"revoke"), "line 2 is not"),
        (LIST.replace(b"+00:00", b""), "line 4 does not end in a time"),
    ],
)
def test_a_bad_file_is_refused_without_being_quoted(content, cause):
    with pytest.raises(ValueError, match=cause) as refusal:
        parse_keyring(content)
    assert "hunter2" not in str(refusal.value)
    assert RANDOM[:32].hex() not in str(refusal.value)


def test_a_list_cut_anywhere_gives_no_new_key_and_forgets_no_revocation():
    whole = parse_keyring(LIST)
    accepted = 0
    for size in range(len(LIST)):
        try:
            part = parse_keyring(LIST[:size])
        except ValueError:
            continue
        accepted += 1
        assert {key.material for key in part.keys} <= {key.material for key in whole.keys}
        assert part.revoked == whole.revoked
    assert accepted


@given(
    st.lists(st.builds(Key, st.binary(min_size=32, max_size=32), st.integers(0, 2**33)), min_size=1),
    st.frozensets(st.binary(min_size=6, max_size=6).map(bytes.hex)),
)
def test_a_list_reads_back(keys, revoked):
    keyring = Keyring(tuple(keys), revoked)
    assert parse_keyring(format_keyring(keyring)) == keyring


def test_a_replica_signs_with_a_new_key_only_once_it_has_settled():
    old, new = Key(RANDOM[:32], 1000), Key(RANDOM[32:64], 5000)
    assert Keyring((old, new)).signing_key(5000 + ROLLOUT_SECONDS - 1) == old
    assert Keyring((old, new)).signing_key(5000 + ROLLOUT_SECONDS) == new
    assert Keyring((new,)).signing_key(5000) == new


def test_concurrent_changes_are_all_kept(key_file):
    ids = [f"{number:012x}" for number in range(12)]

    def revoke(token_id):
        keyfile.update_keyring(key_file, lambda old: replace(old, revoked=old.revoked | {token_id}))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(revoke, ids))
    assert keyfile.read_keyring(key_file).revoked == set(ids)
