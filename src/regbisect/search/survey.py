"""Which kind of work got slower between two ends."""

import math
from collections.abc import Mapping, Sequence

from regbisect.domain.launch import Launch, Stage
from regbisect.search.trial import Group, Table, Trial
from regbisect.stats import bars
from regbisect.stats.assess import Assessment, Rules
from regbisect.stats.contrast import FEWEST_FOR_SAME, Contrast

_WIDEST = 2 * bars.LARGE  # An all-clear rules out at least a slowdown of so many margins.
_TO_CATCH_UP = 8  # Once one kind is worse, another that looks far worse gets so many rounds.
_FEWEST_TO_CHECK = 4
_COSTLY = 60  # Work that has taken so many seconds does not go on just to rule out rare stalls.


def settle(trial: Trial, stage: Stage, kinds: Mapping[Group, Rules]) -> list[Assessment]:
    def until(group: Assessment) -> bool:
        return _is_decided(group, [table.reading for table in tables])

    tables = [Table(trial.series(stage, ends), kinds[ends], until) for ends in kinds]
    trial.play(tables)
    return [table.reading for table in tables]


def _is_decided(group: Assessment, groups: Sequence[Assessment]) -> bool:
    """A kind of work needs no more rounds once it is worse or clear, or soon after another is."""
    if group.lead("worse"):
        return True
    if any(row.other_work for row in group.overall) and not any(row.open for row in group.overall):
        return True
    if any(other.lead("worse") for other in groups):
        looks_bad = any(row.suspicious and harm(row) > _WIDEST for row in group.overall)
        return not looks_bad or group.overall[0].rounds >= _TO_CATCH_UP
    if is_cut_down(group, groups):
        return is_clear(group, groups)
    return is_clear(group, groups, bars.LARGE)


def is_cut_down(group: Assessment, groups: Sequence[Assessment]) -> bool:
    """The first kind never is, so that it rules out rare stalls."""
    launches = [launch for rounds in group.rounds.values() for launch in rounds.values()]
    is_shared = any(launch.is_shared for launch in launches)
    return is_shared and group is not groups[0] and sum(map(_busy, launches)) > 1000 * _COSTLY


def harm(contrast: Contrast) -> float:
    """It is in margins. A rate has none, so any rate that is established counts as large."""
    if not math.isfinite(contrast.estimate):
        return 0
    return min(contrast.estimate / contrast.scale.margin, 100)


def is_clear(group: Assessment, groups: Sequence[Assessment], margins: float = _WIDEST) -> bool:
    """There is no sign of a slowdown, and one of so many margins is ruled out."""
    if not group.overall or group.suspicious:
        return False
    rounds = _FEWEST_TO_CHECK if is_cut_down(group, groups) else FEWEST_FOR_SAME
    return all(_is_harmless(contrast, margins, rounds) for contrast in group.overall)


def is_checked(group: Assessment) -> bool:
    """A remedy is shown to cost something in this work, or is unlikely to cost much."""
    if not group.overall:
        return False
    if group.lead("worse"):
        return True
    return all(map(_is_cheap, group.overall))


def _is_cheap(contrast: Contrast) -> bool:
    if contrast.rounds < _FEWEST_TO_CHECK or contrast.suspicious:
        return False
    if contrast.less_work or contrast.other_work:
        return False
    widest = _WIDEST * contrast.scale.margin
    return not contrast.open or bars.Bar(widest, widest).answer(contrast) == "below"


def _is_harmless(contrast: Contrast, margins: float, rounds: int) -> bool:
    if contrast.verdict == "worse" or contrast.less_work or contrast.other_work:
        return False
    is_ruled_out = contrast.is_below(margins * contrast.scale.margin, contrast.alpha)
    if contrast.is_rounded_away:
        return is_ruled_out and not contrast.open
    return not contrast.open or (contrast.rounds >= rounds and is_ruled_out)


def _busy(launch: Launch) -> float:
    """The milliseconds of the load that counts for it, and from its first request to its end."""
    timings = launch.outcome.timings
    ends = [1000 * timing.sent + timing.values["latency"] for timing in timings]
    requests = max(ends) - 1000 * timings[0].sent if timings else 0
    return launch.outcome.values.get("load", 0) + requests
