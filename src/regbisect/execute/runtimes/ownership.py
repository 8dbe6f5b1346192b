"""Our side of the watchdog: what it should clear up if we cannot."""

import json
import os
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Literal

from regbisect.execute.runtimes import watchdog
from regbisect.files import remove_tree

Kind = Literal["starting", "group", "folder", "engine", "volume"]
OWNER = uuid.uuid4().hex

if sys.platform == "win32":
    OWN_GROUP = subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW
else:
    OWN_GROUP = 0


@contextmanager
def held(kind: Kind, name: object) -> Iterator[None]:
    """The hold outlasts an interruption, which may have cut our own clearing short."""
    _tell("hold", kind, name)
    try:
        yield
    except Exception:
        _tell("release", kind, name)
        raise
    _tell("release", kind, name)


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    folder = Path(tempfile.mkdtemp(prefix="regbisect-", dir=parent))
    with held("folder", folder):
        try:
            yield folder
        finally:
            remove_tree(folder)


def _tell(verb: str, kind: str, name: object) -> None:
    if _watchdog().poll() is not None:
        _watchdog.cache_clear()
    pipe = _watchdog().stdin
    assert pipe is not None
    with suppress(OSError):  # A watchdog that has just died gives EPIPE, or EINVAL on Windows.
        pipe.write(json.dumps([verb, kind, str(name)]).encode() + b"\n")


@cache
def _watchdog() -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-P", watchdog.__file__, OWNER],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env={name: value for name, value in os.environ.items() if name != watchdog.MARK},
        start_new_session=True,
        creationflags=OWN_GROUP,
    )
