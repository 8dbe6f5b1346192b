"""The settings that the user's Ollama keeps in its service or its app, even while it is stopped."""

import os
import plistlib
import sqlite3
from contextlib import closing, suppress
from pathlib import Path
from xml.parsers.expat import ExpatError

from regbisect.servers.own.service import Service


def environment() -> dict[str, str]:
    """Returns the variables that the user's Ollama would get if it started now."""
    return dict(os.environ) | Service.named("ollama").variables | _launchd() | of_the_app()


def of_the_app() -> dict[str, str]:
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
