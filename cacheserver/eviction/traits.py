"""What a policy knows about a use of a blob, packed in a byte. The index and the trace store the values.

bit 0: the scope is long-lived;  bits 1-2: the kind of entry;  bits 3-5: the kind of ref that asks
"""

from functools import cache

from cacheserver.model.records import Kind
from cacheserver.protocol.scopes import RefKind

LONG_LIVED = 1
KIND_BITS = 3 << 1
MANIFEST = Kind.MANIFEST << 1
REF_BITS = 7 << 3
BRANCH = 1 << 3

# Added to the traits of a hit, and never stored: a store found its blob already there.
SHARED = 1 << 6

_REF_CODES: dict[RefKind, int] = {"default": 0, "branch": 1, "pull": 2, "queue": 3, "tag": 4, "other": 5}


@cache  # Every hit asks, and a lookup costs less than a call.
def traits(kind: int, ref_kind: RefKind, long_lived: bool) -> int:
    return long_lived | kind << 1 | _REF_CODES[ref_kind] << 3
