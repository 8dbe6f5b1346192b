"""Reading what people write, and writing without leaving halves."""

import io
import json
import os
import shutil
import stat
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from regbisect.domain.text import file_size
from regbisect.errors import InputError

_PACKAGE = Path(__file__).parent.parent


def bundled(folder: str) -> Path:
    """A data folder: inside the package in a wheel, and at the top of a checkout."""
    packaged = _PACKAGE / "bundled" / folder
    return packaged if packaged.is_dir() else _PACKAGE.parent.parent / folder


def site_packages(environment: Path) -> list[Path]:
    return [*environment.glob("lib/*/site-packages"), *environment.glob("Lib/site-packages")]


def read_text(path: Path, limit: int) -> str:
    """UTF-8, or the UTF-16 that PowerShell writes."""
    try:
        size = path.stat().st_size  # A pipe has none.
        with path.open("rb") as file:
            # A read first sets aside all that it is asked for, which is slow on Windows.
            data = b"" if size > limit else file.read((size or limit) + 1)
        if max(size, len(data)) > limit:
            raise InputError(f"{path} is larger than {file_size(limit)}.", "Split or shorten it.")
        return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data)).read()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.", "Check the path.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: not UTF-8 text.", "Save it as UTF-8.") from None


def write_atomically(path: Path, content: str | bytes, mode: int = 0o666) -> None:
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        partial.touch(mode)
        partial.write_bytes(
            content.encode(errors="backslashreplace") if isinstance(content, str) else content
        )
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def link(source: Path, destination: Path) -> bool:
    """Windows grants few users a symbolic link, and a hard link cannot cross drives."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    for attempt in (destination.symlink_to, destination.hardlink_to):
        with suppress(OSError):
            attempt(source)
            return True
    return False


def link_or_copy(source: Path, destination: Path) -> None:
    if not link(source, destination):
        shutil.copyfile(source, destination)


def is_small(path: Path) -> bool:
    return path.is_file() and path.stat().st_size < 1_000_000


def stock(folder: Path, files: Mapping[str, Path]) -> None:
    """Small files are copied: a server may rewrite a manifest, or refuse one that is a link."""
    for name, source in files.items():
        if not (destination := folder / name).exists():
            destination.parent.mkdir(parents=True, exist_ok=True)
            (shutil.copyfile if is_small(source) else link_or_copy)(source, destination)


def remove_tree(folder: Path) -> None:
    """Also removes what is read-only, as git's objects and Go's modules are. Follows no link."""
    shutil.rmtree(folder, ignore_errors=True)
    for parent, folders, names in os.walk(folder):
        for path in (Path(parent, name) for name in folders + names):
            if not path.is_symlink():
                with suppress(PermissionError):
                    path.chmod(stat.S_IRWXU)
    shutil.rmtree(folder, ignore_errors=True)
