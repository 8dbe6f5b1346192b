"""What the user's own installation keeps in its service, its desktop app or their home."""

import os
import plistlib
import shlex
import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from xml.parsers.expat import ExpatError

UNITS = (Path("/usr/lib/systemd/system"), Path("/etc/systemd/system"))


def environment() -> dict[str, str]:
    """This shell's variables win over a service's. The app's choices win, as they do in it."""
    return _systemd() | _launchd() | dict(os.environ) | _app()


def hugging_face_home() -> Path:
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("HF_HOME") or caches / "huggingface").expanduser()


def hugging_face_token() -> str | None:
    """Logging in saves it in that home, which we replace for the server."""
    file = Path(os.environ.get("HF_TOKEN_PATH") or hugging_face_home() / "token")
    with suppress(OSError, ValueError):
        return file.read_text("utf-8").strip()
    return None


def _systemd() -> dict[str, str]:
    """An `EnvironmentFile` overrides the `Environment` lines, wherever it stands."""
    units = [folder / "ollama.service" for folder in UNITS]
    units += sorted(file for folder in UNITS for file in folder.glob("ollama.service.d/*.conf"))
    words, unset, files = [], [], []
    for key, value in (assignment for unit in units for assignment in _assignments(unit)):
        if key == "Environment":
            words += _unquoted(value)
        elif key == "UnsetEnvironment":
            unset += _unquoted(value)
        elif key == "EnvironmentFile":
            files.append(Path(value.removeprefix("-")))
    variables = {name: value for name, _, value in (word.partition("=") for word in words)}
    for file in files:
        variables |= {name: " ".join(_unquoted(value)) for name, value in _assignments(file)}
    return {name: value for name, value in variables.items() if name not in unset}


def _assignments(file: Path) -> Iterator[tuple[str, str]]:
    with suppress(OSError, ValueError):
        for line in file.read_text("utf-8").splitlines():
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
