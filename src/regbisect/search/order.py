"""The order of launches, in which each target gets each position and each predecessor in turn.

A launch can leave heat or an evicted page cache to the next one. So a round starts with the target
that ended the last, which makes it follow itself as often as any other. Two targets go AB BA.
"""

import random
from collections import Counter
from collections.abc import Iterable
from functools import cache
from itertools import pairwise
from threading import Lock

from regbisect.domain.target import TargetId

TURN = 2  # This many rounds balance two targets, so a trial stops only after whole turns.
_DRAWS = 60  # A round of more targets is the most even of this many random ones.


def balanced(targets: Iterable[TargetId], number: int, seed: int) -> list[TargetId]:
    """The order of the round with this number. It depends on nothing that was measured."""
    places = sorted(targets)
    random.Random(seed).shuffle(places)
    if len(places) < 2:
        return places
    return [places[place] for place in _design(len(places)).round(number)]


class _Design:
    def __init__(self, size: int) -> None:
        self._rounds = [list(range(size))]
        self._positions = Counter(enumerate(self._rounds[0]))
        self._neighbours = Counter(pairwise(self._rounds[0]))
        self._chance = random.Random(size)
        self._lock = Lock()

    def round(self, number: int) -> list[int]:
        with self._lock:
            while len(self._rounds) <= number:
                self._extend()
        return self._rounds[number]

    def _extend(self) -> None:
        *others, first = self._rounds[-1]
        draws = [[first, *self._chance.sample(others, len(others))] for _ in range(_DRAWS)]
        order = min(draws, key=self._repetitions)
        self._rounds.append(order)
        self._positions.update(enumerate(order))
        self._neighbours.update(pairwise(order))

    def _repetitions(self, order: list[int]) -> int:
        positions = sum(self._positions[placed] for placed in enumerate(order))
        neighbours = sum(self._neighbours[pair] for pair in pairwise(order))
        starts_the_next = self._positions[0, order[-1]]
        return positions + neighbours + starts_the_next


_design = cache(_Design)
