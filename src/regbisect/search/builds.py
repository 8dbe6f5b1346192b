"""Launches the builds along an axis, to tell a step from the luck of one build."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from statistics import median

from regbisect.domain.launch import Launch
from regbisect.domain.messages import Message
from regbisect.domain.spec import VerdictSpec
from regbisect.search.order import TURN
from regbisect.search.trail import Trail
from regbisect.search.trial import Question, Series, Trial
from regbisect.stats.belief import Gap
from regbisect.stats.builds import chance_to_stand_out
from regbisect.stats.scale import Scale

_SURE = 0.97  # A step stands out with this chance, or nobody is blamed for it.
_MOST_SAMPLES = 8  # A sample takes a launch of every build, and gives luck another chance.


def stands_out(trial: Trial, trail: Trail, scale: Scale, gap: Gap, size: float) -> bool:
    """If the launches so far leave that open, all builds get rounds of their own."""
    built = trail.levels(trail.launches, scale)
    if len(built) <= len(gap):
        trial.tell(Message("few_builds", tuple(map(trail.axis.label, gap))))
        return True
    stage = trial.stage("builds", *trail.targets(gap))
    builds = _Builds(trial.series(stage, trail.targets(built)), trail, scale, gap, size)
    if builds.reading <= _SURE:
        trial.play([builds])
    return builds.reading > _SURE


@dataclass(eq=False)
class _Builds(Question):
    series: Series
    trail: Trail
    scale: Scale
    gap: Gap
    size: float

    @cached_property
    def reading(self) -> float:
        """The chance that the step stands out. It takes two samples of a build to see its noise."""
        has_own = self._samples >= TURN
        return self._chance(self.series.launches if has_own else self.trail.launches)

    def is_settled(self) -> bool:
        return self.reading > _SURE or self._samples >= _MOST_SAMPLES

    @property
    def batch(self) -> int:
        return self.scale.batch

    @property
    def _samples(self) -> int:
        return self.series.rounds // self.batch

    def _chance(self, launches: Iterable[Launch]) -> float:
        levels = self.trail.levels(launches, self.scale)
        medians = {position: median(own) for position, own in levels.items()}
        squares = [(level - medians[at]) ** 2 for at, own in levels.items() for level in own]
        noise = math.sqrt(sum(squares) / max(1, len(squares) - len(medians)))
        others = [pair for pair in pairwise(levels) if not self._holds_a_step(pair)]
        differences = [medians[new] - medians[old] for old, new in others]
        samples = [(len(levels[old]), len(levels[new])) for old, new in others]
        # Builds differ by shares of their level, and a margin stands for the default share.
        unit = 1 if self.scale.relative else self.scale.margin / VerdictSpec.margin
        shares = [difference / unit for difference in differences]
        return chance_to_stand_out(self.size / unit, shares, samples, noise / unit)

    def _holds_a_step(self, pair: Gap) -> bool:
        old, new = pair
        return any(old < last and first < new for first, last in (self.gap, *self.trail.steps))
