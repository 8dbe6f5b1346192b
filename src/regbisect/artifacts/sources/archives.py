"""Unpacks release archives. Nothing in one can reach outside its folder."""

import stat
import sys
import zipfile
import zlib
from pathlib import Path

import zstandard

from regbisect.errors import Untestable

if sys.version_info >= (3, 12):
    import tarfile
else:  # Debian 12's Python has no extraction filters
    from backports import tarfile

SUFFIXES = (".zip", ".tgz", ".tar.gz", ".tar.zst", ".tar.xz", ".tar")
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zstandard.ZstdError, zlib.error, EOFError)


def unpack(archive: Path, name: str, folder: Path) -> None:
    try:
        (_unzip if name.endswith(".zip") else _untar)(archive, name, folder)
        for path in folder.rglob("*"):
            _inside(folder, path)  # a later link can change where an earlier one leads
    except tarfile.FilterError as error:
        where = error.tarinfo.name
        raise Untestable(f"the archive {name} reaches outside its folder: {where}") from None
    except _DAMAGE as error:
        raise Untestable(f"the archive {name} is damaged: {error}") from None


def _untar(archive: Path, name: str, folder: Path) -> None:
    zstd = zstandard.ZstdDecompressor(max_window_size=2**31)
    with (
        zstandard.open(archive, dctx=zstd) if name.endswith(".zst") else archive.open("rb") as file,
        tarfile.open(fileobj=file, mode="r|*") as tar,
    ):
        tar.extractall(folder, filter="data")


def _unzip(archive: Path, name: str, folder: Path) -> None:
    """`zipfile` restores neither links nor modes."""
    with zipfile.ZipFile(archive) as opened:
        for member in opened.infolist():
            member.filename, mode = member.filename.replace("\\", "/"), member.external_attr >> 16
            _inside(folder, folder / member.filename)
            path = Path(opened.extract(member, folder))
            if stat.S_ISLNK(mode):
                path.unlink()
                path.symlink_to(opened.read(member).decode())
            elif mode & 0o100 or not mode:
                path.chmod(0o755)


def _inside(folder: Path, path: Path) -> None:
    if not path.resolve().is_relative_to(folder.resolve()):
        raise tarfile.OutsideDestinationError(tarfile.TarInfo(path.name), str(path))
