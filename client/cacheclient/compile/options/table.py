"""Reads a command line by a table of options.

A table is a list of rules. Each gives its effect to some spellings, which have spaces between them:

    -pipe     exactly this word
    -std=*    this, with the value joined to it
    -MF^      this, with the next word as the value
    -I*^      either of the last two
    -Xarch_&  this with anything joined to it, and the next word as the value

An exact spelling wins over a joined one, and a longer joined spelling over a shorter one. A word that fits no
spelling takes the effect of the first pattern that it matches.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from enum import Enum, auto
from fnmatch import fnmatchcase
from typing import NamedTuple

from cacheclient.compile.errors import Uncacheable


class Effect(Enum):
    # These only change the result, and are in the key.
    KEY = auto()
    DEFINE = auto()
    FOLDER = auto()  # Headers are looked for there.
    FOLDER_VARIABLE = auto()  # The value names a variable that lists such folders.
    WARNING = auto()
    FORCED_INCLUDE = auto()
    LANGUAGE = auto()
    DEBUG = auto()  # The object gets debug information.
    RECORDS_OPTIONS = auto()  # The object holds the command line, or every macro.
    SHOWS_PATHS = auto()  # The object's code or data depends on the sources' paths.
    PREFIX_MAP = auto()
    PROGRAMS = auto()  # The driver looks for its programs there.

    MODULES = auto()  # Modules are turned on. Only a source that has none is cached.

    # These cannot change the result, and are not in the key.
    IDLE = auto()
    DEBUG_MAP = auto()  # Unless there is debug information.
    FOR_THE_LINKER = auto()  # Except under clang, whose messages name the option as unused.

    # The file that the value names is in the key too.
    INPUT = auto()
    PRECOMPILED = auto()  # What it was made from is in the key.
    PROFILE = auto()  # An input that is matched to the code by paths.

    # The result is right for one folder and one object name only.
    LOCATED = auto()
    SIDE_OUTPUT = auto()  # The detail is the suffix of a file that is written beside the object.
    NAMED_OUTPUT = auto()  # The value names a file that is written, and that may hold the command line.

    # The launcher takes these apart.
    SOURCE = auto()
    MODE = auto()  # The detail is the default output's suffix.
    OUTPUT = auto()
    DEPENDENCIES = auto()
    FOR_ANOTHER_PROGRAM = auto()  # The detail names the program.

    # The call runs plainly.
    NOT_A_COMPILE = auto()
    REFUSED = auto()  # A hit is known to be wrong or incomplete. The detail, if any, is the reason.
    DOUBTED = auto()  # Nothing shows that a hit is right. A user may vouch for it.
    UNKNOWN = auto()  # In no rule. A user may vouch for it.


_NEED_TRUST = (Effect.DOUBTED, Effect.UNKNOWN)


class Rule(NamedTuple):
    effect: Effect
    spellings: str
    detail: str = ""


class Pattern(NamedTuple):
    effect: Effect
    expression: str
    """For the whole word."""


class Option(NamedTuple):
    effect: Effect
    name: str
    value: str
    words: tuple[str, ...]
    """As they were given."""
    detail: str = ""


class Table:
    def __init__(
        self, rules: Iterable[Rule], patterns: Iterable[Pattern] = (), slashes: bool = False
    ) -> None:
        """With `slashes`, /name is another spelling of -name."""
        self._exact: dict[str, Rule] = {}
        self._joined: dict[str, Rule] = {}
        self._separate: dict[str, Rule] = {}
        self._families: dict[str, Rule] = {}
        for rule in rules:
            for spelling in rule.spellings.split():
                name = spelling.rstrip("*^&")
                if name == spelling:
                    self._exact[name] = rule
                if "*" in spelling:
                    self._joined[name] = rule
                if "^" in spelling:
                    self._separate[name] = rule
                if "&" in spelling:
                    self._families[name] = rule
        self._family_names = tuple(self._families)
        self._lengths = sorted({len(name) for name in self._joined}, reverse=True)
        self._patterns = list(patterns)
        self._slashes = slashes
        self._seen: dict[str, Option] = {}

    def read(self, words: Sequence[str], is_source: Callable[[str], bool] = lambda _: False) -> list[Option]:
        """Loses no word. `is_source` picks out the paths among the words that begin with a slash."""
        options = []
        remaining = iter(words)
        for word in remaining:
            name = "-" + word[1:] if self._slashes and word.startswith("/") and not is_source(word) else word
            if not name.startswith("-") or word == "-":
                options.append(Option(Effect.SOURCE, "", word, (word,)))
            elif rule := self._separate.get(name) or self._family_of(name):
                value = next(remaining, None)
                if value is None:
                    options.append(Option(Effect.UNKNOWN, name, "", (word,)))
                else:
                    options.append(Option(rule.effect, name, value, (word, value), rule.detail))
            else:
                if word not in self._seen:
                    if len(self._seen) > 10_000:
                        self._seen.clear()
                    self._seen[word] = self._one_word(name, word)
                options.append(self._seen[word])
        return options

    def _family_of(self, name: str) -> Rule | None:
        if not name.startswith(self._family_names):
            return None
        return next(rule for start, rule in self._families.items() if name.startswith(start))

    def _one_word(self, name: str, word: str) -> Option:
        if rule := self._exact.get(name):
            return Option(rule.effect, name, "", (word,), rule.detail)
        for length in self._lengths:
            if rule := self._joined.get(name[:length]):
                return Option(rule.effect, name[:length], name[length:], (word,), rule.detail)
        fitting = (pattern.effect for pattern in self._patterns if re.fullmatch(pattern.expression, name))
        return Option(next(fitting, Effect.UNKNOWN), name, "", (word,))


def words_of(options: Iterable[Option]) -> list[str]:
    return [word for option in options for word in option.words]


def values_of(options: Iterable[Option], effect: Effect) -> list[str]:
    return [option.value for option in options if option.effect is effect]


def refuse(options: Iterable[Option], trusted: Sequence[str]) -> None:
    """Raises Uncacheable for an option that cannot be cached, or that needs trust and has none."""
    for option in options:
        if option.effect is Effect.REFUSED:
            raise Uncacheable(option.detail or f"the option {_without_value(option)}")
        if option.effect in _NEED_TRUST and not _is_trusted(option, trusted):
            kind = "unknown option" if option.effect is Effect.UNKNOWN else "option"
            raise Uncacheable(f"the {kind} {_without_value(option)} (see --trust-options)")


def with_unknown_values(options: list[Option], is_source: Callable[[str], bool]) -> list[Option]:
    """A word that follows an unknown option, and is neither an option nor a source, is its value."""
    joined: list[Option] = []
    for option in options:
        follows = joined and joined[-1].effect is Effect.UNKNOWN and len(joined[-1].words) == 1
        if follows and option.effect is Effect.SOURCE and not option.name and not is_source(option.value):
            joined[-1] = joined[-1]._replace(value=option.value, words=(*joined[-1].words, *option.words))
        else:
            joined.append(option)
    return joined


def _is_trusted(option: Option, trusted: Sequence[str]) -> bool:
    """A pattern may fit the option as it was given, or as the reason names it."""
    spellings = (option.words[0], "-" + option.words[0][1:], _without_value(option))
    return any(fnmatchcase(spelling, pattern) for pattern in trusted for spelling in spellings)


def _without_value(option: Option) -> str:
    """A value may be a secret, so no reason holds one."""
    is_family = option.value and len(option.words) == 1 and re.fullmatch(r"[a-zA-Z][\w-]*", option.value)
    name = option.name + option.value if is_family and not option.name.endswith(("=", ":")) else option.name
    return option.words[0][0] + name[1:].partition("=")[0]
