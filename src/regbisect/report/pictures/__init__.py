"""Pictures on opaque white, so that both of GitHub's themes show them alike."""

import io
import warnings

from matplotlib import style
from matplotlib.figure import Figure

from regbisect.domain.journal import Journal
from regbisect.domain.metrics import percentile_of
from regbisect.domain.result import Result
from regbisect.report.document import Picture
from regbisect.report.pictures.across import distributions, launches, search, sweep
from regbisect.report.pictures.flame import flame
from regbisect.report.pictures.within import soak, timeline_of
from regbisect.report.typical import subject, typical_sides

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
    lead = subject(result)
    if lead is None:
        return []
    sides = typical_sides(result, journal)
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of glyphs that the font lacks
        timeline, dots = timeline_of(result, lead, sides), launches(journal, lead)
        spread = ("distributions", "Percentiles over the requests of all launches.")
        curves = distributions(result, journal, lead)
        figures = {
            spread: curves,
            ("sweep", "Speed and memory in each variant."): sweep(result, journal),
            ("soak", "Memory and latency through one typical launch."): soak(result, lead, sides),
            ("timeline", "One typical launch of each side, on one scale."): timeline,
            (
                "flame",
                "Where the slow side's time goes; callers are above. The named functions"
                " are outlined.",
            ): flame(journal),
            ("search", "The search: each dot is one launch."): search(result, journal, lead),
            ("launches", "Each dot is one launch; the bar is their median."): dots,
        }
        if not percentile_of(lead.metric):
            figures[spread] = figures.pop(spread)
        return [
            Picture(f"{name}.png", caption, _png(figure))
            for (name, caption), figure in figures.items()
            if figure
        ]


def _png(figure: Figure) -> bytes:
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=130, metadata={"Software": None})
    return buffer.getvalue()
