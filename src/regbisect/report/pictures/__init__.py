"""Pictures on opaque white, so that both of GitHub's themes show them alike."""

import io
import warnings

from matplotlib import style
from matplotlib.figure import Figure

from regbisect.domain.journal import Journal
from regbisect.domain.launch import Launch
from regbisect.domain.result import Result
from regbisect.report.document import Picture
from regbisect.report.finding import leading
from regbisect.report.pictures.across import launches, search, sweep
from regbisect.report.pictures.axes import value_of
from regbisect.report.pictures.within import soak, timeline_of

_STYLE = {
    "text.parse_math": False,
    "font.size": 11,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 12,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
}


def draw(result: Result, journal: Journal) -> list[Picture]:
    """The most telling first."""
    lead = leading(result) or next(
        (row for row in reversed(result.comparisons) if row.primary), None
    )
    if lead is None:
        return []
    sides = typical_sides(result, journal)
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of glyphs that the font lacks
        timeline, dots = timeline_of(result, lead, sides), launches(journal, lead)
        figures = {
            ("sweep", "Speed and memory in each variant."): sweep(result, journal),
            ("soak", "Memory and latency through one typical launch."): soak(result, lead, sides),
            ("timeline", "One typical launch of each side, on one scale."): timeline,
            ("search", "The search: each dot is one launch."): search(result, journal, lead),
            ("launches", "Each dot is one launch; the bar is their median."): dots,
        }
        return [
            Picture(f"{name}.png", caption, _png(figure))
            for (name, caption), figure in figures.items()
            if figure
        ]


def typical_sides(result: Result, journal: Journal) -> list[Launch]:
    """The median launch on each side of the leading comparison."""
    sides = []
    for row in [row for row in (leading(result), *reversed(result.comparisons)) if row][:1]:
        for side in row.sides:
            own = [launch for launch in journal.of(Launch) if launch.target == side]
            done = [launch for launch in own if not launch.outcome.failure] or own
            done.sort(key=lambda launch: value_of(launch.outcome, row) or 0)
            sides += done[len(done) // 2 :][:1]
    return sides


def _png(figure: Figure) -> bytes:
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=130, metadata={"Software": None})
    return buffer.getvalue()
