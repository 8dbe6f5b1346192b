"""Unpacks release archives. Nothing in one can reach outside its folder."""

import shutil
import stat
import tarfile
import zipfile
import zlib
from pathlib import Path
from typing import IO

import zstandard

from regbisect.errors import Untestable

SUFFIXES = (".zip", ".tgz", ".tar.gz", ".tar.zst", ".tar.xz", ".tar")


def unpack(archive: Path, name: str, folder: Path) -> None:
    target = _Folder(folder.resolve(), name)
    try:
        with archive.open("rb") as file:
            if name.endswith(".zip"):
                _unzip(file, target)
            elif name.endswith(".zst"):
                _untar(
                    zstandard.ZstdDecompressor(max_window_size=2**31).stream_reader(file), target
                )
            else:
                _untar(file, target)
    except (
        tarfile.TarError,
        zipfile.BadZipFile,
        zstandard.ZstdError,
        zlib.error,
        EOFError,
    ) as error:
        raise Untestable(f"the archive {name} is damaged: {error}") from None
    for path in folder.rglob("*"):
        target.inside(path)  # a later link can change where an earlier one leads


class _Folder:
    def __init__(self, root: Path, archive: str) -> None:
        self._root = root
        self._archive = archive

    def inside(self, path: Path) -> Path:
        if not path.resolve().is_relative_to(self._root):
            raise Untestable(f"the archive {self._archive} reaches outside its folder: {path.name}")
        return path

    def write(self, name: str, content: IO[bytes], mode: int) -> None:
        path = self._vacant(name)
        with path.open("wb") as file:
            shutil.copyfileobj(content, file)
        path.chmod(0o755 if mode & 0o100 or not mode else 0o644)

    def symlink(self, name: str, to: str) -> None:
        path = self._vacant(name)
        self.inside(path.parent / to)
        path.symlink_to(to)

    def hardlink(self, name: str, to: str) -> None:
        self._vacant(name).hardlink_to(self.inside(self._root / to))

    def _vacant(self, name: str) -> Path:
        path = self.inside(self._root / name)
        self.inside(path.parent).mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        return path


def _untar(file: IO[bytes], folder: _Folder) -> None:
    with tarfile.open(fileobj=file, mode="r|*") as archive:
        for member in archive:
            if member.issym():
                folder.symlink(member.name, member.linkname)
            elif member.islnk():
                folder.hardlink(member.name, member.linkname)
            elif member.isfile() and (content := archive.extractfile(member)):
                folder.write(member.name, content, member.mode)


def _unzip(file: IO[bytes], folder: _Folder) -> None:
    with zipfile.ZipFile(file) as archive:
        for member in archive.infolist():
            name, mode = member.filename.replace("\\", "/"), member.external_attr >> 16
            if stat.S_ISLNK(mode):
                folder.symlink(name, archive.read(member).decode())
            elif not name.endswith("/"):
                folder.write(name, archive.open(member), mode)
