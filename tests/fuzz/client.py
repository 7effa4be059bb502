"""What the wrapper reads: response files, ccache's helper protocol, batch replies and prefetch lists."""

import contextlib
import io
import os
import struct
from types import SimpleNamespace

from cacheclient.agent.fronts import storage_helper
from cacheclient.agent.reads import batches, lists
from cacheclient.agent.spool import Body
from cacheclient.compile import depfile
from cacheclient.compile.errors import Uncacheable
from cacheclient.compile.options import cl, nvcc, quoting
from cacheclient.compile.options.table import Effect, words_of
from cacheclient.link.framing import read_exactly
from cacheserver.protocol import batch
from cacheserver.protocol.keys import key_form
from cacheserver.protocol.scopes import parse_prefix
from tests.fuzz.registry import target
from tests.fuzz.requests import KEYS

CL = '/c /Zi "/IC:\\a b\\\\" /DX=\\"y\\" /D "a""b" /showIncludes\r\n/Fo: x.obj a.cpp /link /ZI'


@target(CL.encode(), CL.encode("utf-16"), CL.encode("utf-8-sig"))
def cl_response_files(data):
    try:
        text = quoting.decode_for_cl(data)
        words = quoting.expand(["@file"], lambda name: quoting.split_for_cl(text))
    except Uncacheable:
        return False
    assert quoting.split_for_cl(quoting.join_for_cl(words)) == words
    assert quoting.split_for_cl(text + '\n"x"') == [
        *quoting.split_for_cl(text),
        "x",
    ]  # Lines are independent.
    rewritten = cl.embed_debug_info(cl.read(words))
    assert all(new in (old, old[:1] + "Z7") for old, new in zip(words, words_of(rewritten), strict=True))
    assert not {option.name for option in rewritten} & {"-Zi", "-ZI"}
    return any(option.effect is Effect.MODE for option in rewritten)


@target(b'-c a.cu -o a.o -I"a b" -isystem=x -Xcompiler=/Zi,-O2 -MD -MF a.d\n-gencode arch=a,code=b -rdc=true')
def nvcc_options_files(data):
    try:
        options = nvcc.read(["--options-file", "file"], lambda name: quoting.split_for_nvcc(data))
        assert nvcc.read(words_of(options)) == options
        rewritten = nvcc.embed_debug_info(options)
        assert nvcc.read(words_of(rewritten)) == rewritten
        return nvcc.passed_on(rewritten)
    except Uncacheable:
        return False


@target(b"a.o : a.cu \\\r\n    a\\ b.h $$x\\#.h\n\nb.h:\n")
def dependency_files(data):
    rule = depfile.parse(os.fsdecode(data))
    # Make's syntax has no one way to write a backslash.
    if rule and not any(sign in path for path in rule.prerequisites for sign in "\\\r\0"):
        again = depfile.parse(
            depfile.render("nvcc", depfile.Request("", ["a.o"], True, True), rule.prerequisites)
        )
        assert again.prerequisites == rule.prerequisites
    return rule


def receive(read, size):
    return Body(size, [read_exactly(read, size)])


class Channel:
    def __init__(self):
        self.entries = {}

    def get(self, caller, key, rank):
        return self.entries.get(key)

    def put(self, caller, key, read, size):
        assert key_form(key) == "ccache"
        self.entries[key] = receive(read, size)

    def delete(self, key):
        self.entries.pop(key, None)


def helper_request(code, key):
    return bytes([code, 20]) + key * 20


@target(
    helper_request(1, b"a") + b"\1" + struct.pack("=Q", 5) + b"entry"
    + helper_request(0, b"a") + helper_request(2, b"b") + b"\3"
)  # fmt: skip
def helper_protocol(data):
    own, further = Channel(), Channel()
    for rank, channel in enumerate((own, further)):
        with contextlib.suppress(OSError):
            storage_helper.converse(channel, rank, io.BytesIO(data).read, io.BytesIO().write)
    assert not further.entries  # Only the job's own scope is written.
    assert all(b"".join(body.chunks()) in data for body in own.entries.values())
    return own.entries


@target(
    batch.MAGIC + batch.FRAME.pack(0, 0, 9, 1) + b"a" + batch.FRAME.pack(0, 1, 9, 2) + b"bc"
    + batch.FRAME.pack(1, batch.MISSING, 0, 0)
)  # fmt: skip
def batch_replies(data):
    session = SimpleNamespace(
        request=lambda *_, **__: io.BytesIO(data), pool=SimpleNamespace(bad_reply=OSError)
    )
    try:
        answers = list(batches.read_batch(session, parse_prefix("t/cpu/main"), KEYS[:2], receive))
    except OSError:
        return False
    assert [answer.key for answer in answers] == KEYS[:2]
    assert all(bool(answer.bodies) == (answer.position < batch.SKIPPED) for answer in answers)
    return True


@target(lists.encode_catalogue([lists.Listing("0" * 16, "kind", frozenset({1}))]), batch.encode_keys(KEYS))
def prefetch_lists(data):
    catalogue, keys = lists.decode_catalogue(data), lists.decode_list(data)
    assert all(key_form(listing.key) == "meta" for listing in catalogue)
    assert len(batch.decode_keys(batch.encode_keys(keys[: batch.MAX_KEYS]))) == len(keys[: batch.MAX_KEYS])
    assert lists.decode_catalogue(lists.encode_catalogue(catalogue)) == catalogue
    return catalogue or keys
