"""Text files in whatever encoding an editor or a shell saved them."""

import codecs
from pathlib import Path

from regbisect.domain.text import file_size
from regbisect.errors import InputError


def read_text(path: Path, limit: int) -> str:
    try:
        with path.open("rb") as file:
            data = b"" if path.stat().st_size > limit else file.read(limit + 1)
        if max(path.stat().st_size, len(data)) > limit:
            raise InputError(f"{path} is larger than {file_size(limit)}.", "Split or shorten it.")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.", "Check the path.") from None
    try:
        text = data.decode(_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: not UTF-8 text.", "Save it as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _encoding(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if b"\0" in data[:2]:
        return "utf-16-be" if data[0] == 0 else "utf-16-le"
    return "utf-8-sig"
