"""The one path where a repository's commits are built, and later appear to run."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from regbisect.domain.target import Program


@contextmanager
def work_tree(built_at: Path) -> Iterator[None]:
    """Put the shared work tree there, for the length of a build."""
    with FileLock(f"{built_at}.lock"):
        _vacate(built_at)
        _parked(built_at).mkdir(exist_ok=True)
        _parked(built_at).rename(built_at)
        try:
            yield
        finally:
            _vacate(built_at)


@contextmanager
def in_place(program: Program) -> Iterator[None]:
    """Point the path where a commit was built at that commit's files.

    Binaries and scripts hold absolute paths. Without this they would find nothing there, or the
    libraries of whichever commit was built last.
    """
    if program.built_at is None:
        yield
        return
    with FileLock(f"{program.built_at}.lock"):
        _vacate(program.built_at)
        if sys.platform == "win32":
            import _winapi

            _winapi.CreateJunction(str(program.folder), str(program.built_at))
        else:
            program.built_at.symlink_to(program.folder)
        try:
            yield
        finally:
            _vacate(program.built_at)


def _vacate(built_at: Path) -> None:
    """Remove the link, or park the work tree that a killed build left there."""
    try:
        built_at.readlink()
    except FileNotFoundError:
        return
    except (OSError, ValueError):
        built_at.rename(_parked(built_at))
    else:
        built_at.unlink()


def _parked(built_at: Path) -> Path:
    return built_at.with_name("parked")
