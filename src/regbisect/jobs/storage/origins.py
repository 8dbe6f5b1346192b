"""Which stored jobs this user made. Only their commands run without the checks of `verify`.

The record lies in the user's cache, where no download or checkout can put one. It holds a digest
of the job's options too, so a stranger's file that replaces the user's own does not count.
"""

from hashlib import sha256
from pathlib import Path

from regbisect.artifacts.cache import Cache


def record(file: Path, options: bytes) -> None:
    _mark(file, options).touch()


def is_own(file: Path, options: bytes) -> bool:
    return _mark(file, options).exists()


def _mark(file: Path, options: bytes) -> Path:
    return Cache().memo("made here", file.resolve(), sha256(options).hexdigest())
