"""Reads a command line by a table of options.

A table is a list of rules. Each gives its effect to some spellings, which have spaces between them:

    -pipe     exactly this word
    -std=*    this, with the value joined to it
    -MF^      this, with the next word as the value
    -I*^      either of the last two

An exact spelling wins over a joined one, and a longer joined spelling over a shorter one.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from enum import Enum, auto
from fnmatch import fnmatchcase
from typing import NamedTuple

from cacheclient.launcher.errors import Uncacheable


class Effect(Enum):
    # These only change the result, and are in the key.
    KEY = auto()
    DEFINE = auto()
    FOLDER = auto()  # Headers are looked for there.
    WARNING = auto()
    FORCED_INCLUDE = auto()
    LANGUAGE = auto()
    DEBUG = auto()  # The object gets debug information.
    RECORDS_OPTIONS = auto()  # The object holds the command line, or every macro.
    SHOWS_PATHS = auto()  # The object's code or data depends on the sources' paths.
    PREFIX_MAP = auto()
    PROGRAMS = auto()  # The driver looks for its programs there.

    # The file that the value names is in the key too.
    INPUT = auto()
    PRECOMPILED = auto()  # What it was made from is in the key.
    PROFILE = auto()  # An input that is matched to the code by paths.

    # The result is right for one folder and one object name only.
    LOCATED = auto()
    SIDE_OUTPUT = auto()  # The detail is the suffix of a file that is written beside the object.

    # The launcher takes these apart.
    SOURCE = auto()
    MODE = auto()  # The detail is the default output's suffix.
    OUTPUT = auto()
    DEPENDENCIES = auto()
    FOR_ANOTHER_PROGRAM = auto()  # The detail names the program.

    # The call runs plainly.
    NOT_A_COMPILE = auto()
    REFUSED = auto()  # The detail, if any, is the reason.
    UNKNOWN = auto()


class Rule(NamedTuple):
    effect: Effect
    spellings: str
    detail: str = ""


class Option(NamedTuple):
    effect: Effect
    name: str
    value: str
    words: tuple[str, ...]
    """As they were given."""
    detail: str = ""


class Table:
    def __init__(self, rules: Iterable[Rule], harmless: str = "(?!)", slashes: bool = False) -> None:
        """`harmless` matches the words in no rule that only change the result.

        With `slashes`, /name is another spelling of -name.
        """
        self._exact: dict[str, Rule] = {}
        self._joined: dict[str, Rule] = {}
        self._separate: dict[str, Rule] = {}
        for rule in rules:
            for spelling in rule.spellings.split():
                name = spelling.rstrip("*^")
                if name == spelling:
                    self._exact[name] = rule
                if "*" in spelling:
                    self._joined[name] = rule
                if "^" in spelling:
                    self._separate[name] = rule
        self._lengths = sorted({len(name) for name in self._joined}, reverse=True)
        self._harmless = re.compile(harmless)
        self._slashes = slashes
        self._seen: dict[str, Option] = {}

    def read(self, words: Sequence[str], is_source: Callable[[str], bool] = lambda _: False) -> list[Option]:
        """Loses no word. `is_source` picks out the paths among the words that begin with a slash."""
        options = []
        remaining = iter(words)
        for word in remaining:
            name = "-" + word[1:] if self._slashes and word.startswith("/") and not is_source(word) else word
            if not name.startswith("-"):
                options.append(Option(Effect.SOURCE, "", word, (word,)))
            elif rule := self._separate.get(name):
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

    def _one_word(self, name: str, word: str) -> Option:
        if rule := self._exact.get(name):
            return Option(rule.effect, name, "", (word,), rule.detail)
        for length in self._lengths:
            if rule := self._joined.get(name[:length]):
                return Option(rule.effect, name[:length], name[length:], (word,), rule.detail)
        effect = Effect.KEY if self._harmless.fullmatch(name) else Effect.UNKNOWN
        return Option(effect, name, "", (word,))


def words_of(options: Iterable[Option]) -> list[str]:
    return [word for option in options for word in option.words]


def values_of(options: Iterable[Option], effect: Effect) -> list[str]:
    return [option.value for option in options if option.effect is effect]


def refuse(options: Iterable[Option], trusted: Sequence[str]) -> None:
    """Raises Uncacheable for an option that cannot be cached, or that is unknown and not trusted.

    The reason has no value in it, since a value may be a secret.
    """
    for option in options:
        if option.effect is Effect.REFUSED:
            raise Uncacheable(option.detail or f"the option {option.name}")
        if option.effect is Effect.UNKNOWN and not any(
            fnmatchcase(option.words[0], word) for word in trusted
        ):
            raise Uncacheable(f"the unknown option {option.words[0].partition('=')[0]} (see --trust-options)")
