"""The search for one step along an axis whose ends are known to differ."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from statistics import median
from typing import Any

import numpy as np

from regbisect.domain.events import Narrowed
from regbisect.domain.launch import Stage
from regbisect.domain.messages import Code, Message
from regbisect.search.axis import Axis
from regbisect.search.builds import stands_out
from regbisect.search.trail import Trail
from regbisect.search.trial import Ruling, Trial
from regbisect.stats import bars
from regbisect.stats.assess import ALPHA
from regbisect.stats.belief import SUSPECT, Belief, Gap, is_closed
from regbisect.stats.contrast import Contrast
from regbisect.stats.scale import Scale

_REFUTED = 1e-3  # This much of its prior is left to a suspect that fresh rounds did not confirm.
_BUILDS_A_HALVING = 3  # After a false alarm at the ends, a search would build every commit.
_TO_SHOW = 6  # A hint gets so many rounds in which to show any rise at all.
_PATIENCE = 3  # The search for one step gets this many times a comparison's time.
_MOST_PROBES, _MOST_DOWNLOADS = 64, 4
# Probes get so many seconds. Releases get few, as each is a download of up to gigabytes.
_PROBING_BUILDS, _PROBING_RELEASES = 20 * 60, 60


@dataclass(frozen=True)
class Step:
    """A step that fresh launches confirmed. The gap is wider than one if it cannot be narrowed."""

    axis: Axis
    gap: Gap
    stage: Stage
    proof: Contrast
    rivals: tuple[int, ...] = ()  # These positions made such a step too, and may be the cause.

    @property
    def suspects(self) -> list[int]:
        return [*range(self.gap[0] + 1, self.gap[1] + 1), *self.rivals]

    @property
    def is_single(self) -> bool:
        return len(self.suspects) == 1


class LineSearch:
    def __init__(self, trial: Trial, axis: Axis, scale: Scale, trail: Trail | None = None) -> None:
        self.trial = trial
        self.axis = axis
        self.scale = scale
        self.trail = trail or Trail(axis, trial)
        self._prior = axis.prior()
        self._attempts: dict[Gap, int] = {}

    @cached_property
    def downhill(self) -> "LineSearch":
        """The search for the opposite change, which shares all launches with this one."""
        return LineSearch(self.trial.quiet(), self.axis, self.scale.reversed(), self.trail)

    def hint(self, span: Gap) -> float:
        return self.trail.hint(span, self.scale)

    def rise(self, span: Gap, whole: float, least: float = 0) -> tuple[Gap, float] | None:
        """The span and the size of its step, if fresh launches show one of at least `least`.

        An end that cannot be measured says nothing, so a neighbour takes its place.
        """
        old, new = span
        for stride in count(1):
            if old >= new:
                break
            ruling = self._ask_ends((old, new), whole, least)
            if ruling.answer == "above" and ruling.contrast.estimate >= least:
                return (old, new), ruling.contrast.estimate
            if not self.trail.find_broken((old, new), self.scale):
                break
            if old in self.trail.broken:
                old += stride
            if new in self.trail.broken:
                new -= stride
        return None

    def most_of(self, size: float) -> tuple[Gap, float] | None:
        """Returns the rise along the whole axis, if its ends differ by most of this size."""
        rise = self.rise((0, len(self.axis.names) - 1), size)
        if not rise:
            return None
        ruling = self._ask(rise[0], bars.half_of(size), kind="ends")
        return rise if ruling.answer == "above" else None

    def locate(self, span: Gap, size: float) -> Step | None:
        """Launches what tells most, until fresh rounds confirm a suspect or the budget is spent."""
        stage = self.trial.stage("search", *self.trail.targets(span))
        halvings = math.log2(span[1] - span[0]) + 2
        refuted: set[Gap] = set()
        most_tried = len(self.trail.tried) + _BUILDS_A_HALVING * halvings
        is_luck = False
        for number in count():
            if number >= self._most_samples(halvings):
                break
            self._bring_ends_here(stage, number, span)
            belief = self._belief(span, size)
            self._tell(belief)
            gap = belief.leader
            is_narrow = is_closed(gap, self.trail.broken)
            if is_narrow and gap in refuted:
                break
            if not is_narrow or belief.confidence < SUSPECT:
                position = self._most_telling(belief, may_build=len(self.trail.tried) < most_tried)
                if self._sample(stage, number, span, position):
                    continue
                break
            ruling = self._confirm(gap, size, within=span)
            if ruling.answer == "above":
                if self._stands_out(gap, ruling, size):
                    return self._step(gap, ruling)
                is_luck = True
                if ruling.contrast.estimate > size / 2:
                    break
            if not (ruling.is_withdrawn or self.trail.find_broken(gap, self.scale)):
                refuted.add(gap)
                self._prior[gap[0] + 1 : gap[1] + 1] *= _REFUTED
        return self._give_up(span, size, is_luck=is_luck)

    def probes_within(self, span: Gap) -> list[int]:
        """As many positions as there is time to build and launch, spread over the span."""
        if self.scale.batch > 1:
            return []
        allowed = _PROBING_BUILDS if self.axis.is_built_here else _PROBING_RELEASES
        seconds = min(allowed, self.trial.budget.seconds)
        launch = median(launch.seconds for launch in self.trail.launches)
        probe = launch * (1 + self.trial.lab.build_cost())
        most = _MOST_PROBES if self.axis.is_built_here else _MOST_DOWNLOADS
        number = min(most, span[1] - span[0] - 1)
        if number * probe > seconds:
            number = int(seconds / probe)
        return [round(position) for position in np.linspace(*span, number + 2)[1:-1]]

    def odd_one(self, span: Gap, probes: list[int]) -> int | None:
        """Launches the probes, and returns the position that is least like the span's start."""
        stage = self.trial.stage("probe", *self.trail.targets(span))
        for position in probes:
            self.trail.learn(self.trial.sample(stage, 0, [self.trail.target(position)]))
        levels = self.trail.levels(self.trail.launches, self.scale)
        if span[0] not in levels:
            return None
        start = median(levels[span[0]])
        inside = [position for position in levels if span[0] < position < span[1]]
        return max(inside, key=lambda position: abs(median(levels[position]) - start), default=None)

    def _most_samples(self, halvings: float) -> float:
        """A search needs a few samples for each halving, however low the limit on rounds is."""
        budget = self.trial.budget
        seconds = self.scale.batch * median(launch.seconds for launch in self.trail.launches)
        by_rounds = halvings * max(budget.rounds / 2, bars.QUIET_ROUNDS)
        by_time = max(halvings * budget.fewest, _PATIENCE * budget.seconds / seconds)
        return min(by_rounds, by_time)

    def _ask_ends(self, span: Gap, whole: float, least: float) -> Ruling:
        def is_pointless(contrast: Contrast) -> bool:
            self.trail.learn(contrast.launches)
            if not len(contrast.differences):
                return self.trail.find_broken(span, self.scale)
            is_slight = contrast.estimate < max(least, self.scale.margin)
            return len(contrast.differences) >= _TO_SHOW and is_slight

        return self._ask(span, bars.step_of(whole, self.scale), kind="ends", withdraws=is_pointless)

    def _confirm(self, gap: Gap, size: float, within: Gap | None = None) -> Ruling:
        """Asks on fresh launches. A search `within` a span asks only while it suspects the gap."""

        def is_no_suspect(contrast: Contrast) -> bool:
            self.trail.learn(contrast.launches)
            return within is not None and self._belief(within, size).chance(gap) < SUSPECT

        if self.trial.lab.builders > 1 and gap[1] - gap[0] == 1:
            reverted = self.axis.reverted_at_end(gap[1])
            self.trial.lab.expect([reverted] if reverted else [])
        attempt = self._attempts.setdefault(gap, len(self._attempts))
        bar = bars.step_of(size, self.scale)
        return self._ask(gap, bar, attempt=attempt, withdraws=is_no_suspect)

    def _ask(self, gap: Gap, bar: bars.Bar, **how: Any) -> Ruling:
        """Asks the trial about two positions, and keeps their launches in the trail."""
        old, new = self.trail.targets(gap)
        ruling = self.trial.ask(old, new, self.scale, bar, **how)
        self.trail.learn(ruling.contrast.launches)
        return ruling

    def _sample(self, stage: Stage, number: int, span: Gap, position: int) -> bool:
        """Launches one position, and returns whether the search can go on."""
        target = self.trail.target(position)
        launches = self.trial.sample(stage, number, [target], self.scale.batch)
        self.trail.learn(launches)
        if self.trail.find_broken([position], self.scale):
            return position not in span
        return bool(launches)

    def _bring_ends_here(self, stage: Stage, number: int, span: Gap) -> None:
        """After a cluster has lost a machine, the ends are measured on the one in its place."""
        for end in filter(self.trail.is_elsewhere, span):
            target = self.trail.target(end)
            self.trail.learn(self.trial.sample(stage, -1 - number, [target], self.scale.batch))

    def _most_telling(self, belief: Belief, *, may_build: bool) -> int:
        lab = self.trial.lab
        built, gain = belief.best_relaunch()
        build = belief.best_build(self.trail.broken, lab.build_cost()) if may_build else None
        if not build or build[1] <= gain:
            return built
        ahead = self._built_ahead(belief) if lab.builders > 1 else None
        return ahead or build[0]

    def _built_ahead(self, belief: Belief) -> int | None:
        """With several builders, take one that was ordered already, or the first of a new order."""
        chances = belief.by_position()
        first, last = belief.credible(1 - ALPHA)
        imbalance = np.abs(np.cumsum(chances) - 1 / 2)

        def best() -> int | None:
            ordered = sorted(self.axis.ordered - self.trail.tried)
            waiting = [position for position in ordered if first < position < last]
            return min(waiting, key=lambda position: imbalance[position], default=None)

        if best() is None:
            self.axis.order_ahead(self.trial.lab, chances, self.trial.lab.builders)
        return best()

    def _give_up(self, span: Gap, size: float, *, is_luck: bool) -> Step | None:
        """A range that fresh rounds confirm is still an answer."""
        belief = self._belief(span, size)
        code: Code = "unresolved"
        if belief.looks_gradual():
            code = "gradual"
        elif is_luck:
            code = "build_noise"
        else:
            suspects = belief.credible(1 - ALPHA)
            ruling = self._confirm(suspects, size)
            if ruling.answer == "above":
                if self._stands_out(suspects, ruling, size):
                    return self._step(suspects, ruling)
                code = "build_noise"
        self.trial.tell(Message(code, tuple(map(self.axis.label, span))))
        return None

    def _step(self, gap: Gap, ruling: Ruling) -> Step:
        self.trail.steps.add(gap)
        return Step(self.axis, gap, ruling.stage, ruling.contrast)

    def _stands_out(self, gap: Gap, ruling: Ruling, whole: float) -> bool:
        if not self.axis.is_built_here:
            return True
        # A search picks the largest of the builds' differences, so an excess counts only half.
        step = ruling.contrast.estimate
        size = (step + min(step, whole)) / 2
        return stands_out(self.trial, self.trail, self.scale, gap, size)

    def _tell(self, belief: Belief) -> None:
        before, last = belief.credible(1 - ALPHA)
        chances = belief.by_position()
        leaders = sorted(range(before + 1, last + 1), key=lambda position: -chances[position])[:3]
        suspects = [(self.axis.label(position), chances[position]) for position in leaders]
        ends = self.axis.label(before), self.axis.label(last)
        self.trial.tell(Narrowed(self.axis.noun, last - before, ends, suspects))

    def _belief(self, span: Gap, size: float) -> Belief:
        return Belief(self.trail.samples(span, size, self.scale), self._prior, size)
