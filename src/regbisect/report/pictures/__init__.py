"""Draws pictures on opaque white, so that both of GitHub's themes show them alike."""

import io
import warnings

from matplotlib import style
from matplotlib.figure import Figure

from regbisect.domain.journal import Journal
from regbisect.domain.metrics import percentile_of
from regbisect.domain.result import Result
from regbisect.report.pictures.across import distributions, launches, search, sweep
from regbisect.report.pictures.profiles import flame, kernels
from regbisect.report.pictures.within import soak, timeline_of
from regbisect.report.render.document import Picture
from regbisect.report.sections.typical import subject, typical_sides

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
_CAPTIONS = {
    "distributions": "Percentiles over the requests of all launches.",
    "sweep": "Speed and memory in each variant.",
    "soak": "Memory and latency through one typical launch.",
    "timeline": "One typical launch of each side, on one scale.",
    "flame": "Where the slow side's time goes; callers are above. The named functions"
    " are outlined.",
    "kernels": "Time by kernel in one traced launch. What rose significantly is in bold.",
    "search": "The search: each dot is one launch.",
    "launches": "Each dot is one launch; the bar is their median.",
}


def draw(result: Result, journal: Journal) -> list[Picture]:
    """Returns the pictures that the job has data for, with the most telling one first."""
    lead = subject(result)
    if lead is None or lead.answers:
        return []
    sides = typical_sides(result, journal)
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        # Matplotlib warns about each glyph that its font lacks.
        warnings.simplefilter("ignore")
        figures = {
            "distributions": distributions(result, journal, lead),
            "sweep": sweep(result, journal),
            "soak": soak(result, lead, sides),
            "timeline": timeline_of(result, lead, sides),
            "flame": flame(journal),
            "kernels": kernels(result, journal),
            "search": search(result, journal, lead),
            "launches": launches(journal, lead),
        }
        # The distributions move to the end unless the finding is about a percentile.
        if not percentile_of(lead.metric):
            figures["distributions"] = figures.pop("distributions")
        return [
            Picture(f"{name}.png", _CAPTIONS[name], _png(figure))
            for name, figure in figures.items()
            if figure
        ]


def _png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=130, metadata={"Software": None})
    return buffer.getvalue()
