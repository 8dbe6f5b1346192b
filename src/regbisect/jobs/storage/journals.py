"""Journals on disk: in a results folder, or in someone else's zip, of which nothing is unpacked."""

import json
import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PureWindowsPath

from filelock import FileLock, Timeout

from regbisect.domain.journal import FILE_NAME, FORMAT, Journal
from regbisect.domain.launch import Launch
from regbisect.domain.records import Blame, Plan, Record, Start
from regbisect.domain.spec import PRIVACIES, Privacy, Spec
from regbisect.domain.target import Target
from regbisect.domain.text import file_size
from regbisect.errors import InputError
from regbisect.files import write_atomically
from regbisect.files.journal_lines import Decoder, Encoder, encode
from regbisect.jobs.storage import origins
from regbisect.jobs.storage.format_1 import Format1
from regbisect.jobs.storage.format_2 import Format2
from regbisect.jobs.storage.format_3 import Format3
from regbisect.report.publish import LARGEST_UNPACKED

_LARGEST_ZIP = 30_000_000
_LARGEST_IN_A_ZIP = 500_000_000
_LARGEST_LOG = 2_000_000
_OWNER_ONLY = 0o600  # Nothing in a journal is masked.
_PRIVACY = ".privacy"


@dataclass(frozen=True)
class Stored:
    path: Path

    @cached_property
    def journal(self) -> Journal:
        """A last line without its newline was torn by a crash, and is left out."""
        data = self._read(FILE_NAME)
        if data is None:
            cause = f"{self.path} holds no readable {FILE_NAME}."
            raise InputError(cause, "Name a results folder or its report.zip.")
        lines, journal, number = data.split(b"\n")[:-1], Journal(), 1
        try:
            upgrade, decoder = self._upgrade(journal, lines), Decoder()
            for line in lines:
                if upgrade:
                    upgrade.add(json.loads(line))
                else:
                    journal.append(decoder.decode(line))
                number += 1
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise InputError(
                f"{self.path / FILE_NAME}, line {number} is damaged.",
                "If it records a launch, delete it in a copy of the folder. Otherwise start anew.",
            ) from None
        self._check_whole(journal)
        if isinstance(upgrade, Format1):
            upgrade.keep_verdicts(self._read("result.json") or b"")
        return journal

    @property
    def is_own(self) -> bool:
        file = self.path / FILE_NAME
        return self.path.is_dir() and origins.is_own(file, _first_line(file))

    def adopt(self) -> None:
        """From now on, the folder counts as this user's own."""
        file = self.path / FILE_NAME
        origins.record(file, _first_line(file))

    @property
    def privacy(self) -> Privacy:
        return privacy_of(self.path, self.journal.start.spec)

    def choose(self, privacy: Privacy | None) -> None:
        if privacy:
            write_atomically(self.path / _PRIVACY, privacy)

    def _upgrade(self, journal: Journal, lines: list[bytes]) -> Format1 | Format2 | Format3 | None:
        stated = json.loads(lines[0])["format"] if lines else FORMAT
        if stated > FORMAT:
            raise InputError(f"{self.path} comes from a newer regbisect.", "Upgrade to open it.")
        if stated == FORMAT:
            return None
        if stated == 3:
            return Format3(journal)
        return Format2(journal, lines) if stated == 2 else Format1(journal, lines)

    def _check_whole(self, journal: Journal) -> None:
        if len(journal.of(Start)) != 1 or not journal.plans.keys() & {"versions", "ends"}:
            raise InputError(f"{self.path} records no job.", "Start it again with `regbisect run`.")
        launched = {launch.target for launch in journal.of(Launch)}
        named = {target for plan in journal.of(Plan) for group in plan.groups for target in group}
        named |= {target for blame in journal.of(Blame) for target in blame.candidates}
        if not launched | named <= journal.targets.keys() or any(
            journal.targets[target].workload not in journal.workloads for target in launched
        ):
            raise InputError(
                f"{self.path} lacks a line that says what was launched.",
                "Restore the journal, or start the job anew.",
            )

    def check_as_a_strangers(self) -> None:
        """Checks a zip by its table of contents. No report of ours comes near these limits."""
        if not self.path.is_file():
            return
        hint = "regbisect wrote no such zip. Ask for the report.zip of the results folder."
        if self.path.stat().st_size > _LARGEST_ZIP:
            raise InputError(f"{self.path} is larger than {file_size(_LARGEST_ZIP)}.", hint)
        with suppress(zipfile.BadZipFile, OSError), zipfile.ZipFile(self.path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > LARGEST_UNPACKED:
                raise InputError(
                    f"{self.path} unpacks to more than {file_size(LARGEST_UNPACKED)}.", hint
                )
            for name in archive.namelist():
                if (path := PureWindowsPath(name)).anchor or ".." in path.parts:
                    raise InputError(f"{self.path} names a path outside itself: {name[:100]}", hint)
                if len(path.parts) > 4 or path.suffix.lower() in (".zip", ".gz", ".tar"):
                    raise InputError(f"{self.path} is nested too deeply: {name[:100]}", hint)

    def log(self, name: str | None) -> str | None:
        """The journal names the log, so the name cannot be trusted."""
        ours = name and re.fullmatch(r"logs/[\w.+-]+\.log", name)
        data = self._read(str(name)) if ours else None
        return None if data is None else data[-_LARGEST_LOG:].decode(errors="replace")

    def _read(self, name: str) -> bytes | None:
        """A folder has no limit, since we must be able to read whatever we wrote."""
        if self.path.is_dir():
            file = self.path / name
            ours = file.is_file() and file.resolve().is_relative_to(self.path.resolve())
            return file.read_bytes() if ours else None
        try:
            with zipfile.ZipFile(self.path) as archive:
                entry = archive.getinfo(name)
                # Only these methods are unpacked piece by piece, whatever size the zip states.
                is_bounded = entry.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
                if not is_bounded or entry.file_size > _LARGEST_IN_A_ZIP:
                    return None
                return archive.open(entry).read(_LARGEST_IN_A_ZIP)
        except (zipfile.BadZipFile, zlib.error, KeyError, RuntimeError, EOFError, OSError):
            return None


class OpenJournal(Journal):
    def __init__(self, folder: Path) -> None:
        super().__init__(Stored(folder).journal.records)
        self.folder, self._path = folder, folder / FILE_NAME
        data = self._path.read_bytes()
        stated = json.loads(data.partition(b"\n")[0])["format"]
        if stated < FORMAT:
            write_atomically(folder / f"journal-format-{stated}.jsonl", data, _OWNER_ONLY)
            write(folder, self)
        else:
            os.truncate(self._path, data.rfind(b"\n") + 1)
        self._encoder = Encoder(self.records)
        (folder / "logs").mkdir(mode=0o700, exist_ok=True)

    def append(self, record: Record) -> None:
        with self._path.open("ab") as file:
            file.write(self._encoder.encode([record]))
            file.flush()
            os.fsync(file.fileno())
        super().append(record)

    def log_name(self, prefix: str, target: Target) -> str:
        label = re.sub(r"[^A-Za-z0-9.+-]+", "_", target.artifact_label)
        return f"logs/{prefix}-{label[-60:]}.log"


def privacy_of(folder: Path, spec: Spec) -> Privacy:
    """Returns the latest choice for this folder, or else that of its job."""
    file = folder / _PRIVACY
    chosen = file.read_text("utf-8", "replace") if file.is_file() else ""
    return next((level for level in PRIVACIES if level == chosen), spec.report.privacy)


def write(folder: Path, journal: Journal) -> None:
    """Writes the journal of a job that this user begins, or has chosen to go on with."""
    write_atomically(folder / FILE_NAME, encode(journal.records), _OWNER_ONLY)
    Stored(folder).adopt()


def _first_line(file: Path) -> bytes:
    with file.open("rb") as lines:
        return lines.readline()


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    try:
        held = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout:
        cause = f"Another regbisect is writing to {folder}."
        raise InputError(cause, "Wait for it, or choose another --out.") from None
    with held:
        yield
