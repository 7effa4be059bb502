"""The cache as a generated or recorded job sees it."""

import hashlib

from cacheserver.protocol.scopes import Address, Scope, ref_kind
from cacheserver.traffic import View

MAIN = "refs/heads/main"


def view_of(cuda, ref, base=None, default_ref=MAIN):
    chain = Address(Scope("project", cuda, ref), base).chain(default_ref)
    return View(
        chain,
        tuple(hashlib.sha256("/".join(scope).encode()).digest()[:16] for scope in chain),
        ("own", "base", "default") if len(chain) == 3 else ("own", "default")[: len(chain)],
        ref_kind(ref, default_ref),
        tuple(scope.ref == default_ref or scope.ref.startswith("refs/heads/release/") for scope in chain),
    )
