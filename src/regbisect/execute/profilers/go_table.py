"""Reads the names of functions from the table that even a stripped Go program keeps."""

import mmap
import re
import struct
from bisect import bisect_right
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

_HEADER = re.compile(rb"[\xf0\xf1]\xff\xff\xff\x00\x00[\x01\x04]\x08")  # Go 1.18 on, 64 bits
_RELATIVE = (8, 1027)  # A relocation of this type adds the load address, on x86-64 and arm64.
_TEXT_IN_HEADER, _TEXT_IN_MODULE = 24, 176  # The start of the code is noted at these offsets.


@cache
def go_names(program: Path) -> Callable[[int], str | None] | None:
    """Returns a look-up from an offset in the file to the function there."""
    with (
        suppress(OSError, ValueError, ELFError, struct.error),
        program.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
    ):
        elf = ELFFile(file)
        loads = [
            (one["p_offset"], one["p_vaddr"], one["p_filesz"])
            for one in elf.iter_segments("PT_LOAD")
        ]

        def address(offset: int) -> int:
            for start, at, size in loads:
                if 0 <= offset - start < size:
                    return int(offset - start + at)
            return 0

        for header in [found.start() for found in _HEADER.finditer(data)]:
            count, _, text, names, *_, table = struct.unpack_from("<8Q", data, header + 8)
            if not (0 < count < 10**7 and 0 < names < table < len(data) - header - 8 * count):
                continue
            entries = struct.unpack_from(f"<{2 * count + 1}I", data, header + table)
            text = text or _text_start(elf, data, address(header), address(header + names))
            starts, functions = [text + offset for offset in entries[::2]], []
            for place in entries[1::2]:
                (name_offset,) = struct.unpack_from("<i", data, header + table + place + 4)
                name = header + names + name_offset
                functions.append(data[name : data.find(b"\0", name)].decode(errors="replace"))
            return partial(_function_at, [None, *functions, None], starts, address)
    return None


def _function_at(
    names: list[str | None], starts: list[int], address: Callable[[int], int], offset: int
) -> str | None:
    return names[bisect_right(starts, address(offset))]


def _text_start(elf: ELFFile, data: mmap.mmap, header: int, names: int) -> int:
    """A relocation fills in the code's start. From Go 1.26 only the module's record has it."""
    section = elf.get_section_by_name(".rela.dyn") or elf.get_section_by_name(".rela")
    rows = struct.iter_unpack("<QQq", section.data() if section else b"")
    values = {at: value for at, info, value in rows if info & 0xFFFFFFFF in _RELATIVE}
    if header + _TEXT_IN_HEADER in values:
        return int(values[header + _TEXT_IN_HEADER])
    for at, value in values.items():
        if value == header and values.get(at + 8) == names:
            return int(values.get(at + _TEXT_IN_MODULE, 0))
    module = data.find(struct.pack("<QQ", header, names))
    return int(struct.unpack_from("<Q", data, module + _TEXT_IN_MODULE)[0]) if module >= 0 else 0
