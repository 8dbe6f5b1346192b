"""The user's own server: its version, how it was installed, and what it replaced."""

import glob
import os
import re
import shutil
import socketserver
import subprocess
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import date
from pathlib import Path

from regbisect.artifacts.sources import versions
from regbisect.domain.result import Installation
from regbisect.errors import InputError
from regbisect.servers import installs, user_logs
from regbisect.servers.profile import Install, Profile

_LOG_HEAD = 2_000_000  # So many bytes of each log are searched.
_LOG_LINES = "100000"
_SAID: dict[tuple[str, int], str] = {}  # A Python server takes many seconds to tell its version.


def of(profile: Profile) -> Installation:
    found = profile.binary and shutil.which(profile.binary)
    if not found:
        return Installation()
    binary, own = Path(found).resolve(), version(profile)
    way = _way(profile, binary)
    earlier = [name for name in _history(profile, binary, way) if name != own]
    if not (own and earlier and versions.order(earlier[-1]) < versions.order(own)):
        return Installation(way, own)
    return Installation(way, own, earlier[-1], str(date.fromtimestamp(binary.stat().st_ctime)))


def logged(profile: Profile) -> Iterator[str]:
    """Yields the installed server's own logs, as far as this user may read them."""
    way = profile.installs.get(_way(profile, binary(profile).resolve()) or "")
    if not way:
        return
    for file in _log_files(way):
        with suppress(InputError):
            yield from user_logs.blocks_of(file)
    if way.journal:
        command = ["journalctl", "--unit", way.journal, "--output", "cat", "--lines", _LOG_LINES]
        yield _output(command, {}, seconds=10)


def binary(profile: Profile) -> Path:
    found = profile.binary and shutil.which(profile.binary)
    if not found:
        raise InputError(
            f"No {profile.binary or 'server'} is on your PATH.",
            "Give --versions the path of your binary, or the number of a release.",
        )
    return Path(found).absolute()


def version(profile: Profile) -> str | None:
    if not (binary := profile.binary and shutil.which(profile.binary)):
        return None
    key = binary, Path(binary).stat().st_ctime_ns
    if key not in _SAID:
        # The binary would otherwise ask the user's running server, and print that one's version.
        names = [name for name, value in profile.env.items() if value == "{host}:{port}"]
        with _dead_end() as address:
            env = dict.fromkeys(names, address)
            _SAID[key] = _output([binary, *profile.version], env, seconds=120)
    return _version_in(_SAID[key])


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
    if profile.conda and _conda_records(binary, f"{profile.conda}-[0-9]*.json"):
        return next(filter(shutil.which, installs.CONDAS), installs.CONDAS[0])
    for name, way in installs.ways(profile).items():
        if way.where and re.search(way.where, binary.as_posix()):
            return name
    return None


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
    way = profile.installs.get(name or "")
    if not (way and profile.logs_version):
        return []
    texts = [*map(_head, _log_files(way))]
    if way.journal:
        command = ["journalctl", "--unit", way.journal, "--output", "cat", "--grep"]
        texts.append(_output([*command, profile.logs_version], {}, seconds=5))
    return re.findall(profile.logs_version, "\n".join(texts))


def _log_files(way: Install) -> list[Path]:
    """The oldest comes first."""
    patterns = [os.path.expanduser(os.path.expandvars(pattern)) for pattern in way.logs]  # noqa: PTH111
    files = [Path(file) for pattern in patterns for file in glob.glob(pattern)]  # noqa: PTH207
    return sorted(files, key=lambda file: file.stat().st_mtime)


def _head(file: Path) -> str:
    with suppress(OSError), file.open(encoding="utf-8", errors="replace") as opened:
        return opened.read(_LOG_HEAD)
    return ""
