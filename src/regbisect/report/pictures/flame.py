"""A differential flame graph: widths are the slow side's, and colour is the rise."""

import re
from collections import defaultdict

from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from regbisect.domain.journal import Explained, Journal
from regbisect.report.pictures.axes import plain

_DEEPEST = 28
_LETTERS = 128  # across the whole width
Path = tuple[str, ...]


def flame(journal: Journal) -> Figure | None:
    part = journal.result(Explained, "functions")
    if not (part and (whole := sum(after for _, _, after in part.stacks))):
        return None
    times: dict[Path, list[float]] = defaultdict(lambda: [0, 0])
    for stack, before, after in part.stacks:
        frames = _shown(stack.split(";"))
        for depth in range(len(frames)):
            both = times[frames[: depth + 1]]
            both[:] = both[0] + before, both[1] + after
    paths = sorted(
        (path for path in times if times[path][1] > whole / 200),
        key=lambda path: (len(path), -times[path][1]),
    )
    rows, named = (
        max(map(len, paths), default=1),
        {function.name for function in part.part.functions},
    )
    figure, colours = (
        Figure((9, 1.7 + 0.22 * rows)),
        ScalarMappable(Normalize(-1, 1), colormaps["coolwarm"]),
    )
    axes, free = figure.subplots(), defaultdict[Path, float](float)
    for path in paths:
        (before, after), left = times[path], free[path[:-1]]
        free[path], free[path[:-1]] = left, left + after
        colour = colours.cmap(0.5 + 0.42 * (after - before) / max(after, before))
        edge, width = ("black", 1.5) if path[-1] in named else ("white", 0.5)
        axes.add_patch(
            Rectangle(
                (left, len(path) - 1),
                after,
                1,
                facecolor=colour,
                edgecolor=edge,
                linewidth=width,
                zorder=width,
            )
        )
        if (room := int(_LETTERS * after / whole)) > 3:
            name = plain(re.sub(r"[\w.-]+/", "", path[-1]))
            axes.text(
                left + whole / 400,
                len(path) - 0.5,
                name if len(name) <= room else f"…{name[1 - room :]}",
                fontsize=7.5,
                va="center",
            )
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


def _shown(frames: list[str]) -> Path:
    """Of the runtime's frames, only the first two below the program's own."""
    own = [at for at, frame in enumerate(frames) if not frame.startswith("[")]
    kept = (
        [*(frames[at] for at in own), *frames[own[-1] + 1 :][:2]] if own else frames[1:3] or frames
    )
    return tuple(kept if len(kept) <= _DEEPEST else kept[-_DEEPEST:])
