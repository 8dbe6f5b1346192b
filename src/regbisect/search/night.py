"""One night of a watch: a short table of three builds, and a full search for what looks worse."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean

import numpy as np

from regbisect.domain.history import Reading
from regbisect.domain.launch import Stage, completed
from regbisect.domain.target import TargetId
from regbisect.search.budget import Budget
from regbisect.search.line import Step
from regbisect.search.order import TURN
from regbisect.search.trial import Trial
from regbisect.stats import bars, trend
from regbisect.stats.agreement import contrast_of
from regbisect.stats.assess import Assessment, Rules
from regbisect.stats.contrast import Contrast
from regbisect.stats.evidence import Floats, centre_of
from regbisect.stats.scale import Scale

_QUIET_LAUNCHES = 40  # A night without a suspicion takes no more.
_QUIET_SECONDS = 30 * 60
_FEWEST_ROUNDS = 6


@dataclass(frozen=True)
class Slowdown:
    """Fresh launches confirmed it. Without steps it is a creep, unless it came in one night."""

    ends: Contrast
    steps: Sequence[Step]


@dataclass
class Watch:
    """`last` is the head of the night before, and may be the base."""

    trial: Trial
    stage: Stage
    rules: Rules
    base: TargetId
    last: TargetId
    head: TargetId
    names: Mapping[TargetId, str]
    locate: Callable[[Contrast], Sequence[Step]]

    @cached_property
    def table(self) -> Assessment:
        group = tuple(dict.fromkeys([self.base, self.last, self.head]))
        rounds = _QUIET_LAUNCHES // max(2, len(group)) // TURN * TURN
        if len(group) == 1:
            launches = self.trial.sample(self.stage, 0, group, batch=rounds // 2)
            return Assessment(group, launches, self.rules)
        brief = replace(self.trial, budget=Budget(rounds, _QUIET_SECONDS, fewest=_FEWEST_ROUNDS))
        return brief.settle_all(self.stage, {group: self.rules}, self._is_settled)[0]

    def reading(self, scale: Scale, earlier: Sequence[Reading]) -> Reading:
        """`earlier` holds the nights since the machine or the benchmark last changed."""
        levels = {
            self.names[target]: centre_of(own)
            for target in self.table.targets
            if len(own := self._levels(target, scale))
        }
        head, last = self._contrast(self.base, self.head, scale), None
        if self.last not in (self.base, self.head) and self.last in self.table.targets:
            last = self._contrast(self.base, self.last, scale)
        errors = [trend.error_of(contrast) for contrast in (head, last) if contrast]
        if self.head == self.base:
            own = self._levels(self.head, scale)
            errors = [float(own.std() * np.sqrt(2 / len(own))) if len(own) else 0]
        level = levels.get(self.names[self.head])
        return Reading(
            value=None if level is None else scale.natural(level),
            unit=scale.metric.unit,
            higher_is_better=scale.metric.higher_is_better,
            is_relative=scale.relative,
            error=fmean(errors),
            head=head.estimate,
            last=last.estimate if last else None,
            base_trend=0,
            next_trend=0,
            levels=levels,
            shift=trend.shift(levels, earlier),
        )

    def slowdowns(
        self, scale: Scale, tonight: Reading, earlier: Sequence[Reading]
    ) -> Iterator[Slowdown]:
        """`earlier` holds the nights with the same base."""
        since_last, since_base = (
            self._contrast(old, self.head, scale) for old in (self.last, self.base)
        )
        shown = [one.estimate for one in (since_last, since_base) if _is_alarming(one)]
        size = max([trend.suspected(tonight, earlier, scale.margin), *shown])
        if self.head == self.base or size <= 0:
            return
        recent = None
        if self.last != self.base and since_last.estimate > size / 3:
            recent = self._confirmed(self.last, self.head, scale, size)
        if not recent:
            if whole := self._confirmed(self.base, self.head, scale, size):
                yield Slowdown(whole, self.locate(whole))
            return
        yield Slowdown(recent, self.locate(recent))
        # The base moves on now, which would hide what had built up before this night.
        before = fmean([*(reading.head for reading in earlier[-3:]), tonight.last or 0])
        if before > scale.margin and (
            older := self._confirmed(self.base, self.last, scale, before)
        ):
            yield Slowdown(older, self.locate(older))

    def gain(self, scale: Scale, tonight: Reading, earlier: Sequence[Reading]) -> Contrast | None:
        """The head against the base, if fresh launches confirm that it is better."""
        size = trend.suspected(tonight, earlier, scale.margin, sign=-1)
        if self.head == self.base or size <= 0:
            return None
        return self._confirmed(self.base, self.head, scale.reversed(), size)

    def _confirmed(
        self, old: TargetId, new: TargetId, scale: Scale, size: float
    ) -> Contrast | None:
        trial = replace(self.trial, phase=f"ends {old}..{new}")  # Each pair may get a search.
        ruling = trial.ask(old, new, scale, bars.step_of(size, scale), kind="ends")
        return ruling.contrast if ruling.answer == "above" else None

    def _contrast(self, old: TargetId, new: TargetId, scale: Scale) -> Contrast:
        rounds = self.table.rounds
        return contrast_of(old, new, scale, self.rules.alpha, rounds[old], rounds[new])

    def _levels(self, target: TargetId, scale: Scale) -> Floats:
        outcomes = completed(self.table.rounds[target].values())
        levels = np.array([scale.level(outcome) for outcome in outcomes])
        return np.asarray(levels[np.isfinite(levels)])

    def _is_settled(self, table: Assessment) -> bool:
        """A quiet machine needs few rounds, and a clear slowdown is measured anew anyway."""
        if table.overall[0].rounds < _FEWEST_ROUNDS:
            return all(contrast.is_final for contrast in table.overall)
        heads = [contrast for contrast in table.overall if contrast.new == self.head]
        if any(contrast.verdict == "worse" for contrast in heads):
            return True
        return all(contrast.verdict == "same" for contrast in heads)


def _is_alarming(contrast: Contrast) -> bool:
    """Stalls and lost replies hardly move the usual launch."""
    return contrast.old != contrast.new and contrast.verdict == "worse"
