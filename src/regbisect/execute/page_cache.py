"""Evicts a model's files from the page cache, and checks that they went."""

import ctypes
import mmap
import os
import sys
from collections.abc import Iterable
from pathlib import Path


def evict(paths: Iterable[Path]) -> float:
    """The share of the bytes that may still be cached."""
    files = [each for path in paths for each in (path, *path.rglob("*")) if each.is_file()]
    sizes = {file: file.stat().st_size for file in files}
    cached = sum(size * _evict(file, size) for file, size in sizes.items() if size)
    return cached / total if (total := sum(sizes.values())) else 1.0


def _evict(file: Path, size: int) -> float:
    if sys.platform == "linux":
        with file.open("rb") as opened:
            os.fdatasync(opened)  # pages that are not yet written would stay
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            with mmap.mmap(opened.fileno(), size, access=mmap.ACCESS_COPY) as view:
                pages = ctypes.create_string_buffer(-(-size // mmap.PAGESIZE))
                start = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(view)))
                if ctypes.CDLL(None).mincore(start, ctypes.c_size_t(size), pages) == 0:
                    return 1 - pages.raw.count(0) / len(pages)
    return 1.0
