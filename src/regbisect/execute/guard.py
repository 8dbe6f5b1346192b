"""Ends a launch that can no longer yield an honest sample."""

import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Self

from regbisect.errors import LaunchFailed, OutOfTime
from regbisect.files.logs import LIMIT, last_line

_LONGEST_PAUSE = 5.0
_TIME_TO_RECOVER = 3.0
_LATE = "the job is out of time"
_SLEPT = "the machine slept, or regbisect was suspended, during the launch"


class Slept(LaunchFailed):
    """Any of the launch's times may hold the pause."""


class Guard:
    """A server whose first log ends in a line that matches `crashed` is waited for no longer."""

    def __init__(
        self,
        stop: Callable[[], None],
        is_over: Callable[[], bool],
        *logs: Path,
        crashed: str | None = None,
    ) -> None:
        self._crashed = crashed
        self._is_over = is_over
        self.objection: str | None = None
        self._stop = stop
        self._logs = logs
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self) -> Self:
        self._checked = time.time()
        self._thread.start()
        return self

    def __exit__(self, raised: type[BaseException] | None, *_: object) -> None:
        self._done.set()
        self._thread.join()
        if self.objection == _LATE:
            raise OutOfTime
        self._check()
        if self.objection and (raised is None or issubclass(raised, LaunchFailed)):
            raise Slept(_SLEPT) if self.objection == _SLEPT else LaunchFailed(self.objection)

    def _run(self) -> None:
        looked, last = time.monotonic(), ""
        while not (self.objection or self._done.wait(0.1)):
            self._check()
            is_due = time.monotonic() - looked > _TIME_TO_RECOVER
            if self._crashed and is_due and self._logs[0].exists():
                looked = time.monotonic()
                before, last = last, last_line(self._logs[0])
                if last == before and re.search(self._crashed, last):
                    self.objection = "a part of the server crashed, and the rest gave no answer"
            if self._is_over():
                self.objection = _LATE
        if self.objection:
            self._stop()

    def _check(self) -> None:
        # The wall clock, since the monotonic one sleeps with the machine.
        before, self._checked = self._checked, time.time()
        if abs(self._checked - before) > _LONGEST_PAUSE:
            self.objection = self.objection or _SLEPT
        with suppress(FileNotFoundError):
            if any(log.stat().st_size > LIMIT for log in self._logs):
                self.objection = f"it flooded its log with more than {LIMIT // 10**6} MB"
