"""Starts a server and waits until it answers."""

import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import httpx

from regbisect.domain.launch import Terms
from regbisect.domain.text import duration
from regbisect.domain.workload import ModelFiles
from regbisect.errors import LaunchFailed, TimedOut
from regbisect.execute.guard import Guard
from regbisect.execute.runtimes import Command, Place, Running, Runtime
from regbisect.execute.waiting import interruptibly
from regbisect.files import logs
from regbisect.servers.client import connect, is_open
from regbisect.servers.profile import Profile, fill

# Windows retries a closed port every half second, which would make start-up times that coarse.
_TO_CONNECT = 0.02
_PORT_TRIES = 3
_PORT_IN_USE = re.compile(r"(?i)address already in use|couldn't bind|only one usage of each socket")


class PortTaken(LaunchFailed):
    """Another program got to the port first. That says nothing about the server."""


class Live(NamedTuple):
    """A server that is ready. Its times are by `time.perf_counter`."""

    process: Running
    client: httpx.Client
    answered: float
    ready: float


@dataclass(frozen=True)
class Server:
    profile: Profile
    runtime: Runtime
    timeout: float
    env: Mapping[str, str] = field(default_factory=dict)
    model: ModelFiles | None = None
    flags: Sequence[str] = ()
    startup: float = 0  # Starting may take so many seconds, if that is more than `timeout`.
    linger: Callable[[], None] = lambda: None  # A launch calls this before it ends the server.

    @contextmanager
    def running(self, log: Path, terms: Terms | None = None) -> Iterator[Live]:
        """Starts the server, on another port if its own is taken, and ends it afterwards.

        A launch that has `terms` is guarded. A failure comes with the log's most telling lines.
        """
        for tries_left in reversed(range(_PORT_TRIES)):
            live = None
            try:
                with self._started(log, terms) as live:
                    yield live
                return
            except LaunchFailed as error:
                text = logs.trim(log)
                is_taken = isinstance(error, PortTaken) or _PORT_IN_USE.search(text)
                if live or not (is_taken and tries_left):
                    raise type(error)(logs.explain(error.cause, text)) from None

    @contextmanager
    def _started(self, log: Path, terms: Terms | None) -> Iterator[Live]:
        log.unlink(missing_ok=True)
        files = self.model.files if self.model else {}
        crashed = self.profile.crashed
        with (
            self.runtime.start(self._command, files, log) as process,
            Guard(process.kill, terms.is_over, log, crashed=crashed) if terms else nullcontext(),
            connect(process.port, self.timeout) as client,
        ):
            answered, ready = interruptibly(lambda: self.wait_until_ready(process, client))
            yield Live(process, client, answered, ready)

    def wait_until_ready(self, running: Running, client: httpx.Client) -> tuple[float, float]:
        """Returns when the server first answered at all, and when it was ready."""
        answered, limit = None, max(self.timeout, self.startup)
        was_refused = False
        while (waited := time.perf_counter() - running.started) < limit:
            # A failed request costs far more than a failed connection, and slows the start.
            if not was_refused or is_open(running.port, _TO_CONNECT):
                try:
                    timeout = httpx.Timeout(limit - waited, connect=_TO_CONNECT)
                    with client.stream("GET", self.profile.ready, timeout=timeout) as reply:
                        now = time.perf_counter()
                except httpx.HTTPError as error:
                    was_refused = isinstance(error, httpx.ConnectError)
                else:
                    # Looking at every poll would blur the time that a model takes to load.
                    if (reply.is_success or not answered) and not running.listens():
                        raise PortTaken("another program took its port")
                    answered, was_refused = answered or now, False
                    if reply.is_success:
                        return answered, now
            if ending := running.ending():
                raise LaunchFailed(f"the server {ending} before it was ready")
            time.sleep(max(0.002, waited / 100))
        raise TimedOut(f"the server was not ready after {duration(limit)}")

    def _command(self, place: Place) -> Command:
        profile, model = self.profile, self.model
        in_image = profile.image.binary if profile.image else None
        weights = model and (
            f"{place.models}/{model.weights}" if model.weights else model.model.name
        )
        values = vars(place) | {
            "binary": place.binary or in_image or profile.binary,
            "model": weights,
        }
        env = {name: fill(value, values) for name, value in profile.env.items()}
        argv = [fill(part, values) for part in profile.start]
        return Command([*argv, *self.flags], env | dict(self.env))
