"""Evicts a model's files from the page cache, and checks that they went."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path

_PLACES, _LEAST_GAP = 32, 1 << 20


def evict(paths: Iterable[Path]) -> float:
    """The share of the bytes that may still be cached."""
    files = [each for path in paths for each in (path, *path.rglob("*")) if each.is_file()]
    sizes = {file: file.stat().st_size for file in files}
    cached = sum(size * _evict(file, size) for file, size in sizes.items() if size)
    return cached / total if (total := sum(sizes.values())) else 1.0


def _evict(file: Path, size: int) -> float:
    """It tries reads that must not wait. `mincore` calls all of another user's file cached."""
    if sys.platform == "linux":
        with file.open("rb") as opened:
            descriptor = opened.fileno()
            os.fdatasync(descriptor)  # Pages that are not yet written would stay.
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_RANDOM)  # It must not read ahead.
            offsets = range(0, size, max(_LEAST_GAP, size // _PLACES))
            cached = 0
            for offset in offsets:
                try:
                    cached += os.preadv(descriptor, [bytearray(1)], offset, os.RWF_NOWAIT)
                except BlockingIOError:
                    continue
                except OSError:
                    return 1.0  # A file system in memory refuses such a read.
            return cached / len(offsets)
    return 1.0
