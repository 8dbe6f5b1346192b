"""Remembers which of the user's models a job has unloaded, in case it is killed."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from regbisect.artifacts.cache import Cache
from regbisect.files import write_atomically


def note(models: Sequence[str]) -> None:
    file = _folder() / str(os.getpid())
    if models:
        file.parent.mkdir(exist_ok=True)
        write_atomically(file, json.dumps(models))
    else:
        file.unlink(missing_ok=True)


def left_behind() -> list[str]:
    """Returns those of jobs that are gone, and forgets them."""
    models: list[str] = []
    for file in _folder().glob("[0-9]*"):
        with suppress(OSError, ValueError):
            if not psutil.pid_exists(int(file.name)):
                models += json.loads(file.read_bytes())
                file.unlink()
    return models


def _folder() -> Path:
    return Cache().root / "unloaded"
