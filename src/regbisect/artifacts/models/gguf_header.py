"""The settings of a GGUF file, without its weights.

The `gguf` package makes an object of each token, which for a large vocabulary takes many seconds
and hundreds of megabytes.
"""

import os
import struct
from pathlib import Path
from typing import BinaryIO

import numpy as np
from gguf import GGUFReader, GGUFValueType

from regbisect.errors import InputError

_HEAD = struct.Struct("<4sIQQ")  # magic, version, and the counts of tensors and settings
_MOST_BYTES = 1 << 27


def settings_of(file: Path) -> bytes:
    """Returns a GGUF file that has the same settings and no tensors."""
    with file.open("rb") as stream:
        try:
            magic, version, _, settings = _HEAD.unpack(stream.read(_HEAD.size))
            for _ in range(settings):
                _skip(stream, GGUFValueType.STRING)
                _skip(stream, GGUFValueType(_number(stream, 4)))
        except (struct.error, ValueError, RecursionError):
            raise InputError(f"{file} is damaged or cut short.", "Download it again.") from None
        end = stream.tell()
        stream.seek(_HEAD.size)
        return _HEAD.pack(magic, version, 0, settings) + stream.read(end - _HEAD.size)


def _skip(stream: BinaryIO, kind: GGUFValueType) -> None:
    if kind == GGUFValueType.ARRAY:
        item = GGUFValueType(_number(stream, 4))
        for _ in range(_number(stream, 8)):
            _skip(stream, item)
        return
    if kind == GGUFValueType.STRING:
        size = _number(stream, 8)
    else:
        size = np.dtype(GGUFReader.gguf_scalar_to_np[kind]).itemsize
    if stream.tell() + size > _MOST_BYTES:
        raise ValueError
    stream.seek(size, os.SEEK_CUR)


def _number(stream: BinaryIO, size: int) -> int:
    if len(data := stream.read(size)) < size:
        raise ValueError
    return int.from_bytes(data, "little")
