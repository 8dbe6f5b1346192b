"""Evicts a model from the page cache, so that the next launch loads it from disk."""

import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

_PLACES = 32  # A file is checked at so many places.
_LEAST_GAP = 1 << 20


def evict(paths: Iterable[Path]) -> float:
    """Returns the share of the bytes that may still be cached."""
    files = [each for path in paths for each in (path, *path.rglob("*")) if each.is_file()]
    sizes = {file: file.stat().st_size for file in files}
    cached = sum(size * _evict_file(file, size) for file, size in sizes.items() if size)
    return cached / total if (total := sum(sizes.values())) else 1.0


def _evict_file(file: Path, size: int) -> float:
    """Returns the share of some places in the file that can still be read without waiting.

    `mincore` is no use here, since it calls all of another user's file cached.
    """
    if sys.platform == "linux":
        import resource

        with file.open("rb") as opened:
            descriptor = opened.fileno()
            with suppress(OSError):  # A read-only file system such as SquashFS cannot sync.
                os.fdatasync(descriptor)  # Pages that are not yet written would stay.
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_RANDOM)  # Nothing is read ahead.
            offsets = range(0, size, max(_LEAST_GAP, size // _PLACES))
            cached = 0
            for offset in offsets:
                blocks = resource.getrusage(resource.RUSAGE_THREAD).ru_inblock
                try:
                    os.preadv(descriptor, [bytearray(1)], offset, os.RWF_NOWAIT)
                except BlockingIOError:
                    continue
                except OSError:
                    return 1.0  # A file system in memory refuses such a read.
                # A fast disk can answer before the read would have to wait.
                if resource.getrusage(resource.RUSAGE_THREAD).ru_inblock == blocks:
                    cached += 1
            return cached / len(offsets)
    return 1.0
