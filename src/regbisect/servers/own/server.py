"""The server that the user is running, and what its command line and variables say of it."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from regbisect.domain import settings
from regbisect.domain.result import Container
from regbisect.domain.secrets import is_secret_name

if TYPE_CHECKING:
    from regbisect.servers.profile import Profile

_INTERPRETER = re.compile(r"python[\d.]*|(ba|da|z)?sh")
_EVERYWHERE = ("", "0.0.0.0", "::", "localhost")
_LOOPBACK = "127.0.0.1"
_PORTS = {"http": 80, "https": 443}


@dataclass(frozen=True)
class OwnServer:
    """A server that is known only by its address has nothing but `url`."""

    url: str | None = None
    pid: int | None = None
    started: float = 0
    binary: Path | None = None
    arguments: tuple[str, ...] = ()  # the words after the program and its verb
    variables: Mapping[str, str] | None = None  # None where we may not read them
    folder: Path | None = None  # its working directory
    log: Path | None = None
    unit: str | None = None
    container: Container | None = None
    image: str | None = None  # the id of its container's image
    mounts: Mapping[str, Path] = field(default_factory=dict)  # path inside → path here

    @property
    def is_remote(self) -> bool:
        return not (self.pid or self.unit or self.container)

    def setting(self, names: Iterable[str]) -> str | None:
        """The value of the first of these flags or variables that it has."""
        flags = settings.by_flag(self.arguments)
        for name in names:
            if given := flags.get(name):
                return given[-1].removeprefix(f"{name}=")
            if value := (self.variables or {}).get(name):
                return value
        return None

    def flags(self, profile: "Profile") -> tuple[str, ...]:
        """Returns the flags that a copy of this server should have too."""
        kept: list[str] = []
        for flag, words in settings.by_flag(self.arguments).items():
            if flag and not is_secret_name(flag) and flag not in profile.running.of_its_place:
                kept += map(self._with_whole_path, words)
        return tuple(kept)

    def outside(self, path: str) -> Path | None:
        """Returns where a path of the server's lies on this machine, if it does."""
        if not self.container:
            return None if self.is_remote else (self.folder or Path()) / path
        inside = PurePosixPath(self.folder or "/") / path
        for mounted in (inside, *inside.parents):
            if source := self.mounts.get(str(mounted)):
                return source / inside.relative_to(mounted)
        return None

    def _with_whole_path(self, word: str) -> str:
        flag, equals, value = word.partition("=") if word.startswith("-") else ("", "", word)
        if not re.fullmatch(r"[^{\n]{0,250}[./\\][^{\n]{0,250}", value):
            return word
        path = self.outside(value)
        return f"{flag}{equals}{path}" if path and os.path.lexists(path) else word


def split(argv: Sequence[str], profile: "Profile") -> tuple[int, tuple[str, ...]] | None:
    """Returns the program's place and its arguments, if the command starts such a server."""
    names = [Path(word).name.lower().removesuffix(".exe") for word in argv[:6]]
    first = 0
    if names and _INTERPRETER.fullmatch(names[0]):
        first = next((at for at in range(1, len(names)) if not argv[at].startswith("-")), 0)
    pattern = profile.running.command or re.escape(profile.binary or "")
    for end in (first + 1, first + 2):
        if pattern and re.fullmatch(pattern, " ".join(names[first:end])):
            return first, tuple(argv[end:])
    return None


def configured(server: OwnServer, profile: "Profile") -> tuple[str, int]:
    """Returns the host and the port on which its settings make it listen."""
    host, port = server.setting(profile.running.host), server.setting(profile.running.port)
    usual = int(port) if port and port.isdigit() else profile.usual_port
    try:
        address = urlsplit(url_of(host or "", usual))
        return address.hostname or _LOOPBACK, address.port or usual
    except ValueError:
        return _LOOPBACK, usual


def url_of(typed: str, port: int) -> str:
    """Completes an address as Ollama's client does. Clients' `/v1` is no part of it."""
    typed = typed.strip().strip("\"'")
    if typed.count(":") > 1 and not re.search(r"[\[/]", typed):
        typed = f"[{typed}]"
    address = urlsplit(typed if "://" in typed else f"http://{typed}")
    if "://" in typed:
        port = _PORTS.get(address.scheme, port)
    host = address.hostname or ""
    host = _LOOPBACK if host in _EVERYWHERE else f"[{host}]" if ":" in host else host
    path = address.path.rstrip("/").removesuffix("/v1")
    return f"{address.scheme}://{host}:{address.port or port}{path}"
