"""Where results folders go, and how the newest is found again."""

import json
import os
import time
from contextlib import suppress
from itertools import count
from pathlib import Path

from regbisect.artifacts.cache import Cache
from regbisect.domain.journal import FILE_NAME
from regbisect.errors import InputError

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
)


def check_vacant(out: Path) -> None:
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file.", "Give --out a folder.")
    if any((out / name).exists() and (out / name).stat().st_size for name in _OURS):
        raise InputError(
            f"{out} already holds results.",
            f"Choose another --out, or go on with: regbisect resume {out}",
        )


def create(out: Path | None, kind: str) -> Path:
    if out:
        out.mkdir(parents=True, exist_ok=True)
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


def newest(kind: str | None = None) -> Path:
    """Of the jobs that were started from the current folder."""
    memo = Cache().memo("results", Path.cwd())
    elsewhere = os.fsdecode(memo.read_bytes()).splitlines() if memo.exists() else []
    started = {}
    for folder in [*HOME.glob("*"), *Path().glob("*"), *map(Path, elsewhere)]:
        with (
            suppress(OSError, ValueError, LookupError, TypeError),
            (folder / FILE_NAME).open("rb") as file,
        ):
            start = json.loads(file.readline())
            if kind in (None, (start.get("spec") or start["settings"])["kind"]):
                started[folder] = str(start["started"])
    if started:
        return max(started, key=started.__getitem__)
    if kind:
        raise InputError(
            "No `regbisect run` in this folder says where to look.",
            "Give the ends with --good and --bad, or --versions OLD..NEW.",
        )
    raise InputError("There are no results in this folder.", "Name a results folder.")
