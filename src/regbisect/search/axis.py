"""What can be searched: targets in order, and what is known of their history."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from functools import cache, cached_property

import numpy as np

from regbisect.domain.target import TargetId
from regbisect.search.lab import Lab
from regbisect.stats.evidence import Floats


class Axis(ABC):
    """Targets in order, oldest first. An axis that knows its history overrides the last four."""

    noun = "version"
    is_built_here = True  # Two targets can then differ by the luck of their builds.
    names: Sequence[str]

    @abstractmethod
    def target(self, position: int) -> TargetId: ...

    def label(self, position: int) -> str:
        return self.names[position]

    @cached_property
    def ordered(self) -> set[int]:
        """The positions whose builds were begun ahead of need."""
        return set()

    def order_ahead(self, lab: Lab, chances: Floats, number: int) -> None:
        """Starts on the positions that cut the chances of being the culprit into equal parts."""
        before = np.cumsum(chances) / chances.sum()
        shares = np.linspace(0, 1, number + 2)[1:-1]
        cuts = dict.fromkeys(int(np.argmin(np.abs(before - share))) for share in shares)
        positions = [cut for cut in cuts if 0 < round(before[cut], 3) < 1]
        positions = [position for position in positions if position not in self.ordered]
        positions.sort(key=lambda position: abs(before[position] - 1 / 2))
        self.ordered.update(positions)
        lab.expect([*map(self.target, positions)])

    def prior(self) -> Floats:
        """The weight of each position as the culprit."""
        return np.ones(len(self.names))

    def branches(self, position: int) -> Iterable["Axis"]:
        """The finer axes whose changes came in at this position."""
        return ()

    def undone_at(self, position: int) -> int | None:
        """A later position that took this one's change back, or may have."""
        return None

    def without(self, position: int, end: TargetId) -> TargetId | None:
        """`end` with this position's change taken out, if that can be made."""
        return None

    def reverted_at_end(self, position: int) -> TargetId | None:
        """What the proof of this culprit will want."""
        return None


class Without(Axis):
    """An axis with one change taken out of every target that lets it."""

    def __init__(self, axis: Axis, origin: Axis, position: int) -> None:
        self.names = axis.names
        self._take_out = cache(
            lambda at: origin.without(position, axis.target(at)) or axis.target(at)
        )

    def target(self, position: int) -> TargetId:
        return self._take_out(position)
