"""Remembers which of the user's models a job has unloaded, in case it is killed."""

import json
import os
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from regbisect.files import write_atomically

_PREFIX = "regbisect-unloaded-"


def note(models: Sequence[str]) -> None:
    file = Path(tempfile.gettempdir(), f"{_PREFIX}{os.getpid()}")
    if models:
        write_atomically(file, json.dumps(models), 0o600)
    else:
        file.unlink(missing_ok=True)


def left_behind() -> list[str]:
    """Returns the models that dead jobs left unloaded, and forgets them."""
    models: list[str] = []
    for file in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        import psutil  # Every command comes here, and the import is slow.

        with suppress(OSError, ValueError):
            if not psutil.pid_exists(int(file.name.removeprefix(_PREFIX))):
                noted = json.loads(file.read_bytes())
                file.unlink()
                models += noted
    return models
