"""Where launches come from: real servers, a journal that is being resumed, or a simulation."""

from collections.abc import Sequence
from typing import Protocol

from regbisect.domain.launch import Launch, Stage
from regbisect.domain.target import TargetId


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
        """It may come back short, if it runs well past `limit` seconds."""

    def build_cost(self) -> float:
        """What one more target costs to obtain, in launches."""
