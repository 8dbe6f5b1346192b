"""Downloads, builds and models that outlive a job. Several jobs can share them at once."""

import hashlib
import json
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import platformdirs
import psutil
from filelock import FileLock, Timeout

from regbisect.artifacts import inventory
from regbisect.errors import InputError
from regbisect.files import remove_tree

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
        return inventory.is_complete(self.root / kind / key)

    def entry(
        self, kind: str, key: str, label: str, fill: Callable[[Path], None], shares: str = ""
    ) -> Path:
        """The entry's folder, filled first if it is missing, unfinished or damaged.

        `shares` names the downloads to which its files are linked, which are then damaged too.
        """
        folder = self.root / kind / key
        with self.lock(folder):
            _claim(folder)
            if inventory.is_intact(folder):
                _remove_additions(folder)
                inventory.path_of(folder).touch()
                return folder
            if inventory.path_of(folder).exists():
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
            inventory.write(folder, label)
        self.prune(self.limit)
        return folder

    def workspace(self, kind: str, key: str) -> Path:
        """A folder whose contents change, such as a work tree or a partial download."""
        folder = self.root / kind / key
        with self.lock(folder):
            _claim(folder)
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
            with suppress(Timeout), self.lock(entry.folder).acquire(timeout=0):
                if _in_use(entry.folder):
                    continue
                _discard(entry.folder)
                if not entry.folder.exists():  # a container may have written there as root
                    for mark in _marks(entry.folder):
                        mark.unlink()
                    total -= entry.size
                    removed.append(entry)
        return removed


def _discard(folder: Path) -> None:
    inventory.path_of(folder).unlink(missing_ok=True)
    remove_tree(folder)


def _claim(folder: Path) -> None:
    Path(f"{folder}.used-by.{os.getpid()}").touch()


def _in_use(folder: Path) -> bool:
    return any(psutil.pid_exists(int(mark.suffix[1:])) for mark in _marks(folder))


def _remove_additions(folder: Path) -> None:
    """What an earlier job's command left behind must not shape this job's measurements."""
    others = {int(mark.suffix[1:]) for mark in _marks(folder)} - {os.getpid()}
    if not any(map(psutil.pid_exists, others)):
        listed = json.loads(inventory.path_of(folder).read_bytes())["files"]
        for name in inventory.file_sizes(folder).keys() - listed.keys():
            (folder / name).unlink(missing_ok=True)


def _marks(folder: Path) -> list[Path]:
    return list(folder.parent.glob(f"{folder.name}.used-by.*"))


def _describe(folder: Path) -> Iterator[Entry]:
    """Nothing, if another job removes the entry meanwhile, or if the folder is the user's own."""
    try:
        contents = json.loads(inventory.path_of(folder).read_bytes())
        used = inventory.path_of(folder).stat().st_mtime
        yield Entry(folder, contents["label"], sum(contents["files"].values()), used, True)
    except (OSError, ValueError, KeyError, TypeError):
        if not _marks(folder):
            return
        with suppress(OSError):
            size = sum(inventory.file_sizes(folder).values())
            yield Entry(folder, folder.name, size, folder.stat().st_mtime, False)
