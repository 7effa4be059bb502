import subprocess

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from cacheserver.protocol import batch
from cacheserver.protocol.keys import key_form, split_key
from cacheserver.protocol.scopes import (
    Address,
    Scope,
    SpellingError,
    normalise_cuda,
    normalise_ref,
    parse_prefix,
    ref_kind,
)

MAIN = "refs/heads/main"


def hex_text(size):
    return st.text("0123456789abcdef", min_size=size, max_size=size)


def is_ref(text):
    try:
        return bool(normalise_ref(text))
    except SpellingError:
        return False


segments = st.text(max_size=6) | st.sampled_from(
    ["refs", "heads", "pull", "7", "merge", "ab", "cas", "a", "x.lock"]
)
names = st.lists(segments | hex_text(38) | hex_text(40), min_size=1, max_size=4).map("/".join)
refs = names.filter(is_ref).map(normalise_ref)
branches = refs.filter(lambda ref: ref.startswith("refs/heads/"))
old_digests = st.tuples(
    hex_text(4), st.text("0123456789abcdefghijklmnopqrstuv", min_size=29, max_size=29)
).map("".join)
keys = st.one_of(
    hex_text(40) | old_digests,
    (hex_text(40) | old_digests).map(lambda text: f"{text[:2]}/{text[2:]}"),
    hex_text(64).map(lambda text: "/".join([*text[:3], text])),
    hex_text(64).map("ac/".__add__),
    hex_text(64).map("cas/".__add__),
    hex_text(40).map("~meta/".__add__),
)


@given(refs, st.none() | branches, st.booleans(), keys)
def test_a_spelt_path_reads_back_as_it_was(ref, base, only, key):
    address = Address(Scope("torch", "12.4", ref), base, only)
    prefix, found, _ = split_key(f"{address.prefix()}/{key}")
    assert (parse_prefix(prefix), found) == (address, key)


@given(st.text() | names.map("p/cpu/".__add__) | names.map("p/cpu,base=".__add__))
def test_any_text_is_a_scope_or_a_spelling_error(text):
    try:
        address = parse_prefix(text)
    except SpellingError as error:
        assert len(str(error)) > 20
    else:
        assert parse_prefix(address.prefix()) == address


@given(st.text("ab/.@{ ~^:?*[\\-ü", min_size=1, max_size=6) | names)
def test_a_ref_is_refused_when_git_refuses_it(name):
    assume("\0" not in name and name != "@" and not name.startswith("refs/"))
    git = subprocess.run(["git", "check-ref-format", f"refs/heads/{name}"], check=False)
    assert is_ref(name) == (git.returncode == 0)


@pytest.mark.parametrize(
    ("spelling", "meaning"),
    [
        *((text, "12.4") for text in ("12.4", "12.4.131", "v12.4", "cu124", "cuda12_4", "CU124")),
        *(("cu92", "9.2"), ("cu130", "13.0"), ("cpu", "cpu"), ("x-rocm6.1", "x-rocm6.1")),
    ],
)
def test_cuda_spellings(spelling, meaning):
    assert normalise_cuda(spelling) == meaning


@pytest.mark.parametrize(
    ("spelling", "ref", "kind"),
    [
        ("main", MAIN, "default"),
        ("Main", "refs/heads/Main", "branch"),
        ("refs/pull/7/merge", "refs/pull/7", "pull"),
        ("refs/merge-requests/7/head", "refs/merge-requests/7", "pull"),
        ("refs/pull/x/merge", "refs/pull/x/merge", "other"),
        ("feature/merge", "refs/heads/feature/merge", "branch"),
        ("refs/heads/refs/tags/v1", "refs/heads/refs/tags/v1", "branch"),
        ("refs/tags/v1", "refs/tags/v1", "tag"),
        ("gh-readonly-queue/main/pr-1-abc", "refs/heads/gh-readonly-queue/main/pr-1-abc", "queue"),
        ("a~2Bb", "refs/heads/a+b", "branch"),
    ],
)
def test_ref_spellings(spelling, ref, kind):
    assert parse_prefix(f"P/cpu/{spelling}").scope == ("p", "cpu", ref)
    assert ref_kind(ref, MAIN) == kind


@pytest.mark.parametrize(
    ("prefix", "cause"),
    [
        ("p/cu12/main", "major and minor"),
        ("p/12/main", "major and minor"),
        ("-p/cpu/main", "bad project"),
        ("p/cpu", "incomplete scope"),
        ("p/cpu,fast/main", "unknown or repeated option"),
        ("p/cpu,base=refs~2Fpull~2F1/x", "not a branch"),
        ("p/cpu/m~61in", "write main"),
        ("p/cpu/a+b", "write a~2Bb"),
        ("p/cpu/a~2bb", "upper-case"),
        ("p/cpu/a~FF", "UTF-8"),
        ("p/cpu/a..b", "git would refuse"),
        ("p/cpu/" + "x" * 500, "limit"),
    ],
)
def test_a_bad_scope_names_its_cause(prefix, cause):
    with pytest.raises(SpellingError, match=cause):
        parse_prefix(prefix)


@pytest.mark.parametrize(
    "key", ["a" * 64, "a/b/c/" + "d" * 64, "AB/" + "c" * 38, "cas/abc", "~meta/", "x/" + "a" * 40]
)
def test_other_keys_are_refused(key):
    with pytest.raises(SpellingError, match="a key is"):
        key_form(key)


@pytest.mark.parametrize(
    ("prefix", "chain"),
    [
        ("p/cpu/main", ["main"]),
        ("p/cpu,base=dev/main", ["main"]),
        ("p/cpu/x", ["x", "main"]),
        ("p/cpu,base=rel~2F1/x", ["x", "rel/1", "main"]),
        ("p/cpu,base=main/x", ["x", "main"]),
        ("p/cpu,base=x/x", ["x", "main"]),
        ("p/cpu,base=dev,only/x", ["x"]),
    ],
)
def test_chains(prefix, chain):
    assert [scope.ref for scope in parse_prefix(prefix).chain(MAIN)] == [
        f"refs/heads/{name}" for name in chain
    ]


@given(st.lists(keys))
def test_a_batch_of_keys_reads_back(wanted):
    assert [key for key, _ in batch.decode_keys(batch.encode_keys(wanted))] == wanted
