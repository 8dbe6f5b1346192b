"""Where launches come from: real servers, a journal that is being resumed, or a simulation."""

import math
from collections import Counter
from collections.abc import Sequence
from statistics import median
from typing import Protocol

from regbisect.domain.launch import Launch, Outcome, Stage
from regbisect.domain.target import TargetId
from regbisect.domain.workload import Workload

_MOST_STRIKES = 3  # So many failures in a row drop a target, or twice as many if it has worked.
_MOST_PASSES = 8
_NOISE_SPLIT = 3  # A request's own variance is so many times that which a whole launch shares.


class Lab(Protocol):
    def prepare(self, targets: Sequence[TargetId]) -> None:
        """Download or build what these need, so that no round has to."""

    @property
    def builders(self) -> int:
        """How many targets it can obtain at once."""

    def expect(self, targets: Sequence[TargetId]) -> None:
        """Start to obtain these, if a machine is idle."""

    def testable(self, target: TargetId) -> bool: ...

    def round(
        self, stage: Stage, number: int, order: Sequence[TargetId], limit: float
    ) -> list[Launch]:
        """A round may come back short, if it runs well past `limit` seconds."""

    def build_cost(self) -> float:
        """What one more target costs to obtain, in launches."""


def passes(
    workload: Workload, first_round: Sequence[Outcome], shared: Sequence[Outcome] = ()
) -> int:
    """A launch replays more than once if loading is dear, and a deciding metric gains by that.

    `shared` holds the outcomes of the other work that the same launches did.
    """
    finished = [outcome for outcome in first_round if outcome.timings and not outcome.failure]
    if not (workload.scenario and finished and workload.scenario.repeatable & {*workload.primary}):
        return 1
    # Only one kind of work in a shared launch records the load, so the largest is taken.
    own = median(outcome.loading for outcome in finished)
    loading = max([own, *(outcome.loading for outcome in shared)])
    replaying = max(map(_replaying, finished))
    in_all = replaying + sum(map(_replaying, shared)) / len(first_round)
    if loading < max(1000, 2 * in_all):
        return 1
    return min(_MOST_PASSES, round(math.sqrt(_NOISE_SPLIT * loading / in_all)))


def _replaying(outcome: Outcome) -> float:
    return sum(timing.values["latency"] for timing in outcome.timings)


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
        allowed = 2 * _MOST_STRIKES if target in self._worked else _MOST_STRIKES
        if outcome.untestable or self._in_a_row[target] >= allowed:
            self.out.add(target)
