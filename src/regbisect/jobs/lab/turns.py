"""Keeps other work off the machine while we measure, or at least notices it."""

import re
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
from filelock import BaseFileLock, FileLock, Timeout

from regbisect.domain.events import Activity, Event
from regbisect.domain.messages import Message
from regbisect.domain.spec import LaunchSpec
from regbisect.domain.text import duration
from regbisect.errors import InputError
from regbisect.servers import installed
from regbisect.servers import profile as profiles

_LOOK_AGAIN = 1  # seconds


@dataclass(frozen=True)
class Turns:
    """Jobs take turns, one round or build at a time, whichever cache they use."""

    tell: Callable[[Event], None]

    @contextmanager
    def take(self) -> Iterator[None]:
        """Who waits holds the queue, so that the job before it cannot take the next turn too."""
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

    def wait_for_other_server(self, launch: LaunchSpec) -> None:
        """A model that the user has loaded holds memory which our launches need."""
        deadline, told = time.monotonic() + launch.timeout, False
        while other := self._other_server():
            name, pid = other
            if launch.beside_server:
                self.tell(Message("other_server", (name,), figures=(pid,)))
                return
            if time.monotonic() > deadline:
                raise InputError(
                    f"{name} (process {pid}) still has a model loaded.",
                    "Unload it or stop that server. If it holds no memory that this job needs,"
                    " add --beside-server.",
                )
            if not told:
                patience = (duration(launch.timeout),)
                self.tell(Message("waiting_for_server", (name,), figures=(pid,), terms=patience))
                told = True
            time.sleep(_LOOK_AGAIN)

    def _other_server(self) -> tuple[str, int] | None:
        """While we have the turn, no such process is another job's. We never call it."""
        patterns = (profile.holds_a_model for profile in profiles.all_built_in())
        holds_a_model = re.compile("|".join(filter(None, patterns)))
        with self.take():
            for process in installed.processes():
                with suppress(psutil.Error):
                    words = [Path(word).name for word in process.cmdline()[:3]]
                    if any(holds_a_model.match(" ".join(words[at:])) for at in (0, 1)):
                        return process.name(), process.pid
        return None
