"""When a lab gives up on a target whose launches fail."""

from collections import Counter

from regbisect.domain.launch import Launch
from regbisect.domain.target import TargetId

_MOST = 3  # failures in a row; twice that for a target that has worked


class Strikes:
    def __init__(self) -> None:
        self.out: set[TargetId] = set()
        self._in_a_row: Counter[TargetId] = Counter()
        self._worked: set[TargetId] = set()

    def count(self, launch: Launch, *, telling: bool) -> None:
        """A `telling` timeout is evidence of slowness, but only beside something that finishes."""
        target, outcome = launch.target, launch.outcome
        if not outcome.failure:
            self._worked.add(target)
        excused = not outcome.failure or (telling and self._worked)
        self._in_a_row[target] = 0 if excused else self._in_a_row[target] + 1
        if outcome.untestable or self._in_a_row[target] >= _MOST * (1 + (target in self._worked)):
            self.out.add(target)
