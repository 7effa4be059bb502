"""Scopes and their spelling in a URL.

    prefix  ::= project "/" cuda ("," option)* "/" ref
    option  ::= "only" | "base=" branch        (a slash in the branch is written ~2F)

Percent-encoding does not survive the tools, so a byte outside [A-Za-z0-9._/-] is written ~XX.
Git forbids "~" in a ref, and a needless escape is refused: a ref has one spelling.

The jobs of one pipeline run can share a scope of their own, `refs/runs/<run>/<their ref without refs/>`.
"""

from __future__ import annotations

import re
from typing import Literal, NamedTuple

from cacheserver.protocol.text import without_prefix

RefKind = Literal["default", "branch", "pull", "queue", "tag", "other"]

BRANCH_PREFIX = "refs/heads/"
RUN_PREFIX = "refs/runs/"
MAX_REF_BYTES = 400

_PROJECT = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}")
_CUDA_DOTTED = re.compile(r"(?:v|cuda[-_]?|cu)?([1-9][0-9]?)[._](0|[1-9][0-9]?)(?:[._][0-9]{1,6}){0,2}")
_CUDA_JOINED = re.compile(r"(?:cu|cuda)([5-9]|[1-9][0-9])([0-9])")
_VARIANT = re.compile(r"x-[a-z0-9][a-z0-9._-]{0,63}")
_PULL = re.compile(r"(refs/(?:pull|merge-requests)/[0-9]+)(?:/merge|/head)?")
_QUEUE = re.compile(r"refs/heads/(?:gh-readonly-queue|mergify/merge-queue)/.*|refs/merge-requests/.*/train")
_GIT_REFUSES = re.compile(r"[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{|//|/\.|\.lock(?:/|\Z)|[./]\Z")
_PLAIN = frozenset(b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789._-/")
_ESCAPE = re.compile(rb"~([0-9A-F]{2})")


class SpellingError(ValueError):
    """A path, scope or key is not in an accepted form. The text gives the cause and the right form."""


class Scope(NamedTuple):
    """Where an entry lives. Every field is normalised, and `ref` is a full ref."""

    project: str
    cuda: str
    ref: str


class Address(NamedTuple):
    """A scope, and how a read continues past it. `base` is a full branch ref."""

    scope: Scope
    base: str | None = None
    only: bool = False

    def chain(self, default_ref: str) -> tuple[Scope, ...]:
        """The scopes that a read tries, in order."""
        if self.only or self.scope.ref == default_ref or self.scope.ref.startswith(RUN_PREFIX):
            return (self.scope,)
        refs = dict.fromkeys((self.scope.ref, self.base or default_ref, default_ref))
        return tuple(self.scope._replace(ref=ref) for ref in refs)

    def prefix(self) -> str:
        """The spelling that `parse_prefix` reads."""
        options = ",only" if self.only else ""
        if self.base is not None:
            short = without_prefix(self.base, BRANCH_PREFIX)
            options += ",base=" + escape(self.base if short.startswith("refs/") else short, slash=True)
        return f"{self.scope.project}/{self.scope.cuda}{options}/{escape(self.scope.ref)}"


def normalise_project(text: str) -> str:
    if not _PROJECT.fullmatch(text):
        raise SpellingError(
            f"bad project {text!r}: use up to 128 letters, digits, '.', '_' and '-', "
            "starting with a letter or digit, such as pytorch.pytorch"
        )
    return text.lower()


def normalise_cuda(text: str) -> str:
    folded = text.lower() if text.isascii() else ""
    if folded == "cpu" or _VARIANT.fullmatch(folded):
        return folded
    if match := _CUDA_DOTTED.fullmatch(folded) or _CUDA_JOINED.fullmatch(folded):
        return f"{match[1]}.{match[2]}"
    raise SpellingError(
        f"bad CUDA version {text!r}: give major and minor (12.4, 12.4.131, v12.4, cu124, cuda12_4), "
        "cpu for none, or x-<name> for another variant"
    )


def normalise_ref(text: str) -> str:
    """The full ref for an unescaped branch name or ref."""
    ref = text if text.startswith("refs/") else BRANCH_PREFIX + text
    if text == "@" or _GIT_REFUSES.search(ref):
        raise SpellingError(
            f"bad ref {text!r}: git would refuse it; give a branch (main, feature/x) "
            "or a full ref (refs/pull/12, refs/tags/v1)"
        )
    try:
        size = len(ref.encode())
    except UnicodeEncodeError:
        raise SpellingError(f"bad ref {text!r}: a ref must be UTF-8") from None
    if size > MAX_REF_BYTES:
        raise SpellingError(f"bad ref: it has {size} bytes, and the limit is {MAX_REF_BYTES}")
    pull = _PULL.fullmatch(ref)
    return pull[1] if pull else ref


def normalise_branch(text: str) -> str:
    """Like `normalise_ref`, where only a branch will do."""
    ref = normalise_ref(text)
    if not ref.startswith(BRANCH_PREFIX):
        raise SpellingError(f"{text!r} is not a branch: give a name such as main or release/2.4")
    return ref


def run_name(run_id: str) -> str:
    """A run's id as one part of a ref: itself if it is plain, and otherwise its digest."""
    if re.fullmatch(r"[A-Za-z0-9_-]{1,64}", run_id):
        return run_id
    import hashlib  # Slow to import, and seldom needed.

    return hashlib.sha256(run_id.encode(errors="surrogatepass")).hexdigest()[:32]


def run_ref(run_id: str, ref: str) -> str:
    return f"{RUN_PREFIX}{run_name(run_id)}/{without_prefix(ref, 'refs/')}"


def split_run_ref(ref: str) -> tuple[str, str] | None:
    """The run's name and the ref that it builds, or None for a ref that is no run's."""
    if not ref.startswith(RUN_PREFIX):
        return None
    name, _, rest = without_prefix(ref, RUN_PREFIX).partition("/")
    return name, f"refs/{rest}"


def ref_kind(ref: str, default_ref: str) -> RefKind:
    if ref == default_ref:
        return "default"
    if _QUEUE.fullmatch(ref):
        return "queue"
    if ref.startswith(BRANCH_PREFIX):
        return "branch"
    if _PULL.fullmatch(ref):
        return "pull"
    return "tag" if ref.startswith("refs/tags/") else "other"


def escape(ref: str, *, slash: bool = False) -> str:
    text = "".join(chr(byte) if byte in _PLAIN else f"~{byte:02X}" for byte in ref.encode())
    return text.replace("/", "~2F") if slash else text


def unescape(text: str, *, slash: bool = False) -> str:
    try:
        ref = _ESCAPE.sub(lambda match: bytes([int(match[1], 16)]), text.encode()).decode()
    except UnicodeError:
        raise SpellingError(f"bad ref {text!r}: its ~XX escapes must spell UTF-8") from None
    if (spelling := escape(ref, slash=slash)) != text:
        hint = "" if "~" in ref else f": write {spelling}"
        raise SpellingError(
            f"bad ref {text!r}: a byte outside [A-Za-z0-9._/-], and no other, "
            f"is written ~XX in upper-case hex{hint}"
        )
    return ref


def parse_prefix(prefix: str) -> Address:
    """Reads `<project>/<cuda>[,options]/<ref>`, already percent-decoded."""
    parts = prefix.split("/", 2)
    if len(parts) < 3 or not parts[2]:
        raise SpellingError(
            f"incomplete scope {prefix!r}: the form is <project>/<cuda>/<ref>, such as torch/12.4/main"
        )
    cuda, *options = parts[1].split(",")
    scope = Scope(normalise_project(parts[0]), normalise_cuda(cuda), normalise_ref(unescape(parts[2])))
    base, only = None, False
    for option in options:
        if option == "only" and not only:
            only = True
        elif option.startswith("base=") and base is None:
            base = normalise_branch(unescape(without_prefix(option, "base="), slash=True))
        else:
            raise SpellingError(f"unknown or repeated option {option!r}: use base=<branch> and only")
    return Address(scope, base, only)
