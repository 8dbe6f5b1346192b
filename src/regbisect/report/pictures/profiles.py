"""Draws where the time goes on both sides: by function, and by kernel."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from regbisect.domain.journal import Journal
from regbisect.domain.records import Explained
from regbisect.domain.result import Result
from regbisect.report.pictures.axes import BLUE, ORANGE, plain
from regbisect.report.sections.explanation import fast_and_slow

_DEEPEST = 28
_LETTERS = 128  # This many letters fit across the whole picture.
_HEIGHT = 0.4  # One bar takes this share of a row.
Path = tuple[str, ...]  # A path lists the frames from the outermost caller to a function.


def flame(journal: Journal) -> Figure | None:
    """Draws a differential flame graph. Width is the slow side's time, and colour is its rise."""
    record = journal.result(Explained, "functions")
    if not record:
        return None
    whole = sum(after for _, _, after in record.stacks)
    if not whole:
        return None
    before, after = _times_by_path(record.stacks)
    paths = [path for path in after if after[path] > whole / 200]
    # Callers come before what they call, and wide boxes before narrow ones.
    paths.sort(key=lambda path: (len(path), -after[path]))
    rows = max((len(path) for path in paths), default=1)
    named = {function.name for function in record.part.functions}
    colours = ScalarMappable(Normalize(-1, 1), colormaps["coolwarm"])
    figure = Figure((9, 1.7 + 0.22 * rows))
    axes = figure.subplots()
    next_left: dict[Path, float] = defaultdict(float)  # This is where a path's next callee starts.
    for path in paths:
        caller = path[:-1]
        left = next_left[caller]
        width = after[path]
        next_left[path] = left
        next_left[caller] = left + width
        colour = colours.cmap(0.5 + 0.42 * (width - before[path]) / max(width, before[path]))
        box = Rectangle((left, len(path) - 1), width, 1, facecolor=colour)
        if path[-1] in named:
            box.set(edgecolor="black", linewidth=1.5, zorder=1.5)
        else:
            box.set(edgecolor="white", linewidth=0.5, zorder=0.5)
        axes.add_patch(box)
        _label(axes, path, left + whole / 400, room=int(_LETTERS * width / whole))
    axes.set(
        xlim=(0, whole),
        ylim=(rows, 0),
        yticks=[],
        xlabel="processor time in one launch of the slow side, ms",
    )
    axes.spines["left"].set_visible(False)
    bar = figure.colorbar(colours, ax=axes, location="top", aspect=60, shrink=0.6, ticks=[-1, 0, 1])
    bar.set_ticklabels(["gone", "unchanged", "all of it is new"], fontsize=9)
    return figure


def _times_by_path(
    stacks: Sequence[tuple[str, float, float]],
) -> tuple[dict[Path, float], dict[Path, float]]:
    """Sums the times before and after. A function's time includes that of what it calls."""
    before: dict[Path, float] = defaultdict(float)
    after: dict[Path, float] = defaultdict(float)
    for stack, before_ms, after_ms in stacks:
        frames = _shown(stack.split(";"))
        for depth in range(1, len(frames) + 1):
            before[frames[:depth]] += before_ms
            after[frames[:depth]] += after_ms
    return before, after


def _label(axes: Axes, path: Path, left: float, *, room: int) -> None:
    """Writes as much of the end of the function's name as fits in `room` letters."""
    if room <= 3:
        return
    name = plain(re.sub(r"[\w.-]+/", "", path[-1]))
    if len(name) > room:
        name = "…" + name[-(room - 1) :]
    axes.text(left, len(path) - 0.5, name, fontsize=7.5, va="center")


def _shown(frames: list[str]) -> Path:
    """Keeps the program's own frames, and the first two runtime frames that they lead to."""
    own = [index for index, frame in enumerate(frames) if not frame.startswith("[")]
    if own:
        runtime = frames[own[-1] + 1 :]
        kept = [frames[index] for index in own] + runtime[:2]
    else:
        kept = frames[1:3] or frames
    return tuple(kept[-_DEEPEST:])


def kernels(result: Result, journal: Journal) -> Figure | None:
    record, names = journal.result(Explained, "kernels"), fast_and_slow(result)
    if not (record and record.part.device and names):
        return None
    device = record.part.device
    idle = "between operators" if device.is_on_cpu else "waiting for the host"
    labels = [*(plain(kernel.name)[-40:] for kernel in record.kernels), idle]
    times = [*((kernel.before_ms, kernel.after_ms) for kernel in record.kernels), device.idle_ms]
    has_risen = [kernel in record.part.kernels for kernel in record.kernels]
    figure = Figure((9, 1.3 + 0.42 * len(labels)))
    axes = figure.subplots()
    rows = np.arange(len(labels))
    before, after = np.array(times).T
    axes.barh(rows - _HEIGHT / 2, before, _HEIGHT, color=BLUE, label=plain(names[0]))
    look: dict[str, Any] = {"color": ORANGE, "hatch": "//", "edgecolor": "white", "linewidth": 0}
    axes.barh(rows + _HEIGHT / 2, after, _HEIGHT, label=plain(names[1]), **look)
    axes.set_yticks(rows, labels)
    axes.invert_yaxis()
    marks = [*has_risen, device.is_idle_longer]
    for label, is_marked in zip(axes.get_yticklabels(), marks, strict=True):
        label.set_fontweight("bold" if is_marked else "normal")
    axes.set_title("operators' time, ms" if device.is_on_cpu else "device time, ms")
    axes.grid(axis="x", alpha=0.3)
    figure.legend(loc="outside lower center", ncols=2)
    return figure
