"""Servers as processes, with a private home, port and model store."""

import os
import shutil
import socket
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Final

import psutil

from regbisect.domain.target import Program
from regbisect.errors import LaunchFailed
from regbisect.execute.runtimes import Command, Place, Running
from regbisect.execute.runtimes.build_path import in_place
from regbisect.execute.runtimes.tree import Tree, spawn
from regbisect.files import stock

# What any program needs from the user's environment. Nothing else passes unasked.
_BASICS = {
    *("PATH", "LANG", "LC_ALL", "TZ", "USER", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "SYSTEMROOT", "SYSTEMDRIVE", "WINDIR", "COMSPEC"),
    *("PATHEXT", "PROGRAMFILES", "PROGRAMDATA", "NUMBER_OF_PROCESSORS", "CUDA_PATH", "HIP_PATH"),
    *("CUDA_HOME", "CC", "CXX", "CPATH", "LIBRARY_PATH"),  # Some servers compile their kernels.
}
_PRIVATE = ("HOME", "USERPROFILE", "APPDATA", "LOCALAPPDATA", "TMPDIR", "TEMP", "TMP")
_BAD_EXE = (191, 193, 216)  # Windows' codes for a damaged or foreign program, which name no file
_TCP: Final = ("tcp4", "tcp6")  # The system's tables are slow to read, so the likely one is first.


class Server:
    def __init__(self, tree: Tree, port: int) -> None:
        self.port = port
        self.started = tree.started
        self._tree = tree

    def ending(self) -> str | None:
        return self._tree.ending()

    def processes(self) -> list[psutil.Process]:
        return self._tree.processes()

    def kill(self) -> None:
        self._tree.kill()

    def listens(self) -> bool:
        for kind, process in product(_TCP, self.processes()):
            try:
                if any(bound.laddr.port == self.port for bound in process.net_connections(kind)):
                    return True
            except psutil.AccessDenied:
                return True
            except psutil.NoSuchProcess:
                continue
        return False


@dataclass(frozen=True)
class ProcessRuntime:
    """The server's model store and its home outlast a launch, as they do for its users."""

    program: Program
    store: Path
    downloads: Path
    home: Path
    port: int = 0

    @contextmanager
    def start(
        self, command: Callable[[Place], Command], models: Mapping[str, Path], log: Path
    ) -> Iterator[Running]:
        stock(self.store, models)
        port = self.port or _free_port()
        binary = str(self.program.binary) if self.program.binary else None
        wanted = command(Place(binary, "127.0.0.1", port, str(self.store), str(self.downloads)))
        with ExitStack() as stack:
            stack.enter_context(in_place(self.program))
            env = {name: value for name, value in os.environ.items() if name.upper() in _BASICS}
            env |= dict.fromkeys(_PRIVATE, str(self.home)) | {"PYTHONUNBUFFERED": "1"}
            env = with_search_paths(env | dict(wanted.env), self.program)
            argv = list(wanted.argv)
            argv[0] = shutil.which(argv[0], path=env.get("PATH")) or argv[0]
            try:
                tree = stack.enter_context(spawn(argv, self.program.folder, env, log))
            except (FileNotFoundError, PermissionError) as error:
                raise LaunchFailed(f"cannot start {argv[0]}: {error.strerror}") from None
            except OSError as error:
                if error.filename != argv[0] and getattr(error, "winerror", 0) not in _BAD_EXE:
                    raise
                raise LaunchFailed(f"{argv[0]} is not a program for this machine") from None
            yield Server(tree, port)


def with_search_paths(env: Mapping[str, str], program: Program) -> dict[str, str]:
    def extended(name: str, folders: tuple[Path, ...]) -> str:
        return os.pathsep.join(filter(None, [*map(str, folders), env.get(name)]))

    if program.is_uncompiled:  # Otherwise every launch would compile its modules again.
        env = {name: value for name, value in env.items() if name != "PYTHONDONTWRITEBYTECODE"}
    paths = program.search_paths.items()
    return {
        **program.env,
        **env,
        **{name: extended(name, folders) for name, folders in paths if folders},
    }


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
