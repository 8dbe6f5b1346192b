"""Pictures on opaque white, so that both of GitHub's themes show them alike."""

import io
import warnings

from matplotlib import style
from matplotlib.figure import Figure

from regbisect.domain.launch import Launch
from regbisect.domain.result import Result
from regbisect.journal import Journal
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
        (each for each in reversed(result.comparisons) if each.primary), None
    )
    if lead is None:
        return []
    sides = typical_sides(result, journal)
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of glyphs that the font lacks
        figures = {
            ("sweep", "Speed and memory in each variant."): sweep(result),
            ("soak", "Memory and latency through one typical launch."): soak(result, lead, sides),
            ("timeline", "One typical launch of each side, on one scale."): timeline_of(
                result, lead, sides
            ),
            ("search", "The search: each dot is one launch."): search(result, journal, lead),
            ("launches", "Each dot is one launch; the bar is their median."): launches(
                result, journal, lead
            ),
        }
        return [
            Picture(f"{name}.png", caption, _png(each))
            for (name, caption), each in figures.items()
            if each
        ]


def typical_sides(result: Result, journal: Journal) -> list[Launch]:
    """The median launch on each side of the leading comparison."""
    sides = []
    for row in [each for each in (leading(result), *reversed(result.comparisons)) if each][:1]:
        for arm in ((row.baseline, row.baseline_variant), (row.target, row.variant)):
            own = [
                each for each in journal.of(Launch) if (each.arm.target, each.arm.variant) == arm
            ]
            done = [each for each in own if not each.outcome.failure and each not in sides] or own
            sides += sorted(done, key=lambda each: value_of(each.outcome, row) or 0)[
                len(done) // 2 :
            ][:1]
    return sides


def _png(figure: Figure) -> bytes:
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=130, metadata={"Software": None})
    return buffer.getvalue()
