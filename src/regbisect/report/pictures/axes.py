"""The colours, labels and axes that the pictures share."""

from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from regbisect.domain.result import Comparison
from regbisect.report.text import words

# Okabe and Ito's colours suit colour-blind readers. Shape or hatching repeats what colour says.
BLUE = "#0072B2"
ORANGE = "#E69F00"
GREEN = "#009E73"
GREY = "#444444"
SERIES = [(BLUE, "o"), ("#D55E00", "s"), (GREEN, "^"), ("#CC79A7", "D"), (GREY, "v")]


def plain(text: str) -> str:
    """Makes text fit for a label, where backticks would be drawn as they are."""
    return words.unquoted(text.replace("`", ""), 70)


def value_axis(axes: Axes, lead: Comparison, values: Sequence[float]) -> None:
    title = plain(words.subject(lead))
    if lead.unit:
        title += f", {plain(lead.unit)}"
    axes.set_title(title)
    axes.grid(axis="y", alpha=0.3)
    if min(values) > 0 and max(values) > 5 * min(values):
        axes.set_yscale("log")
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.yaxis.set_minor_formatter(NullFormatter())
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
    elif min(values) >= 0:
        axes.set_ylim(0, 1.1 * max(values) or 1)


def name_ticks(axes: Axes, names: Sequence[str]) -> None:
    """Labels up to 30 ticks, and slants the labels if they would not fit side by side."""
    every = len(names) // 30 + 1
    shown = names[::every]
    room = 7 * axes.get_position().width * 9  # A figure is 9 inches wide, at 7 letters an inch.
    slant: dict[str, Any] = {}
    if sum(len(name) for name in shown) > room:
        slant = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
    axes.set_xticks(range(0, len(names), every), [name[-36:] for name in shown], **slant)
    axes.set_xlim(-0.5, len(names) - 0.5)
