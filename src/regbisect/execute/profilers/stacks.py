"""A profiler's samples as folded stacks. Frames of a runtime or of the system are in brackets."""

import mmap
import re
import struct
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path, PurePath

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from regbisect.domain.launch import Stacks

_HEADER = re.compile(rb"[\xf0\xf1]\xff\xff\xff\x00\x00[\x01\x04]\x08")  # Go 1.18 on, 64 bits
_RELATIVE = (8, 1027)  # the relocation that adds the load address, on x86-64 and arm64
_FRAME = re.compile(r"\s+([\da-f]+) (.*) \((.*?)(?:\+0x([\da-f]+))?\)$")
_SYSTEM = re.compile(r"kernel|\[vdso|/ld-|/lib(c|m|pthread|stdc\+\+|gcc_s|gomp|omp)[.-]|^\[unknown")
_GO_LIBRARY = re.compile(
    r"(runtime|internal|syscall|sync|strings|bytes|slices|maps|sort|strconv|unicode|reflect|fmt|io|os|net|bufio"
    r"|encoding|regexp|math|container|context|time|crypto|hash|text|iter|log|vendor|type|cmp|errors)[./:]|[^.]+$"
)
_PYTHON_LIBRARY = re.compile(r"lib/python[\d.]+/(?!site-packages|dist-packages)|^<frozen")


def of_perf(
    lines: Iterable[str], milliseconds: float, in_flight: Sequence[tuple[float, float]] | None
) -> Stacks:
    stacks: Counter[str] = Counter()
    for moment, frames in _samples(lines):
        counts = in_flight is None or any(sent <= moment <= done for sent, done in in_flight)
        if frames and counts:
            # A caller's address is that of the instruction after its call.
            names = (
                _named(int(at, 16) - (depth > 0), symbol, file)
                for depth, (at, symbol, file) in enumerate(frames)
            )
            stacks[_folded([*names][::-1])] += 1
    return {stack: samples * milliseconds for stack, samples in stacks.items()}


def of_py_spy(text: str, milliseconds: float) -> Stacks:
    stacks: Counter[str] = Counter()
    for line in filter(None, text.splitlines()):
        stack, _, samples = line.rpartition(" ")
        frames = re.findall(r"(?:^|;)([\w<>.]+) \(([^;]*)\)(?=;|$)", stack)
        names = [
            f"[{name}]" if _PYTHON_LIBRARY.search(file) else f"{name} ({_module(file)})"
            for name, file in frames
        ]
        stacks[_folded(names)] += int(samples) if samples.isdigit() else 0
    return {stack: samples * milliseconds for stack, samples in stacks.items() if stack}


def _module(file: str) -> str:
    """An installed file keeps its package's folder, so that a reader knows whose it is."""
    _, is_installed, within = file.replace("\\", "/").rpartition("site-packages/")
    return within if is_installed else PurePath(file).name


def _samples(lines: Iterable[str]) -> Iterator[tuple[float, list[tuple[str, ...]]]]:
    moment, frames = 0.0, list[tuple[str, ...]]()
    for line in lines:
        if header := re.match(r"\s*(\d+\.\d+):", line):
            yield moment, frames
            moment, frames = float(header[1]), []
        elif frame := _FRAME.match(line):
            address, symbol, file, offset = frame.groups()
            frames.append((offset or address, symbol, file))
    yield moment, frames


@cache
def _named(offset: int, symbol: str, file: str) -> str:
    if _SYSTEM.search(file):
        return "[kernel]" if "kernel" in file else f"[{symbol.strip('[]')}]"
    table = go_names(Path(file))
    if table and (name := table(offset)):
        return f"[{name}]" if _GO_LIBRARY.match(name) else name
    return f"[{PurePath(file).name}]" if symbol == "[unknown]" else symbol


def _folded(names: Sequence[str]) -> str:
    """Recursion counts once."""
    return ";".join(
        name.replace(";", ",")
        for before, name in zip(["", *names], names, strict=False)
        if name != before
    )


@cache
def go_names(program: Path) -> Callable[[int], str | None] | None:
    """From an offset in the file to the function there."""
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
    """A relocation fills it in. From Go 1.26 only the module's own record has it."""
    section = elf.get_section_by_name(".rela.dyn") or elf.get_section_by_name(".rela")
    rows = struct.iter_unpack("<QQq", section.data() if section else b"")
    values = {at: value for at, info, value in rows if info & 0xFFFFFFFF in _RELATIVE}
    if header + 24 in values:
        return int(values[header + 24])
    if module := next(
        (at for at, value in values.items() if value == header and values.get(at + 8) == names), 0
    ):
        return int(values.get(module + 176, 0))
    module = data.find(struct.pack("<QQ", header, names))
    return int(struct.unpack_from("<Q", data, module + 176)[0]) if module >= 0 else 0
