"""Puts a model's files into private folders, with links wherever they can be made."""

import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from regbisect.artifacts.models.store import user_stores
from regbisect.domain.events import Progress
from regbisect.domain.messages import Message
from regbisect.domain.text import code, file_size
from regbisect.errors import MachineError
from regbisect.execute.runtimes.ownership import scratch_folder
from regbisect.files import is_small, link, stock


def place_for(files: Iterable[Path], usual: Path) -> Path:
    """Where `usual` cannot link to the weights, a folder above them may, on their own drive."""
    weights = max(files, key=size_of, default=None)
    if not weights or _can_link(weights, usual):
        return usual
    theirs = [store.resolve() for store in user_stores()]
    for folder in weights.resolve().parents:
        if not any(map(folder.is_relative_to, theirs)) and _can_link(weights, folder):
            return folder
    return usual


def fill(store: Path, files: Mapping[str, Path], progress: Progress) -> None:
    unlinked = []
    for name, source in files.items():
        if not is_small(source) and not link(source, store / name):
            unlinked.append(source)
    if unlinked:
        announce_copy(unlinked, store.parent, progress)
    stock(store, files)


def announce_copy(sources: Iterable[Path], folder: Path, progress: Progress) -> None:
    """Raises if the files do not fit into the folder."""
    size, free = sum(map(size_of, sources)), shutil.disk_usage(folder).free
    if size > free:
        raise MachineError(
            f"{file_size(size)} of models must be copied to {folder}, which has only"
            f" {file_size(free)} free.",
            "Free some space there.",
        )
    progress.tell(Message("copying", terms=(file_size(size), code(folder))))


def size_of(path: Path, within: str = "**/*") -> int:
    """Returns the size of a file, or of the files that match `within` in a folder."""
    return sum(file.stat().st_size for file in (path, *path.glob(within)) if file.is_file())


def _can_link(source: Path, folder: Path) -> bool:
    with suppress(OSError), scratch_folder(folder) as trial:
        return link(source, trial / "link")
    return False
