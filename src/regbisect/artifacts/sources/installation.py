"""The user's own server: its version, how it was installed, and what it replaced.

A running server is preferred to the one on the PATH.
"""

import glob
import io
import os
import re
import shutil
import socketserver
import subprocess
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import date
from pathlib import Path
from urllib.parse import urlsplit

from regbisect.artifacts.models import store
from regbisect.artifacts.sources import versions
from regbisect.domain.result import Installation
from regbisect.domain.target import Artifact, Gpu, Image, Program
from regbisect.errors import InputError, MachineError
from regbisect.servers import environment, installs, own, user_logs
from regbisect.servers.own import containers, ollama_settings
from regbisect.servers.own.api import State
from regbisect.servers.own.server import OwnServer, configured
from regbisect.servers.own.service import Service
from regbisect.servers.profile import Install, Profile

_LOG_HEAD = 2_000_000  # Only this many bytes of each log are searched.
_LOG_LINES = "100000"
_LIBRARY_PATHS = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")
_SAID: dict[tuple[Path, int, str], str] = {}  # A Python server takes many seconds to start.


def of(profile: Profile) -> Installation:
    server, state = own.find(profile), _state(profile)
    found = Installation(
        version=version(profile),
        url=server.url if server else None,
        loaded=tuple(model.name for model in state.loaded) if state else (),
        container=server.container if server else None,
        needs=_needs(profile),
    )
    if found.container:
        return replace(found, way="docker")
    if server and not server.unit and profile.model_store == "ollama":
        found = replace(found, store=store.known_only_while_running())
    if not (path := binary(profile)):
        return found
    path, unit, of_the_shell = path.resolve(), _unit(profile), _on_the_path(profile)
    if not (of_the_shell and of_the_shell.resolve() == path):
        found = replace(found, prefix=str(path.parent.parent))
    way = _way(profile, path)
    by_app = tuple(ollama_settings.of_the_app()) if way and way.endswith("-app") else ()
    found = replace(found, way=way, unit=unit, set_by_app=by_app)
    earlier = [name for name in _history(profile, path, way) if name != found.version]
    if found.version and earlier and versions.order(earlier[-1]) < versions.order(found.version):
        updated = str(date.fromtimestamp(path.stat().st_ctime))
        return replace(found, previous=earlier[-1], updated=updated)
    return found


def logged(profile: Profile) -> Iterator[str]:
    """Yields the server's own logs, as far as this user may read them."""
    server = own.find(profile) or OwnServer()
    if server.container:
        with suppress(MachineError):
            yield from user_logs.blocks(io.BytesIO(containers.log(server.container)))
        return
    path = binary(profile)
    way = installs.ways(profile).get(_way(profile, path.resolve()) or "") if path else None
    files = [server.log] if server.log else _log_files(way)
    if files and not server.log and files[-1].stat().st_mtime < server.started:
        return  # An earlier server wrote these, such as the app's beside one in a terminal.
    for file in files:
        with suppress(InputError):
            yield from user_logs.blocks_of(file)
    if not files and (unit := _unit(profile)):
        said = _output(_journalctl(unit, "--lines", _LOG_LINES), {}, seconds=10)
        yield from user_logs.blocks(io.BytesIO(said.encode()))


def why_no_log(server: OwnServer) -> str:
    if server.unit:
        return "you may not read its journal, which the group `systemd-journal` may"
    return "its log was not found. Save it, and give that file to `regbisect diagnose`"


def program(profile: Profile, gpu: Gpu | None = None) -> Artifact:
    """The very binary or image that the user runs, with the libraries that theirs finds."""
    server = own.find(profile) or OwnServer()
    if server.image:
        return Image(server.image, gpu, server.binary.as_posix() if server.binary else None)
    if not (path := binary(profile) or _on_the_path(profile)):
        raise InputError(
            f"No {profile.binary or 'server'} runs on this machine, and none is on your PATH.",
            "Give --versions the path of your binary, or the number of a release.",
        )
    state = _state(profile)
    if state and state.version and path.stat().st_ctime > server.started:
        on_disk = _version_of(profile, path)
        if on_disk not in (None, state.version):
            raise InputError(
                f"Your running server is {state.version}, but {path} is {on_disk}.",
                f"Name {state.version} with --versions, or restart the server if you upgraded it.",
            )
    paths: dict[str, tuple[Path, ...]] = {"PATH": (path.parent,)}
    for name in _LIBRARY_PATHS:
        if folders := (server.variables or {}).get(name):
            paths[name] = tuple(map(Path, filter(None, folders.split(os.pathsep))))
    return Program(path.parent, path, paths)


def version(profile: Profile) -> str | None:
    server, state = own.find(profile), _state(profile)
    if state and state.version:
        return state.version
    if server and server.container:
        tagged = re.search(r":\D*(\d{4,}|\d+(?:\.\d+)+)[^/]*$", server.container.image)
        return tagged[1] if tagged else None
    path = binary(profile)
    return _version_of(profile, path) if path else None


def _version_of(profile: Profile, path: Path) -> str | None:
    """A conda package of llama.cpp knows its build, although the program in it does not."""
    return _conda_version(profile, path) or _version_in(_said(profile, path, profile.version))


def port(profile: Profile) -> int:
    """Returns the port that the user's clients call. The default has changed between releases."""
    server = own.find(profile)
    if server and server.url and not server.is_remote:
        return urlsplit(server.url).port or profile.usual_port
    stopped = OwnServer(variables=environment.of_own_server(profile))
    if stopped.setting([*profile.running.host, *profile.running.port]):
        return configured(stopped, profile)[1]
    pattern = profile.running.port_in_help
    if not (pattern and (path := binary(profile))):
        return profile.usual_port
    stated = re.search(pattern, _said(profile, path, profile.help[:1]))
    return int(stated[1]) if stated else profile.usual_port


def _state(profile: Profile) -> State | None:
    api = own.api_of(profile)
    return api.first_state if api else None


def binary(profile: Profile) -> Path | None:
    server = own.find(profile)
    if server and (server.container or server.is_remote):
        return None
    if server and server.binary and os.access(server.binary, os.X_OK):
        return server.binary
    return _on_the_path(profile)


def _on_the_path(profile: Profile) -> Path | None:
    found = profile.binary and shutil.which(profile.binary)
    return Path(found).absolute() if found else None


def _unit(profile: Profile) -> str | None:
    if server := own.find(profile):
        return server.unit
    return profile.binary if profile.binary and Service.named(profile.binary).argv else None


def _needs(profile: Profile) -> dict[str, str]:
    stores = store.user_stores() if profile.model_store == "ollama" else []
    models = (model for folder in stores for model in store.models_in(folder))
    return {model.name: model.requires for model in models if model.requires}


def _said(profile: Profile, binary: Path, arguments: Sequence[str]) -> str:
    key = binary, binary.stat().st_ctime_ns, " ".join(arguments)
    if key not in _SAID:
        # The binary would otherwise ask the user's running server, and print that one's version.
        names = [name for name, value in profile.env.items() if value == "{host}:{port}"]
        with _dead_end() as address:
            env = dict.fromkeys(names, address)
            _SAID[key] = _output([str(binary), *arguments], env, seconds=120)
    return _SAID[key]


@contextmanager
def _dead_end() -> Iterator[str]:
    """Yields an address of ours that hangs up. A port that is only bound can stall its callers."""
    with socketserver.TCPServer(("127.0.0.1", 0), socketserver.BaseRequestHandler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


def _output(command: Sequence[str], env: dict[str, str], seconds: float) -> str:
    with suppress(OSError, subprocess.TimeoutExpired):
        return subprocess.run(
            command,
            env=os.environ | env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=seconds,
            check=False,
        ).stdout.decode(errors="replace")
    return ""


def _version_in(said: str) -> str | None:
    """A build's number says most. Of several versions the last counts, but never a compiler's."""
    said = re.sub(r"(?m)^built with .*", "", said)
    builds = re.findall(r"\(build (\d{4,})\b", said)
    named = re.findall(
        r"(?im)(?:^|version(?: is|:)? )[vb]?(\d{4,}\b|\d+(?:\.\d+)+(?:-?rc\d+)?)", said
    )
    return str((builds or named)[-1]) if builds or named else None


def _way(profile: Profile, binary: Path) -> str | None:
    if _conda_version(profile, binary):
        return next(filter(shutil.which, installs.CONDAS), installs.CONDAS[0])
    is_by_hand = own.find(profile) is not None and not _unit(profile)
    for name, way in installs.ways(profile).items():
        if way.where and re.search(way.where, binary.as_posix()):
            return None if way.journal and is_by_hand else name
    return "systemd" if _unit(profile) else None


def _conda_version(profile: Profile, binary: Path) -> str | None:
    records = _conda_records(binary.resolve(), f"{profile.conda}-[0-9]*.json")
    return records[0].name.removeprefix(f"{profile.conda}-").partition("-")[0] if records else None


def _conda_records(binary: Path, pattern: str) -> list[Path]:
    return [file for folder in binary.parents[:3] for file in folder.glob(f"conda-meta/{pattern}")]


def _history(profile: Profile, binary: Path, name: str | None) -> list[str]:
    """The versions that were installed or run here, the latest last."""
    if name in installs.CONDAS:
        text = "".join(map(_head, _conda_records(binary, "history")))
        return re.findall(rf"(?m)^\+.*::{re.escape(str(profile.conda))}-(\d[\w.]*)-", text)
    if name == "homebrew":
        cellar = next(folder for folder in binary.parents if folder.parent.name == "Cellar")
        return versions.stable(keg.name.partition("_")[0] for keg in cellar.iterdir())
    if not profile.logs_version:
        return []
    texts = [_head(file) for file in _log_files(profile.installs.get(name or ""))]
    if unit := _unit(profile):
        texts.append(_output(_journalctl(unit, "--grep", profile.logs_version), {}, seconds=5))
    return re.findall(profile.logs_version, "\n".join(texts))


def _journalctl(unit: str, *options: str) -> list[str]:
    return ["journalctl", "--unit", unit, "--output", "cat", *options]


def _log_files(way: Install | None) -> list[Path]:
    """Returns the oldest log first."""
    if not way:
        return []
    patterns = [os.path.expanduser(os.path.expandvars(pattern)) for pattern in way.logs]  # noqa: PTH111
    files = [Path(file) for pattern in patterns for file in glob.glob(pattern)]  # noqa: PTH207
    return sorted(files, key=lambda file: file.stat().st_mtime)


def _head(file: Path) -> str:
    with suppress(OSError), file.open(encoding="utf-8", errors="replace") as opened:
        return opened.read(_LOG_HEAD)
    return ""
