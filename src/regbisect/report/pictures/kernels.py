"""Draws each kernel's time on both sides."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from regbisect.domain.journal import Explained, Journal
from regbisect.domain.result import Result
from regbisect.report.pictures.axes import BLUE, ORANGE, plain
from regbisect.report.sections.kernels import sides

_HEIGHT = 0.4  # of one bar, in rows


def kernels(result: Result, journal: Journal) -> Figure | None:
    record, names = journal.result(Explained, "kernels"), sides(result)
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
