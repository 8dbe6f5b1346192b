"""Reads results from a folder, or from someone else's zip, of which nothing is unpacked."""

import re
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path

from regbisect.errors import InputError
from regbisect.journal import FILE_NAME, Journal

_LARGEST_JOURNAL = 500_000_000
_LARGEST_LOG = 2_000_000


@dataclass(frozen=True)
class Stored:
    path: Path
    journal: Journal

    @classmethod
    def open(cls, path: Path) -> "Stored":
        if not path.is_file():
            return cls(path, Journal.read(path))
        data = _member(path, FILE_NAME, _LARGEST_JOURNAL)
        if data is None:
            raise InputError(
                f"{path} is not a zip with a readable {FILE_NAME}.",
                "Name a results folder or its report.zip.",
            )
        return cls(path, Journal.parse(data, path))

    def log(self, name: str | None) -> str | None:
        """The journal names the log, so the name cannot be trusted."""
        if not (name and re.fullmatch(r"logs/[\w.+-]+\.log", name)):
            return None
        file = self.path / name
        if self.path.is_file():
            data = _member(self.path, name, _LARGEST_LOG)
        else:
            ours = file.is_file() and file.resolve().is_relative_to(self.path.resolve())
            data = file.read_bytes()[-_LARGEST_LOG:] if ours else None
        return None if data is None else data.decode(errors="replace")


def _member(path: Path, name: str, limit: int) -> bytes | None:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.read(name) if archive.getinfo(name).file_size <= limit else None
    except (zipfile.BadZipFile, zlib.error, KeyError, RuntimeError, EOFError):
        return None
