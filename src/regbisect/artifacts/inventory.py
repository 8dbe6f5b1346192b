"""What an entry of the cache holds, so that damage to it shows."""

import json
import os
import zlib
from contextlib import suppress
from pathlib import Path

from regbisect.files import write_atomically

_BLOCK = 1 << 20
_HEAD = 512


def path_of(folder: Path) -> Path:
    return Path(f"{folder}.json")


def write(folder: Path, label: str) -> None:
    sizes = file_sizes(folder)
    checksums = {name: _checksum(folder / name) for name in sizes if _is_regular(folder / name)}
    contents = {"label": label, "files": sizes, "checksums": checksums}
    write_atomically(path_of(folder), json.dumps(contents))


def is_complete(folder: Path) -> bool:
    """Every file is there, and has its size."""
    try:
        files = json.loads(path_of(folder).read_bytes())["files"]
        sizes_match = all((folder / name).lstat().st_size == size for name, size in files.items())
        return folder.is_dir() and sizes_match
    except (OSError, ValueError, KeyError, TypeError):
        return False


def is_intact(folder: Path) -> bool:
    """Reading gigabytes in every job would be slow, so only suspect files are read whole."""
    if not is_complete(folder):
        return False
    contents = json.loads(path_of(folder).read_bytes())
    last_used, checksums = path_of(folder).stat().st_mtime_ns, contents.get("checksums", {})
    for name in contents["files"]:
        file = folder / name
        is_suspect = _is_regular(file) and _is_suspect(file, last_used)
        if is_suspect and _checksum(file) != checksums.get(name):
            return False
    return True


def file_sizes(folder: Path) -> dict[str, int]:
    sizes = {}
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name != "__pycache__"]
        for path in (Path(parent, name) for name in names):
            with suppress(FileNotFoundError):
                sizes[path.relative_to(folder).as_posix()] = path.lstat().st_size
    return sizes


def _is_regular(file: Path) -> bool:
    return not file.is_symlink() and file.is_file() and os.access(file, os.R_OK)


def _is_suspect(file: Path, last_used: int) -> bool:
    """A power cut leaves zeros, and no later time."""
    if file.stat().st_mtime_ns > last_used:
        return True
    with file.open("rb") as opened:
        head = opened.read(_HEAD)
    return bool(head) and not any(head)


def _checksum(file: Path) -> int:
    checksum = 0
    with file.open("rb") as opened:
        while block := opened.read(_BLOCK):
            checksum = zlib.crc32(block, checksum)
    return checksum
