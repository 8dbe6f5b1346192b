"""What the user's own installation has where no server runs: in its service, its app or at home."""

import os
import plistlib
import sqlite3
from contextlib import closing, suppress
from pathlib import Path
from xml.parsers.expat import ExpatError

from regbisect.servers.own.service import Service


def ollama_environment() -> dict[str, str]:
    """Returns the variables that the user's Ollama would get if it started now."""
    return dict(os.environ) | Service.named("ollama").variables | _launchd() | app_settings()


def hugging_face_home() -> Path:
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("HF_HOME") or caches / "huggingface").expanduser()


def hugging_face_token() -> str | None:
    """Logging in saves it in that home, which we replace for the server."""
    file = Path(os.environ.get("HF_TOKEN_PATH") or hugging_face_home() / "token")
    with suppress(OSError, ValueError):
        return file.read_text("utf-8").strip()
    return None


def app_settings() -> dict[str, str]:
    """The desktop app gives its server these variables, whatever the user has exported."""
    windows = Path(os.environ.get("LOCALAPPDATA", Path.home()))
    for folder in (windows, Path.home() / "Library/Application Support"):
        address = f"{(folder / 'Ollama/db.sqlite').absolute().as_uri()}?mode=ro"
        with suppress(sqlite3.Error), closing(sqlite3.connect(address, uri=True)) as database:
            for store, context in database.execute("SELECT models, context_length FROM settings"):
                chosen = {"OLLAMA_MODELS": store, "OLLAMA_CONTEXT_LENGTH": context}
                return {name: str(value) for name, value in chosen.items() if value}
    return {}


def _launchd() -> dict[str, str]:
    """`brew services` writes such a file, and removes it when the service is stopped."""
    for folder in (Path.home() / "Library/LaunchAgents", Path("/Library/LaunchDaemons")):
        for file in sorted(folder.glob("*brew*.ollama.plist")):
            with suppress(OSError, ValueError, LookupError, ExpatError):
                return dict(plistlib.loads(file.read_bytes())["EnvironmentVariables"])
    return {}
