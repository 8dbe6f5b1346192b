"""Which kind of work got slower between two ends."""

import math
from collections.abc import Sequence

from regbisect.domain.target import TargetId
from regbisect.search.bisection import lead
from regbisect.stats.assess import Assessment
from regbisect.stats.contrast import FEWEST_FOR_SAME, Contrast

_GOOD_ENOUGH, _WIDEST = 4, 8  # margins, within which a slowdown is ruled out
_FAR_BEHIND = 3
_MOST_RUNNERS_UP = 3


class Race:
    """Says when a kind of work needs no more rounds: it is decided, or it is not the lead."""

    def __init__(self, *, drops: bool) -> None:
        self.has_dropped = False
        self._drops = drops
        self._harms: dict[tuple[TargetId, ...], float] = {}
        self._is_won = False

    def settled(self, group: Assessment) -> bool:
        key = tuple(group.targets)
        self._harms[key] = max(map(harm, group.overall))
        if lead(group, fix=False):
            self._is_won = True
        if self._is_won or is_clear(group, _GOOD_ENOUGH):
            return True
        rounds, best = len(group.overall[0].differences), max(self._harms.values())
        is_behind = rounds >= 2 and best > _WIDEST and self._harms[key] < best / _FAR_BEHIND
        self.has_dropped |= self._drops and is_behind
        return self._drops and is_behind


def harm(pair: Contrast) -> float:
    """In margins. A rate has none, so any that is established counts as large."""
    return min(pair.estimate / pair.scale.margin, 100) if math.isfinite(pair.estimate) else 0


def runners_up(groups: Sequence[Assessment], first: Contrast) -> list[Contrast]:
    """What looked worst in the other kinds of work, where that was much."""
    others = (group for group in groups if group.overall and first.old not in group.targets)
    worst = sorted((max(group.overall, key=harm) for group in others), key=harm, reverse=True)
    return [pair for pair in worst[:_MOST_RUNNERS_UP] if harm(pair) > _WIDEST]


def is_clear(group: Assessment, margins: float = _WIDEST) -> bool:
    """No sign of a slowdown, and a large one is ruled out."""

    def is_harmless(pair: Contrast) -> bool:
        if not pair.open:
            return pair.verdict != "worse" and not pair.less_work
        is_long = len(pair.differences) >= FEWEST_FOR_SAME
        return is_long and pair.is_below(margins * pair.scale.margin, pair.alpha)

    return bool(group.overall) and not group.suspicious and all(map(is_harmless, group.overall))
