"""Which kind of work got slower between two ends."""

import math
from collections.abc import Mapping, Sequence

from regbisect.domain.launch import Stage
from regbisect.search.budget import Budget
from regbisect.search.trial import Group, Table, Trial
from regbisect.stats import bars
from regbisect.stats.assess import Assessment, Rules
from regbisect.stats.contrast import FEWEST_FOR_SAME, Contrast

WIDEST = 2 * bars.LARGE  # An all-clear rules out at least a slowdown of so many margins.
_TO_CATCH_UP = 8  # Once one kind is worse, another that looks far worse gets so many rounds.
FEWEST_TO_CHECK = 4
_STILL_SUSPECT = 2  # A hint is given up once fresh rounds put it below so many margins.


def settle(
    trial: Trial,
    stage: Stage,
    kinds: Mapping[Group, Rules],
    guests: Mapping[Group, Group] | None = None,
) -> list[Assessment]:
    """With `guests`, only the kinds listed there are played, and while the first looks slower."""

    def until(group: Assessment) -> bool:
        groups = [table.reading for table in tables]
        if guests and _is_refuted(groups[0]):
            return True
        return _is_decided(group, groups, trial.budget)

    played = guests or dict.fromkeys(kinds, ())
    tables = [
        Table(trial.series(stage, (*ends, *others)), kinds[ends], until, others)
        for ends, others in played.items()
    ]
    trial.play(tables)
    return [table.reading for table in tables]


def _is_refuted(hinted: Assessment) -> bool:
    if all(harm(contrast) < _STILL_SUSPECT for contrast in hinted.overall):
        return True
    has_had_time = hinted.overall[0].rounds >= FEWEST_TO_CHECK
    return has_had_time and not (hinted.suspicious or hinted.lead("worse"))


def _is_decided(group: Assessment, groups: Sequence[Assessment], budget: Budget) -> bool:
    """A kind of work needs no more rounds once it is worse or clear, or soon after another is."""
    if group.lead("worse"):
        return True
    if any(row.other_work for row in group.overall) and not any(row.open for row in group.overall):
        return True
    if any(other.lead("worse") for other in groups):
        looks_bad = any(row.suspicious and harm(row) > WIDEST for row in group.overall)
        return not looks_bad or group.overall[0].rounds >= _TO_CATCH_UP
    # A read from disk is the dearest work of all, so it ends at the widest limit.
    is_cold = budget.is_frugal and "load" in group.rules.primary
    return is_clear(group, budget, WIDEST if is_cold else bars.LARGE)


def harm(contrast: Contrast) -> float:
    """The harm in margins. A rate has no margin, so any established rate counts as large."""
    if not math.isfinite(contrast.estimate):
        return 0
    return min(contrast.estimate / contrast.scale.margin, 100)


def is_clear(group: Assessment, budget: Budget, margins: float = WIDEST) -> bool:
    """There is no sign of a slowdown, and one of so many margins is ruled out."""
    if not group.overall or group.suspicious:
        return False
    rounds = FEWEST_TO_CHECK if budget.is_frugal else FEWEST_FOR_SAME
    return all(_is_harmless(contrast, margins, rounds) for contrast in group.overall)


def is_measured(group: Assessment) -> bool:
    return any(not contrast.scale.is_void for contrast in group.overall)


def is_checked(group: Assessment) -> bool:
    """A remedy is shown to cost something in this work, or is unlikely to cost much."""
    if not group.overall:
        return False
    if group.lead("worse"):
        return True
    return all(map(_is_cheap, group.overall))


def _is_cheap(contrast: Contrast) -> bool:
    if contrast.rounds < FEWEST_TO_CHECK or contrast.suspicious:
        return False
    if contrast.less_work or contrast.other_work:
        return False
    widest = WIDEST * contrast.scale.margin
    return not contrast.open or bars.Bar(widest, widest).answer(contrast) == "below"


def _is_harmless(contrast: Contrast, margins: float, rounds: int) -> bool:
    if contrast.verdict == "worse" or contrast.less_work or contrast.other_work:
        return False
    is_ruled_out = contrast.is_below(margins * contrast.scale.margin, contrast.alpha)
    if contrast.is_rounded_away:
        return is_ruled_out and not contrast.open
    return not contrast.open or (contrast.rounds >= rounds and is_ruled_out)
