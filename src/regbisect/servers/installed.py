"""The settings that an installed Ollama keeps in its service or its desktop app."""

import os
import shlex
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

UNITS = (Path("/usr/lib/systemd/system"), Path("/etc/systemd/system"))


def environment() -> dict[str, str]:
    """Ours wins: it is what the user set for this job."""
    return _service() | _app() | dict(os.environ)


def _service() -> dict[str, str]:
    files = [folder / "ollama.service" for folder in UNITS]
    files += sorted(file for folder in UNITS for file in folder.glob("ollama.service.d/*.conf"))
    words = []
    for file in files:
        with suppress(OSError, ValueError):
            for key, _, value in (
                line.partition("=") for line in file.read_text("utf-8").splitlines()
            ):
                words += shlex.split(value) if key.strip() == "Environment" else []
    return {name: value for name, _, value in (word.partition("=") for word in words)}


def _app() -> dict[str, str]:
    windows = Path(os.environ.get("LOCALAPPDATA", Path.home()))
    for folder in (windows, Path.home() / "Library/Application Support"):
        address = f"{(folder / 'Ollama/db.sqlite').absolute().as_uri()}?mode=ro"
        with suppress(sqlite3.Error), closing(sqlite3.connect(address, uri=True)) as database:
            for store, context in database.execute("SELECT models, context_length FROM settings"):
                chosen = {"OLLAMA_MODELS": store, "OLLAMA_CONTEXT_LENGTH": context}
                return {name: str(value) for name, value in chosen.items() if value}
    return {}
