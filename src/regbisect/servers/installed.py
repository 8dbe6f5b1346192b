"""What the user's own installation has: in its process, its service, its app or their home."""

import os
import plistlib
import shlex
import sqlite3
import subprocess
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from pathlib import Path
from xml.parsers.expat import ExpatError

import psutil

from regbisect.errors import InputError

_OUR_MARK = "REGBISECT_OWNER"  # Every process that regbisect launches has this variable.
_PROPERTIES = "ActiveState,Environment,EnvironmentFiles,UnsetEnvironment"


def environment() -> dict[str, str]:
    """Returns the variables of the user's Ollama. One that runs never sees this shell's."""
    if running := _running():
        return running
    unit = _unit()
    if unit["ActiveState"] == ["active"]:
        return _systemd(unit)
    return dict(os.environ) | _systemd(unit) | _launchd() | _app()


def hugging_face_home() -> Path:
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("HF_HOME") or caches / "huggingface").expanduser()


def hugging_face_token() -> str | None:
    """Logging in saves it in that home, which we replace for the server."""
    file = Path(os.environ.get("HF_TOKEN_PATH") or hugging_face_home() / "token")
    with suppress(OSError, ValueError):
        return file.read_text("utf-8").strip()
    return None


def _running() -> dict[str, str]:
    """Of several servers, the one that OLLAMA_HOST names counts, or else the oldest."""
    servers = []
    for process in processes():
        with suppress(psutil.Error, OSError):
            if _serves_ollama(process) and not _is_in_a_container(process):
                servers.append((process.create_time(), process.environ()))
    servers.sort(key=lambda server: server[0])
    theirs = [variables for _, variables in servers if _OUR_MARK not in variables]
    named = [one for one in theirs if one.get("OLLAMA_HOST") == os.environ.get("OLLAMA_HOST")]
    return next(iter(named or theirs), {})


def processes() -> list[psutil.Process]:
    """REGBISECT_PROCESSES_UNDER keeps the search to what one process started."""
    ancestor = os.environ.get("REGBISECT_PROCESSES_UNDER")
    if not ancestor:
        return list(psutil.process_iter())
    try:
        return psutil.Process(int(ancestor)).children(recursive=True)
    except (ValueError, psutil.Error):
        cause = f"REGBISECT_PROCESSES_UNDER is {ancestor}, which is no running process's id."
        raise InputError(cause, "Correct it, or unset it.") from None


def _serves_ollama(process: psutil.Process) -> bool:
    """A wrapper script has its interpreter first. `start` is Ollama's other name for `serve`."""
    *program, verb = process.cmdline() or [""]
    is_ollama = 0 < len(program) <= 2 and Path(program[-1]).stem.lower() == "ollama"
    is_launcher = len(program) == 2 and Path(program[0]).name in ("sudo", "doas")
    return is_ollama and not is_launcher and verb in ("serve", "start")


def _is_in_a_container(process: psutil.Process) -> bool:
    """A container may be one of ours, and its paths mean nothing on this machine."""
    own = Path("/proc/self/ns/pid")
    return own.exists() and own.readlink() != Path(f"/proc/{process.pid}/ns/pid").readlink()


def _unit() -> defaultdict[str, list[str]]:
    """Returns the service's properties, after systemd has merged its drop-ins."""
    properties = defaultdict(list)
    command = ["systemctl", "show", "ollama.service", f"--property={_PROPERTIES}"]
    with suppress(OSError, subprocess.TimeoutExpired):
        shown = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=10, check=False
        )
        for name, value in _assignments(shown.stdout.decode(errors="replace")):
            properties[name].append(value)
    return properties


def _systemd(unit: Mapping[str, list[str]]) -> dict[str, str]:
    """An `EnvironmentFile` overrides the `Environment` lines, wherever it stands."""
    words = _unquoted(" ".join(unit["Environment"]))
    variables = {name: value for name, _, value in (word.partition("=") for word in words)}
    for listed in unit["EnvironmentFiles"]:
        file = Path(listed.partition(" (ignore_errors=")[0])
        with suppress(OSError, ValueError):
            text = file.read_text("utf-8").replace("\\\n", "")
            variables |= {name: " ".join(_unquoted(value)) for name, value in _assignments(text)}
    unset = set(_unquoted(" ".join(unit["UnsetEnvironment"])))
    return {
        name: value for name, value in variables.items() if not {name, f"{name}={value}"} & unset
    }


def _assignments(text: str) -> Iterator[tuple[str, str]]:
    for line in text.splitlines():
        key, equals, value = line.partition("=")
        if equals and key.strip().isidentifier():
            yield key.strip(), value.strip()


def _unquoted(text: str) -> list[str]:
    with suppress(ValueError):
        return shlex.split(text)
    return []


def _launchd() -> dict[str, str]:
    """`brew services` writes such a file, and removes it when the service is stopped."""
    for folder in (Path.home() / "Library/LaunchAgents", Path("/Library/LaunchDaemons")):
        for file in sorted(folder.glob("*brew*.ollama.plist")):
            with suppress(OSError, ValueError, LookupError, ExpatError):
                return dict(plistlib.loads(file.read_bytes())["EnvironmentVariables"])
    return {}


def _app() -> dict[str, str]:
    windows = Path(os.environ.get("LOCALAPPDATA", Path.home()))
    for folder in (windows, Path.home() / "Library/Application Support"):
        address = f"{(folder / 'Ollama/db.sqlite').absolute().as_uri()}?mode=ro"
        with suppress(sqlite3.Error), closing(sqlite3.connect(address, uri=True)) as database:
            for store, context in database.execute("SELECT models, context_length FROM settings"):
                chosen = {"OLLAMA_MODELS": store, "OLLAMA_CONTEXT_LENGTH": context}
                return {name: str(value) for name, value in chosen.items() if value}
    return {}
