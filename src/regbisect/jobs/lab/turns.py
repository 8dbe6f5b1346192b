"""Keeps other jobs off the machine while we measure."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from regbisect.domain.events import Activity, Event
from regbisect.domain.messages import Message


@dataclass(frozen=True)
class Turns:
    """Jobs take turns, one round or build at a time, whichever cache they use."""

    tell: Callable[[Event], None]

    @contextmanager
    def take(self) -> Iterator[None]:
        """A waiting job holds the queue, so that the job before it cannot take the next turn."""
        queue, lock = (
            FileLock(Path(tempfile.gettempdir(), f"regbisect.{name}"), mode=0o666)
            for name in ("queue", "lock")
        )
        with ExitStack() as turn:
            with self._held(queue):
                turn.enter_context(self._held(lock))
            yield

    @contextmanager
    def _held(self, lock: BaseFileLock) -> Iterator[None]:
        try:
            lock.acquire(timeout=0)
        except Timeout:
            self.tell(Message("other_job"))
            self.tell(Activity("wait"))
            lock.acquire()
        except PermissionError:
            self.tell(Message("unlocked", (lock.lock_file,)))
        try:
            yield
        finally:
            lock.release()
