"""Downloads, builds and models that outlive a job. Several jobs can share them at once."""

import hashlib
import json
import os
import re
import shutil
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import platformdirs
import psutil
from filelock import FileLock, Timeout

from regbisect.errors import InputError
from regbisect.files import remove_tree, write_atomically

_BLOCK = 1 << 20
_HEAD = 512
DEFAULT_LIMIT = "50GB"
_KINDS = ("builds", "conda", "downloads", "environments", "models", "releases", "work")
_POWERS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}


@dataclass(frozen=True)
class Entry:
    folder: Path
    label: str
    size: int
    used: float
    complete: bool

    @property
    def kind(self) -> str:
        return self.folder.parent.name


def parse_size(text: str) -> int:
    """Reads the whole text, where pydantic's `ByteSize` would take 1,5GB for one byte."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *([kmgt]?)(i?)b?", text.strip().lower())
    if not match:
        raise InputError(f"{text} is not a size.", "Write it like 20GB or 500MB.")
    base = 1024 if match[3] else 1000
    return int(float(match[1]) * base ** _POWERS[match[2]])


def key_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()[:16]


class Cache:
    """Beside each entry's folder lie its lock, a mark for each job that uses it, and its
    inventory. The inventory is written last, so an entry without one does not count."""

    def __init__(self, on_damage: Callable[[str], None] = lambda label: None) -> None:
        self.on_damage = on_damage
        chosen = os.environ.get("REGBISECT_CACHE")
        self.root = Path(chosen).resolve() if chosen else platformdirs.user_cache_path("regbisect")
        self.limit = parse_size(os.environ.get("REGBISECT_CACHE_LIMIT", DEFAULT_LIMIT))
        self.root.mkdir(parents=True, exist_ok=True)

    def has(self, kind: str, key: str) -> bool:
        return _is_complete(self.root / kind / key)

    def entry(
        self, kind: str, key: str, label: str, fill: Callable[[Path], None], shares: str = ""
    ) -> Path:
        """The entry's folder, filled first if it is missing, unfinished or damaged.

        `shares` names the downloads to which its files are linked, which are then damaged too.
        """
        folder = self.root / kind / key
        with self.lock(folder):
            _own_mark(folder).touch()
            if _is_intact(folder):
                _remove_additions(folder)
                _inventory_of(folder).touch()
                return folder
            if _inventory_of(folder).exists():
                self.on_damage(label)
                if shares:
                    remove_tree(self.root / "downloads" / shares)
            _discard(folder)
            folder.mkdir()
            try:
                fill(folder)
            except BaseException:
                remove_tree(folder)
                raise
            _write_inventory(folder, label)
        self.prune(self.limit)
        return folder

    def workspace(self, kind: str, key: str) -> Path:
        """A folder whose contents change, such as a work tree or a partial download."""
        folder = self.root / kind / key
        with self.lock(folder):
            _own_mark(folder).touch()
            folder.mkdir(exist_ok=True)
            os.utime(folder)
        return folder

    def lock(self, folder: Path) -> FileLock:
        folder.parent.mkdir(parents=True, exist_ok=True)
        return FileLock(f"{folder}.lock")

    def memo(self, *key: object) -> Path:
        """A small file, for such things as the last list of releases."""
        (self.root / "memos").mkdir(parents=True, exist_ok=True)
        return self.root / "memos" / key_of(*key)

    def recall(self, memo: Path, pattern: str) -> str | None:
        """The text of a memo, unless it is missing or damaged."""
        text = memo.read_text("utf-8", "replace") if memo.exists() else ""
        return text if re.fullmatch(pattern, text) else None

    def entries(self) -> list[Entry]:
        folders = (each for kind in _KINDS for each in (self.root / kind).glob("*"))
        found = (entry for each in folders if each.is_dir() for entry in _describe(each))
        return sorted(found, key=lambda entry: entry.used)

    def prune(self, limit: int, unused_for: float | None = None) -> list[Entry]:
        """Remove the least recently used entries beyond the limit, but none that is in use."""
        entries = self.entries()
        total = sum(entry.size for entry in entries)
        removed = []
        for entry in entries:
            stale = unused_for is not None and time.time() - entry.used > unused_for
            if total <= limit and limit > 0 and not stale:
                continue
            if self._remove(entry.folder):
                total -= entry.size
                removed.append(entry)
        return removed

    def let_go(self, folder: Path) -> bool:
        """Whether it is a release, which may now be removed though this job has used it."""
        is_release = folder.parent == self.root / "releases"
        if is_release:
            _own_mark(folder).unlink(missing_ok=True)
        return is_release

    def make_room(self, size: float) -> None:
        """Only releases go: they share no files, and come back without a build."""
        for entry in self.entries():
            if entry.kind == "releases" and shutil.disk_usage(self.root).free < size:
                self._remove(entry.folder)

    def _remove(self, folder: Path) -> bool:
        with suppress(Timeout), self.lock(folder).acquire(timeout=0):
            if _users(folder):
                return False
            _discard(folder)
            if not folder.exists():  # a container may have written there as root
                for mark in _marks(folder):
                    mark.unlink()
                return True
        return False


def _discard(folder: Path) -> None:
    _inventory_of(folder).unlink(missing_ok=True)
    remove_tree(folder)


def _own_mark(folder: Path) -> Path:
    return Path(f"{folder}.used-by.{os.getpid()}")


def _users(folder: Path) -> set[int]:
    """Returns the ids of the running jobs that have marked this entry."""
    return set(filter(psutil.pid_exists, (int(mark.suffix[1:]) for mark in _marks(folder))))


def _remove_additions(folder: Path) -> None:
    """What an earlier job's command left behind must not shape this job's measurements."""
    if _users(folder) == {os.getpid()}:
        listed = json.loads(_inventory_of(folder).read_bytes())["files"]
        for name in _file_sizes(folder).keys() - listed.keys():
            (folder / name).unlink(missing_ok=True)


def _marks(folder: Path) -> list[Path]:
    return list(folder.parent.glob(f"{folder.name}.used-by.*"))


def _describe(folder: Path) -> Iterator[Entry]:
    """Yields nothing if another job removes the entry meanwhile, or if the folder is the user's."""
    try:
        contents = json.loads(_inventory_of(folder).read_bytes())
        used = _inventory_of(folder).stat().st_mtime
        yield Entry(folder, contents["label"], sum(contents["files"].values()), used, True)
    except (OSError, ValueError, KeyError, TypeError):
        if not _marks(folder):
            return
        with suppress(OSError):
            size = sum(_file_sizes(folder).values())
            yield Entry(folder, folder.name, size, folder.stat().st_mtime, False)


def _inventory_of(folder: Path) -> Path:
    return Path(f"{folder}.json")


def _write_inventory(folder: Path, label: str) -> None:
    sizes = _file_sizes(folder)
    checksums = {name: _checksum(folder / name) for name in sizes if _is_regular(folder / name)}
    contents = {"label": label, "files": sizes, "checksums": checksums}
    write_atomically(_inventory_of(folder), json.dumps(contents))


def _is_complete(folder: Path) -> bool:
    """Every file is there, and has its size."""
    try:
        files = json.loads(_inventory_of(folder).read_bytes())["files"]
        sizes_match = all((folder / name).lstat().st_size == size for name, size in files.items())
        return folder.is_dir() and sizes_match
    except (OSError, ValueError, KeyError, TypeError):
        return False


def _is_intact(folder: Path) -> bool:
    """Reading gigabytes in every job would be slow, so only suspect files are read whole."""
    if not _is_complete(folder):
        return False
    contents = json.loads(_inventory_of(folder).read_bytes())
    last_used, checksums = _inventory_of(folder).stat().st_mtime_ns, contents.get("checksums", {})
    for name in contents["files"]:
        file = folder / name
        is_suspect = _is_regular(file) and _is_suspect(file, last_used)
        if is_suspect and _checksum(file) != checksums.get(name):
            return False
    return True


def _file_sizes(folder: Path) -> dict[str, int]:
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
