"""What travels between machines: commits, models and built programs, each by its digest."""

import hashlib
import io
import platform as system
import re
import subprocess
import sys
import tarfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from regbisect.artifacts.cache import Cache, key_of
from regbisect.artifacts.sources import archives
from regbisect.artifacts.sources.git.repository import git
from regbisect.domain.target import Program
from regbisect.domain.workload import ModelFiles
from regbisect.errors import MachineError

_LARGEST = 2_000_000_000  # A program travels in memory.


@dataclass(frozen=True)
class Packed:
    """The paths are relative to the program's folder."""

    archive: bytes
    binary: str | None
    search_paths: dict[str, list[str]]
    libraries: tuple[str, ...]  # The program needs these from the system.


def platform() -> str:
    """A build may use every feature of the processor that it was made on."""
    described = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    features = re.findall(r"(?m)^(?:flags|Features)\s*:(.*)", described)[:1]
    return key_of(sys.platform, system.machine(), system.libc_ver(), features or system.processor())


def pack(program: Program, *, whole: bool = True) -> Packed | None:
    """Returns None if the program is too large, or depends on where it lies or was built."""
    if whole:
        files = [
            path for path in program.folder.rglob("*") if path.is_symlink() or not path.is_dir()
        ]
    else:
        files = [program.binary] if program.binary else []
    if sum(file.lstat().st_size for file in files) > _LARGEST:
        return None
    if whole and any(_links_outside(file, program.folder) for file in files):
        return None
    needed: set[str] = set()
    for file in files if program.built_at else ():
        paths, libraries = _references(file)
        needed |= libraries
        if str(program.built_at) in paths:
            return None
    buffer = io.BytesIO()
    with tarfile.open(
        fileobj=buffer, mode="w:gz", compresslevel=1, dereference=not whole
    ) as archive:
        for file in files:
            archive.add(file, file.relative_to(program.folder).as_posix(), recursive=False)
    paths_within = {
        name: [str(one.relative_to(program.folder)) for one in own]
        for name, own in program.search_paths.items()
    }
    binary = str(program.binary.relative_to(program.folder)) if program.binary else None
    from_system = tuple(needed - {file.name for file in files})
    return Packed(buffer.getvalue(), binary, paths_within, from_system)


def _links_outside(file: Path, folder: Path) -> bool:
    if not file.is_symlink():
        return False
    return file.readlink().is_absolute() or not file.resolve().is_relative_to(folder.resolve())


def unpack(packed: Packed, label: str) -> Program | None:
    if packed.libraries:
        known = subprocess.run(
            ["/sbin/ldconfig", "-p"], capture_output=True, text=True, check=False
        ).stdout.split()
        if not all(name in known for name in packed.libraries):
            return None

    def fill(folder: Path) -> None:
        file = folder.with_suffix(".tgz")
        file.write_bytes(packed.archive)
        try:
            archives.unpack(file, file.name, folder)
        finally:
            file.unlink()

    folder = Cache().entry("builds", hashlib.sha256(packed.archive).hexdigest()[:16], label, fill)
    paths = {name: tuple(folder / one for one in own) for name, own in packed.search_paths.items()}
    return Program(folder, folder / packed.binary if packed.binary else None, paths)


def repository(name: str | None) -> Path:
    """Returns the worker's own repository, which holds single commits' trees and no history."""
    folder = Cache().workspace("work", key_of("received", name)) / "received"
    with Cache().lock(folder):
        if not folder.exists():
            git(folder.parent, "init", "--quiet", "--bare", folder.name)
    return folder


def binary_git(folder: Path, *arguments: str, stdin: bytes) -> bytes:
    """A pack is no text, so `git` cannot carry it."""
    command = ["git", "--git-dir=.", *arguments]
    return subprocess.run(command, cwd=folder, input=stdin, capture_output=True, check=True).stdout


def lacking_objects(name: str | None, objects: Sequence[str]) -> list[str]:
    answers = git(
        repository(name), "cat-file", "--batch-check", stdin="".join(f"{one}\n" for one in objects)
    )
    return [line.split()[0] for line in answers.splitlines() if line.endswith(" missing")]


def receive_objects(name: str | None, commit: str, pack: bytes, sparse: str) -> None:
    folder = repository(name)
    with Cache().lock(folder):
        if pack:
            binary_git(folder, "index-pack", "--stdin", stdin=pack)
        with (folder / "shallow").open("a") as shallow:
            shallow.write(f"{commit}\n")
        (folder / "info").mkdir(exist_ok=True)
        (folder / "info/sparse-checkout").write_text(sparse, "utf-8")
        git(folder, "config", "core.sparseCheckout", str(bool(sparse)).lower())


def lacking_files(digests: Sequence[str]) -> list[str]:
    return [digest for digest in digests if not _file(digest).exists()]


def receive_part(digest: str, offset: int, data: bytes) -> None:
    """An empty part is the last."""
    partial = _file(digest).with_suffix(".part")
    with partial.open("r+b" if offset else "w+b") as file:
        file.seek(offset)
        file.write(data)
        file.seek(0)
        if not data and hashlib.file_digest(file, "sha256").hexdigest() != digest:
            raise MachineError("A model's file changed on its way to a worker.", "Resume the job.")
    if not data:
        partial.replace(_file(digest))


def placed(model: ModelFiles) -> ModelFiles:
    """On the way, the name of each file is its digest."""
    return replace(model, files={name: _file(file.name) for name, file in model.files.items()})


def _file(digest: str) -> Path:
    return Cache().workspace("models", digest[:16]) / digest


def _references(file: Path) -> tuple[str, set[str]]:
    """Returns the paths by which the file finds other files, and the libraries that it needs."""
    if file.is_symlink():
        return str(file.readlink()), set()
    with file.open("rb") as stream:
        opening = stream.read(4096)
        if opening.startswith(b"\x7fELF"):
            with suppress(ELFError):
                segments: Any = ELFFile(stream).iter_segments("PT_DYNAMIC")
                tags = [tag for segment in segments for tag in segment.iter_tags()]
                paths = (getattr(tag, name, "") for tag in tags for name in ("rpath", "runpath"))
                return ":".join(paths), {tag.needed for tag in tags if hasattr(tag, "needed")}
    is_script = opening.startswith(b"#!") or file.suffix == ".pth"
    return file.read_text("latin-1") if is_script else "", set()
