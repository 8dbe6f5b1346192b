"""Where results folders go, and how the newest is found again."""

import json
import os
import time
from contextlib import suppress
from itertools import count
from pathlib import Path

from regbisect.artifacts.cache import Cache
from regbisect.domain.journal import FILE_NAME
from regbisect.domain.text import listing
from regbisect.errors import InputError
from regbisect.jobs.storage.journals import Stored

HOME = Path("regbisect-results")
_OURS = (
    FILE_NAME,
    "result.json",
    "report.md",
    "report.html",
    "report.zip",
    "undo.patch",
    "smallest.jsonl",
    "smallest.yaml",
    "before.folded",
    "after.folded",
)
_UNMASKED = ("/journal*.jsonl", "/logs/*.log", "/result.json", "/undo.patch", "/smallest.*")


def check_vacant(out: Path | None) -> None:
    if not out:
        return
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file.", "Give --out a folder.")
    taken = [name for name in _OURS if (out / name).exists() and (out / name).stat().st_size]
    if FILE_NAME in taken:
        hint = f"Choose another --out, or go on with: regbisect resume {out}"
        raise InputError(f"{out} already holds results.", hint)
    if taken:
        raise InputError(f"{out} already holds {listing(taken)}.", "Choose another --out.")


def create(out: Path | None, kind: str) -> Path:
    if out:
        out.mkdir(parents=True, exist_ok=True)
        _keep_out_of_git(out)
        with Cache().memo("results", Path.cwd()).open("ab") as known:
            known.write(bytes(out.absolute()) + b"\n")
        return out
    HOME.mkdir(exist_ok=True)
    (HOME / ".gitignore").write_text("*\n")
    stem = f"{time.strftime('%Y-%m-%d-%H%M%S')}-{kind}"
    for attempt in count(1):
        folder = HOME / (stem if attempt == 1 else f"{stem}-{attempt}")
        with suppress(FileExistsError):
            folder.mkdir()
            break
    return folder


def _keep_out_of_git(folder: Path) -> None:
    """Where the folder holds files of the user's, only our unmasked ones are ignored."""
    patterns = _UNMASKED if any(folder.iterdir()) else ("*",)
    with (folder / ".gitignore").open("a+b") as file:
        file.seek(0)
        present = file.read()
        missing = [pattern for pattern in patterns if pattern.encode() not in present.split()]
        if missing and present and not present.endswith(b"\n"):
            file.write(b"\n")
        file.write("".join(f"{pattern}\n" for pattern in missing).encode())


def newest(kind: str | None = None) -> Path:
    """Returns the newest results of the jobs that were started from the current folder."""
    memo = Cache().memo("results", Path.cwd())
    elsewhere = os.fsdecode(memo.read_bytes()).splitlines() if memo.exists() else []
    started = {}
    for folder in [*HOME.glob("*"), *Path().glob("*"), *map(Path, elsewhere)]:
        with (
            suppress(OSError, ValueError, LookupError, TypeError),
            (folder / FILE_NAME).open("rb") as file,
        ):
            started[folder] = str(json.loads(file.readline())["started"])
    for folder in sorted(started, key=started.__getitem__, reverse=True):
        with suppress(InputError):
            if kind is None or Stored(folder).journal.start.spec.kind == kind:
                return folder
    if kind:
        raise InputError(
            "No `regbisect run` in this folder says where to look.",
            "Give the ends with --good and --bad, or --versions OLD..NEW.",
        )
    raise InputError("There are no results in this folder.", "Name a results folder.")
