"""What can be searched."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np

from regbisect.domain.target import TargetId
from regbisect.stats.evidence import Floats


class Axis(ABC):
    """Targets in order, oldest first. One that knows its history also answers the last three."""

    noun = "version"
    is_built_here = True  # so that two targets can differ by the luck of their builds
    names: Sequence[str]

    @abstractmethod
    def target(self, position: int) -> TargetId: ...

    def label(self, position: int) -> str:
        return self.names[position]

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


class Without(Axis):
    """An axis with one change taken out of every target that lets it."""

    def __init__(self, axis: Axis, origin: Axis, position: int) -> None:
        self.names = axis.names
        self._take_out = cache(
            lambda at: origin.without(position, axis.target(at)) or axis.target(at)
        )

    def target(self, position: int) -> TargetId:
        return self._take_out(position)
