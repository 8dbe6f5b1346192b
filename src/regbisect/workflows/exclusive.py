"""Keeps other work off the machine while we measure, or at least notices it."""

import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

_HOLDS_A_MODEL = re.compile(r"ollama(\.exe)? runner|ollama_llama_server|llama-server|vllm serve")


@contextmanager
def machine_to_ourselves(waiting: Callable[[], None]) -> Iterator[None]:
    """Jobs take turns, one launch or build at a time, whichever cache they use."""
    lock = FileLock(Path(tempfile.gettempdir(), "regbisect.lock"), mode=0o666)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        waiting()
        lock.acquire()
    except PermissionError:
        waiting()  # another user's file, which the system may forbid us to open
    try:
        yield
    finally:
        lock.release()


def other_server() -> str | None:
    """A process of the user's that has a model loaded. We only look; we never call it."""
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            words = [Path(word).name for word in process.cmdline()[:3]]
            if any(_HOLDS_A_MODEL.match(" ".join(words[at:])) for at in (0, 1)):
                return f"{process.name()} (process {process.pid})"
    return None
