"""The answers to recent lookups, so that a hot key needs neither the index nor a thread."""

from collections import OrderedDict
from collections.abc import Collection

from cacheserver.model.records import Answers

# What the answer to a lookup can rest on: a key's rows, whether a digest's blob is on disk, or the state of
# the pack with this id.
Fact = str | bytes | int
EVERYTHING: Fact = ""

Question = tuple[str, tuple[bytes, ...]]  # A key, and the ids of a chain's scopes.


class Recent:
    """Each answer is kept with the facts that it rests on, and is forgotten when one of them changes.

    It belongs to the event loop. When it is full, the answer that was used longest ago goes.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._answers: OrderedDict[Question, Answers] = OrderedDict()
        self._facts: dict[Question, Collection[Fact]] = {}
        self._resting_on: dict[Fact, set[Question]] = {}

    def get(self, question: Question) -> Answers | None:
        answers = self._answers.get(question)
        if answers:
            self._answers.move_to_end(question)
        return answers

    def add(self, question: Question, answers: Answers, facts: set[Fact]) -> None:
        if question in self._answers:
            return
        if len(self._answers) >= self._limit:
            self._remove(next(iter(self._answers)))
        self._answers[question] = answers
        self._facts[question] = tuple(facts)
        for fact in facts:
            self._resting_on.setdefault(fact, set()).add(question)

    def forget(self, changed: set[Fact]) -> None:
        if EVERYTHING in changed:
            self._answers.clear()
            self._facts.clear()
            self._resting_on.clear()
        for fact in self._resting_on.keys() & changed:
            for question in list(self._resting_on.get(fact, ())):
                self._remove(question)

    def _remove(self, question: Question) -> None:
        del self._answers[question]
        for fact in self._facts.pop(question):
            questions = self._resting_on[fact]
            questions.remove(question)
            if not questions:
                del self._resting_on[fact]
