"""What every GPU interface offers."""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass
from time import perf_counter
from typing import Any, NamedTuple, Protocol

from regbisect.domain.target import Gpu

Pids = Collection[int]


class Unavailable(Exception):
    """This interface does not work here, for the reason given."""


class MemoryOnly(Exception):
    """This interface gives the GPU's memory but not its activity, for the reason given."""


class Window(NamedTuple):
    """The seconds over which a driver may average its figure."""

    shortest: float
    longest: float


@dataclass(frozen=True)
class Memory:
    used_mb: float | None = None
    free_mb: float | None = None
    throttled: bool = False
    why_absent: str = "the driver does not report it"
    shared_mb: float = 0  # So much of `used_mb` lies in the system's memory.
    estimated: bool = False  # `used_mb` is what the whole device gained


class Probe(Protocol):
    name: str
    vendor: Gpu | None
    gpus: tuple[str, ...]
    interval: float  # seconds between polls
    window: Window | None = None  # A probe that reads counters has no window.
    is_coarse: bool = False  # The probe is polled so seldom that its onsets are not worth the wait.
    basis: int = 0  # The basis changes whenever `busy` turns to another of the driver's figures.

    def begin(self) -> None:
        """A server is about to start."""
        return

    def busy(self, pids: Pids) -> float:
        """The share of recent time with work scheduled, on the busiest GPU."""

    def memory(self, pids: Pids) -> Memory: ...

    def power_limits(self) -> list[str]:
        return []

    def raw(self, pids: Pids) -> Any:
        """What the platform says, for a bug report."""


class Counters:
    """Turns counters of busy time into the share that the busiest of them gained."""

    def __init__(self) -> None:
        self._highest: dict[Hashable, float] = {}
        self._read_at: float | None = None

    def share(self, busy_seconds: Mapping[Any, float]) -> float:
        """A counter that appears has started from zero. One that dips has not gone back."""
        now = perf_counter()
        gained = [value - self._highest.get(key, 0) for key, value in busy_seconds.items()]
        self._highest = {
            key: max(value, self._highest.get(key, 0)) for key, value in busy_seconds.items()
        }
        elapsed = now - (self._read_at or now)
        self._read_at = now
        return min(1.0, max([0.0, *gained]) / elapsed) if elapsed else 0.0
