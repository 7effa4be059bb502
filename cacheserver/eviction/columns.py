"""What is known of each blob, in arrays indexed by slot: 49 bytes a blob, and no work for the collector."""

from array import array


class Columns:
    def __init__(self) -> None:
        self.size = array("q")  # 0 marks a free slot.
        self.compile_ms = array("I")
        self.traits = array("B")  # Of the last use; but a blob that is long-lived stays so.
        self.hits = array("B")
        self.used = array("d")  # The time of the last use.
        self.tick = array("q")  # The value of `clock` at the last use.
        self.note = array("d")  # These two are the policy's own.
        self.marks = array("B")
        self.queue = array("H")
        self.older = array("I")  # Its neighbours in the queue, or 0.
        self.newer = array("I")
        # Counts uses. Ages are measured by it, so that a weekend, an outage or a wrong date ages nothing.
        self.clock = 0
        self.count = 0

    def grow(self, slots: int) -> None:
        more = slots - len(self.size)
        for column in vars(self).values():
            if isinstance(column, array):
                column.frombytes(bytes(more * column.itemsize))

    def free(self, start: int, end: int) -> None:
        self.size[start:end] = array("q", [0]) * (end - start)
