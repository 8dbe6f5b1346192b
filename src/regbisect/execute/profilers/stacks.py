"""A profiler's samples as folded stacks. Frames of a runtime or of the system are in brackets."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import groupby
from pathlib import Path, PurePath

from regbisect.domain.launch import Stacks
from regbisect.execute.profilers.go_table import go_names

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
    moment = 0.0
    frames: list[tuple[str, ...]] = []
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
    return ";".join(name.replace(";", ",") for name, _ in groupby(names))
