"""A history on disk: a file for each night, which is written once and whole."""

import json
import os
import shutil
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from filelock import FileLock, Timeout
from pydantic import TypeAdapter

from regbisect.domain.events import Activity, Progress
from regbisect.domain.history import HISTORY_FORMAT, Night
from regbisect.domain.records import Start
from regbisect.errors import InputError
from regbisect.files import write_atomically
from regbisect.jobs.storage import origins

T = TypeVar("T")
_NIGHT, _START = TypeAdapter(Night), TypeAdapter(Start)
_IGNORED = ".*\n!.gitignore\n"  # Git ignores the lock, the pending steps and half-written files.


@dataclass(frozen=True)
class HistoryFolder:
    folder: Path

    @property
    def site(self) -> Path:
        """Only this part is made to be published."""
        return self.folder / "site"

    def exists(self) -> bool:
        return (self.folder / "options.json").exists()

    @contextmanager
    def locked(self, progress: Progress) -> Iterator[None]:
        """A second step waits, and then finds what the first left."""
        visible = [*self.folder.glob("[!.]*")] if self.folder.is_dir() else []
        if self.folder.is_file() or (visible and not self.exists()):
            raise InputError(f"{self.folder} is no history.", "Give --history a new folder.")
        self.folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.folder / ".lock")
        try:
            lock.acquire(timeout=0)
        except Timeout:
            progress.tell(Activity("wait"))
            lock.acquire()
        try:
            if not (self.folder / ".gitignore").exists():
                write_atomically(self.folder / ".gitignore", _IGNORED)
            yield
        finally:
            lock.release()

    def nights(self) -> list[Night]:
        return [self._read(file, _NIGHT) for file in sorted(self.folder.glob("nights/[0-9]*.json"))]

    def add(self, night: Night) -> None:
        """The same night may be added again after a kill."""
        (self.folder / "nights").mkdir(exist_ok=True)
        data = _NIGHT.dump_python(night, mode="json", exclude_defaults=True)
        rounded = json.loads(json.dumps(data), parse_float=lambda text: float(f"{float(text):.5g}"))
        write_atomically(self.folder / f"nights/{night.number:06}.json", _text(rounded))

    def start(self) -> Start | None:
        """Returns the start of the latest step, which holds its options."""
        file = self.folder / "options.json"
        return self._read(file, _START) if file.exists() else None

    @property
    def is_own(self) -> bool:
        file = self.folder / "options.json"
        return origins.is_own(file, file.read_bytes())

    def remember(self, start: Start) -> None:
        kept = _START.dump_python(
            replace(start, format=HISTORY_FORMAT), mode="json", exclude_defaults=True
        )
        file = self.folder / "options.json"
        origins.record(file, _text(kept).encode())
        write_atomically(file, _text(kept))

    @property
    def last_alert(self) -> int:
        """An alert whose night was lost still has its report, or a night that closed it."""
        numbers = [
            int(folder.name) for folder in self.site.glob("alerts/*") if folder.name.isdecimal()
        ]
        for night in self.nights():
            numbers += [*night.fixed, *night.accepted, *(alert.number for alert in night.alerts)]
        return max(numbers, default=0)

    def keep_reports(self, night: Night, results: Path) -> None:
        for alert in (*night.alerts, *night.grown):
            folder = self.site / f"alerts/{alert.number}"
            folder.mkdir(parents=True, exist_ok=True)
            for name in ("report.html", "report.md"):
                shutil.copyfile(results / name, folder / name)

    @property
    def pending(self) -> list[Path]:
        """Returns the results folders of the steps that were begun, and have not been told."""
        file = self.folder / ".pending"
        names = file.read_bytes().split(b"\0") if file.exists() else []
        return [Path(os.fsdecode(name)) for name in names]

    def set_pending(self, results: Sequence[Path]) -> None:
        file = self.folder / ".pending"
        if results:
            names = [os.fsencode(folder.absolute()) for folder in results]
            write_atomically(file, b"\0".join(names))
        else:
            file.unlink(missing_ok=True)

    def drop_pending(self, results: Collection[Path]) -> None:
        self.set_pending([folder for folder in self.pending if folder not in results])

    def _read(self, file: Path, adapter: TypeAdapter[T]) -> T:
        try:
            data = json.loads(file.read_bytes())
            if data["format"] > HISTORY_FORMAT:
                raise InputError(f"{file} comes from a newer regbisect.", "Upgrade to go on.")
            return adapter.validate_python(data)
        except (ValueError, LookupError, TypeError):
            hint = "Restore it from git or a backup. Without that file, its night is lost."
            raise InputError(f"{file} is damaged.", hint) from None


def _text(data: object) -> str:
    return json.dumps(data, indent=1) + "\n"
