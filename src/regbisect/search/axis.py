"""What can be searched."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

import numpy as np

from regbisect.domain.target import TargetId
from regbisect.stats.evidence import Floats


class Axis(ABC):
    """Targets in order, oldest first. One that knows its history also answers the last three."""

    noun = "version"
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
        """The later position that took this one's change back."""
        return None

    def without(self, position: int, end: TargetId) -> TargetId | None:
        """`end` with this position's change taken out, if that can be made."""
        return None
