"""How the layers below the terminal say what they are doing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

Advance = Callable[[float, float | None], None]  # bytes done, bytes in all


class Progress:
    """Says nothing. The terminal overrides it."""

    def note(self, message: str) -> None:
        """A line that stays."""

    def warn(self, message: str) -> None:
        self.note(message)

    def status(self, message: str) -> None:
        """Where the job stands; replaces the previous status."""

    def activity(self, message: str) -> None:
        """What is happening this second."""

    @contextmanager
    def transfer(self, what: str) -> Iterator[Advance]:
        yield lambda done, total: None
