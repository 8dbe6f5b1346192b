"""From a version to something that can be launched."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from regbisect.domain.target import Delivery, Target
from regbisect.sources.versions import Wanted


class Source(Protocol):
    name: str

    def resolve(self, wanted: Wanted) -> list[Target]:
        """The targets, in order. Nothing is downloaded or built yet."""

    def check(self, targets: Sequence[Target]) -> None:
        """Raise if this machine lacks the disk or the tools for these."""

    def obtain(self, target: Target, pinned: str | None, log: Path) -> Delivery:
        """`pinned` is the digest that an earlier delivery to this job had."""
