"""Finds the user's servers among this machine's processes and services."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import psutil

from regbisect.errors import InputError
from regbisect.servers.own.server import OwnServer, configured, split, url_of
from regbisect.servers.own.service import Service

if TYPE_CHECKING:
    from regbisect.servers.profile import Profile

ANCESTOR = "REGBISECT_PROCESSES_UNDER"
_OUR_MARK = "REGBISECT_OWNER"  # Every process that regbisect launches has this variable.
_OUTPUTS = (1, 2)  # descriptors
T = TypeVar("T")


def visible() -> list[psutil.Process]:
    """REGBISECT_PROCESSES_UNDER keeps the search to what one process started."""
    ancestor = os.environ.get(ANCESTOR)
    if not ancestor:
        return list(psutil.process_iter())
    try:
        return psutil.Process(int(ancestor)).children(recursive=True)
    except (ValueError, psutil.Error):
        cause = f"{ANCESTOR} is {ancestor}, which is no running process's id."
        raise InputError(cause, "Correct it, or unset it.") from None


def servers(profile: "Profile") -> list[OwnServer]:
    """Lists the oldest first. The system may hide a service's process, so systemd is asked too."""
    found = []
    for process in visible():
        with suppress(psutil.Error, OSError):
            if server := _described(process, profile):
                found.append(server)
    found.sort(key=lambda server: server.started)
    service = Service.named(profile.binary) if profile.running.command and profile.binary else None
    if service and service.is_active and not any(server.unit for server in found):
        found.append(_of_a_service(service, profile))
    return found


def children(server: OwnServer) -> Iterator[list[str]]:
    """Yields the command line of each process that it has started."""
    with suppress(psutil.Error):
        for child in psutil.Process(server.pid).children() if server.pid else ():
            yield _if_allowed(child.cmdline) or []


def _described(process: psutil.Process, profile: "Profile") -> OwnServer | None:
    argv = process.cmdline()
    parts = split(argv, profile)
    if not parts or _is_in_a_container(process) or _has_a_server_above(process, profile):
        return None
    variables = _if_allowed(process.environ)
    if _OUR_MARK in (variables or {}):
        return None
    service = _service_of(process, profile)
    if variables is None and service:
        variables = service.variables
    folder = _if_allowed(process.cwd)
    server = OwnServer(
        pid=process.pid,
        started=process.create_time(),
        arguments=parts[1],
        variables=variables,
        folder=Path(folder) if folder else None,
        unit=service.unit if service else None,
    )
    server = replace(server, binary=_binary(process, server, parts[0], profile))
    return replace(server, url=_url(process, server, profile), log=_log(process, server, profile))


def _of_a_service(service: Service, profile: "Profile") -> OwnServer:
    parts = split(service.argv, profile)
    server = OwnServer(variables=service.variables, unit=service.unit)
    if not parts:
        return server
    server = replace(server, binary=Path(service.argv[parts[0]]), arguments=parts[1])
    return replace(server, url=url_of(*configured(server, profile)))


def _service_of(process: psutil.Process, profile: "Profile") -> Service | None:
    """A program that someone starts in a service's shell is in its group too, but not its main."""
    groups = _if_allowed(Path(f"/proc/{process.pid}/cgroup").read_text) or ""
    named = re.search(r"/system\.slice/(?:[^/\n]+\.slice/)*([\w@.-]+)\.service", groups)
    service = Service.named(named[1] if named else str(profile.binary))
    return service if service.pid in (process.pid, process.ppid()) else None


def _binary(
    process: psutil.Process, server: OwnServer, place: int, profile: "Profile"
) -> Path | None:
    """A Python module has its command beside its interpreter."""
    argv = process.cmdline()
    if not place:
        found = _if_allowed(process.exe)
        return Path(found) if found else None
    script, interpreter = server.outside(argv[place]), server.outside(argv[0])
    command = interpreter and interpreter.with_name(str(profile.binary))
    return next((path for path in (script, command) if path and os.path.isfile(path)), None)  # noqa: PTH113


def _url(process: psutil.Process, server: OwnServer, profile: "Profile") -> str | None:
    """Another user's sockets are hidden, so then its settings must say where it listens."""
    host, port = configured(server, profile)
    sockets = _if_allowed(lambda: process.net_connections("tcp"))
    if sockets is None:
        is_known = server.variables is not None or server.setting(profile.running.port)
        return url_of(host, port) if is_known else None
    listening = [socket.laddr for socket in sockets if socket.status == psutil.CONN_LISTEN]
    listening.sort(key=lambda address: (address.port != port, address.port))
    return url_of(listening[0].ip, listening[0].port) if listening else None


def _log(process: psutil.Process, server: OwnServer, profile: "Profile") -> Path | None:
    if named := server.setting(profile.running.log):
        return server.outside(named)
    files = [file for file in _if_allowed(process.open_files) or () if file.fd in _OUTPUTS]
    return Path(max(files, key=lambda file: file.fd).path) if files else None


def _has_a_server_above(process: psutil.Process, profile: "Profile") -> bool:
    """Ollama and llama.cpp's router start servers of their own, and vLLM forks."""
    parent = process.parent()
    argv = _if_allowed(parent.cmdline) if parent else None
    if not argv:
        return False
    return Path(argv[0]).stem.lower() == "ollama" or split(argv, profile) is not None


def _is_in_a_container(process: psutil.Process) -> bool:
    """A container's paths and ports mean nothing here. Any user may read a process's status."""

    def depth(pid: object) -> int:
        status = _if_allowed(Path(f"/proc/{pid}/status").read_text) or ""
        return len("".join(re.findall(r"(?m)^NSpid:(.*)", status)).split())

    return depth(process.pid) > depth("self")


def _if_allowed(read: Callable[[], T]) -> T | None:
    with suppress(psutil.Error, OSError):
        return read()
    return None
