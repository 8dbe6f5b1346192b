"""The colours, labels and axes that the pictures share."""

from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from regbisect.domain.result import Comparison
from regbisect.domain.text import code
from regbisect.report import words

# Okabe and Ito's colours. Shape or hatching repeats whatever colour says.
BLUE, ORANGE, GREEN, GREY = "#0072B2", "#E69F00", "#009E73", "#444444"
SERIES = list(zip((BLUE, "#D55E00", GREEN, "#CC79A7", GREY), "os^Dv", strict=True))


def plain(text: str) -> str:
    return code(text.replace("`", ""), 70)[1:-1]


def value_axis(axes: Axes, lead: Comparison, values: Sequence[float]) -> None:
    axes.set_title(plain(words.subject(lead)) + (f", {plain(lead.unit)}" if lead.unit else ""))
    axes.grid(axis="y", alpha=0.3)
    if min(values) > 0 and max(values) > 5 * min(values):
        axes.set_yscale("log")
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.yaxis.set_minor_formatter(NullFormatter())
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
    elif min(values) >= 0:
        axes.set_ylim(0, 1.1 * max(values) or 1)


def name_ticks(axes: Axes, names: Sequence[str]) -> None:
    every = len(names) // 30 + 1
    slanted = sum(map(len, names[::every])) > 7 * axes.get_position().width * 9
    slant: dict[str, Any] = (
        {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if slanted else {}
    )
    axes.set_xticks(range(0, len(names), every), [name[-36:] for name in names[::every]], **slant)
    axes.set_xlim(-0.5, len(names) - 0.5)
