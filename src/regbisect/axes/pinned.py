"""A dependency's history, with all around it held still."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from regbisect.domain.target import TargetId, short
from regbisect.search.axis import Axis


@dataclass
class Pinned(Axis):
    names: Sequence[str]
    pinned_at: Callable[[str], TargetId]
    is_built_here: bool
    noun: str = "revision"

    def target(self, position: int) -> TargetId:
        return self.pinned_at(self.names[position])

    def label(self, position: int) -> str:
        return short(self.names[position])
