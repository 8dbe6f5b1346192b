"""The append-only record of a job, from which everything else is derived."""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, TypeVar

from filelock import FileLock, Timeout
from pydantic import Field, TypeAdapter, ValidationError

from regbisect.domain.records import FORMAT, Plan, Record, Start
from regbisect.errors import InputError

FILE_NAME = "journal.jsonl"
_RECORD: TypeAdapter[Record] = TypeAdapter(Annotated[Record, Field(discriminator="type")])
R = TypeVar("R", bound=Record)


def encode(record: Record) -> bytes:
    return _RECORD.dump_json(record) + b"\n"


class Journal:
    def __init__(self, records: Iterable[Record] = ()) -> None:
        self.records: list[Record] = []
        self._by_type: dict[type, list[Any]] = defaultdict(list)
        for record in records:
            self._remember(record)

    @classmethod
    def parse(cls, data: bytes, name: object) -> "Journal":
        """A last line without its newline was torn by a crash, and is left out."""
        lines = data.split(b"\n")[:-1]
        journal = cls(_decode(line, name, number) for number, line in enumerate(lines, 1))
        if not journal.of(Start):
            raise InputError(f"{name} records no job.", "Start it again with `regbisect run`.")
        return journal

    @classmethod
    def read(cls, folder: Path) -> "Journal":
        path = folder / FILE_NAME
        if not path.is_file():
            raise InputError(f"{folder} has no {FILE_NAME}.", "Name a results folder.")
        return cls.parse(path.read_bytes(), path)

    @property
    def start(self) -> Start:
        return self.of(Start)[0]

    @property
    def plan(self) -> Plan:
        return self.of(Plan)[0]

    def of(self, kind: type[R]) -> list[R]:
        return self._by_type[kind]

    def _remember(self, record: Record) -> None:
        self.records.append(record)
        self._by_type[type(record)].append(record)


class OpenJournal(Journal):
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._path = folder / FILE_NAME
        data = self._path.read_bytes() if self._path.exists() else b""
        whole = data[: data.rfind(b"\n") + 1]
        super().__init__(Journal.parse(whole, self._path).records if whole else ())
        if whole != data:
            os.truncate(self._path, len(whole))

    def append(self, record: Record) -> None:
        with self._path.open("ab") as file:
            file.write(encode(record))
            file.flush()
            os.fsync(file.fileno())
        self._remember(record)

    def state(self, record: Record) -> bool:
        """Append unless it is there already, as it is when a resumed job retraces its steps."""
        if is_new := record not in self.of(type(record)):
            self.append(record)
        return is_new


@contextmanager
def writing(folder: Path) -> Iterator[OpenJournal]:
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout:
        raise InputError(
            f"Another regbisect is writing to {folder}.", "Wait for it, or choose another --out."
        ) from None
    with held:
        yield OpenJournal(folder)


def _decode(line: bytes, name: object, number: int) -> Record:
    try:
        if number == 1 and json.loads(line)["format"] > FORMAT:
            raise InputError(f"{name} comes from a newer regbisect.", "Upgrade to open it.")
        return _RECORD.validate_json(line)
    except (ValidationError, ValueError, KeyError, TypeError, RecursionError):
        raise InputError(
            f"{name}, line {number} is damaged.",
            "Delete that line in a copy of the folder; only what it recorded is lost.",
        ) from None
