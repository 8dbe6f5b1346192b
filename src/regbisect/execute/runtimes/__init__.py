"""Where a server runs: as a process or in a container. Either way it dies with us."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import psutil


@dataclass(frozen=True)
class Place:
    """Addresses and paths as the server sees them. An image may leave `binary` to the profile."""

    binary: str | None
    host: str
    port: int
    models: str
    downloads: str


@dataclass(frozen=True)
class Command:
    argv: Sequence[str]
    env: Mapping[str, str]


class Running(Protocol):
    port: int  # The port is on loopback.
    started: float  # The time is by `time.perf_counter`.

    def ending(self) -> str | None:
        """How it ended, if it has."""

    def listens(self) -> bool:
        """Whether the server, and not some other program, is what answers on the port."""

    def processes(self) -> list[psutil.Process]:
        """The server's whole tree, or nothing if that is out of our sight."""

    def kill(self) -> None: ...


class Runtime(Protocol):
    def start(
        self, command: Callable[[Place], Command], models: Mapping[str, Path], log: Path
    ) -> AbstractContextManager[Running]:
        """`models` maps paths within the server's private store to the real files."""
