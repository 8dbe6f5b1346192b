"""The search along one axis whose ends are known to differ."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from regbisect.domain.caveats import Caveat, Code
from regbisect.domain.events import Narrowed
from regbisect.domain.launch import Launch, Stage, StageKind
from regbisect.domain.target import TargetId
from regbisect.search.axis import Axis
from regbisect.search.rounds import Rounds, Trial
from regbisect.stats.assess import ALPHA
from regbisect.stats.belief import Belief, Gap, Sample, is_closed
from regbisect.stats.builds import chance_to_stand_out
from regbisect.stats.contrast import Contrast
from regbisect.stats.scale import Scale

_WORTH_CONFIRMING = 0.8
_WORTH_PURSUING = 0.3
_MOST_REFUTED = 3
_PATIENCE = 3  # the search for one step gets this many times a comparison's time
_MOST_BUILD_ROUNDS, _MOST_PROBES = 30, 64
_SURE = 0.97  # that a step stands out from the other builds


@dataclass(frozen=True)
class Step:
    """A step that fresh launches confirmed. The gap is wider than one if it cannot be narrowed."""

    axis: Axis
    gap: Gap
    stage: Stage
    proof: Contrast

    @property
    def is_single(self) -> bool:
        return self.gap[1] - self.gap[0] == 1


class LineSearch:
    def __init__(self, rounds: Rounds, axis: Axis, scale: Scale) -> None:
        self.rounds = rounds
        self.axis = axis
        self.scale = scale
        self._launches: list[Launch] = []
        self._prior = axis.prior()
        self._position: dict[TargetId, int] = {}
        self._confirmations: dict[Gap, Trial] = {}
        self._broken: set[int] = set()
        self._steps: set[Gap] = set()

    @cached_property
    def downhill(self) -> "LineSearch":
        """The search for the opposite change, which shares all launches with this one."""
        twin = copy(self)
        twin.scale, twin._prior, twin._confirmations = self.scale.reversed(), self.axis.prior(), {}
        twin.rounds = replace(self.rounds, tell=lambda event: None)
        return twin

    def learn(self, launches: Iterable[Launch]) -> None:
        """A stage that is played again hands back the same launches."""
        known = {(one.stage, one.round, one.target) for one in self._launches}
        new = (one for one in launches if (one.stage, one.round, one.target) not in known)
        self._launches += sorted(new, key=lambda launch: (launch.round, launch.started))

    def rise(self, span: Gap, whole: float) -> tuple[Gap, float] | None:
        """The span and the size of its step, if fresh launches show one.

        An end that cannot be measured says nothing, so a neighbour takes its place.
        """
        (old, new), tries = span, 0
        negligible = max(self.scale.margin, min(whole / 4, 4 * self.scale.margin))
        while old < new:
            trial = self._trial("ends", (old, new), ALPHA)
            while not trial.over(negligible):
                self.learn(trial.play())
                so_far = trial.contrast
                if len(so_far.differences) >= 6 and so_far.estimate < self.scale.margin:
                    return None
                if not len(so_far.differences) and self._note_broken((old, new)):
                    break
            if trial.contrast.verdict == "worse":
                return (old, new), trial.contrast.estimate
            if not self._note_broken((old, new)):
                break
            stride = 2 ** max(0, (tries := tries + 1) - 4)
            old, new = old + stride * (old in self._broken), new - stride * (new in self._broken)
        return None

    def locate(self, span: Gap, size: float) -> Step | None:
        lab = self.rounds.lab
        stage = self.rounds.stage("search", *map(self._target, span))
        halvings = math.log2(span[1] - span[0]) + 2
        refuted: set[Gap] = set()
        budget, batch, spent, modest = self.rounds.budget, self.scale.batch, 0.0, False
        for number in range(round(halvings * max(20, budget.rounds / 2))):
            if spent > _PATIENCE * budget.seconds and number >= halvings * budget.fewest:
                break
            if lost := [end for end in span if self._is_elsewhere(end)]:
                self.learn(self.rounds.play(stage, -1 - number, [*map(self._target, lost)], 0))
            belief = self._belief(span, size)
            self._tell(belief)
            gap = belief.leader
            closed = is_closed(gap, self._broken)
            if closed and gap in refuted:
                break
            if closed and belief.confidence >= _WORTH_CONFIRMING:
                trial = self._confirm(gap, span, size)
                if trial.contrast.verdict == "worse":
                    if self._stands_out(gap, trial.contrast.estimate, size):
                        return self._step(gap, trial)
                    modest = True
                    if trial.contrast.estimate > size / 2:
                        break
                if trial.over(self._negligible(size)) and not self._note_broken(gap):
                    refuted.add(gap)
                    self._prior[gap[0] + 1 : gap[1] + 1] *= 1e-3
                if len(refuted) >= _MOST_REFUTED:
                    break
                continue
            position, gain = belief.best_relaunch()
            build = belief.best_build(self._broken, lab.build_cost())
            affordable = len(belief.gaps) < 3 * halvings
            if build and affordable and build[1] > gain:
                position = self._built_ahead(belief, build[0]) if lab.builders > 1 else build[0]
            for turn in range(number * batch, (number + 1) * batch):
                self.learn(played := self.rounds.play(stage, turn, [self._target(position)], 0))
                spent += sum(launch.seconds for launch in played)
            if self._note_broken([position]) and position in span:
                break
            if not played and position not in self._broken:
                break
        return self._give_up(span, size, modest=modest)

    def _built_ahead(self, belief: Belief, wanted: int) -> int:
        """With several builders, one that was ordered already; or else the first of a new order."""
        chances = belief.by_position()
        before, tried = np.cumsum(chances), {*self._position.values()}

        def best() -> int | None:
            left = (at for at in self.axis.ordered - tried if 0.15 < before[at] < 0.85)
            return min(left, key=lambda at: (abs(before[at] - 0.5), at), default=None)

        if best() is None:
            self.axis.order_ahead(self.rounds.lab, chances, self.rounds.lab.builders)
        return best() or wanted

    def _is_elsewhere(self, position: int) -> bool:
        """Measured only on a machine that has been lost since."""
        own = [launch for launch in self._launches if self._position.get(launch.target) == position]
        return bool(own) and all(launch.machine != self._launches[-1].machine for launch in own)

    def odd_one(self, span: Gap, seconds: float) -> int | None:
        """The position least like the span's start, of as many as there is time to launch."""
        launch = float(np.median([launch.seconds for launch in self._launches]))
        affordable = seconds / (launch * (1 + self.rounds.lab.build_cost()) + 1e-9)
        number = int(min(affordable, _MOST_PROBES, span[1] - span[0] - 1)) * (self.scale.batch == 1)
        stage = self.rounds.stage("probe", *map(self._target, span))
        for position in np.linspace(*span, number + 2)[1:-1].round().astype(int).tolist():
            self.learn(self.rounds.play(stage, 0, [self._target(position)], 0))
        levels = {at: np.median(own) for at, own in self._levels(self._launches).items()}
        inside = [at for at in levels if span[0] < at < span[1] and span[0] in levels]
        return max(inside, key=lambda at: abs(levels[at] - levels[span[0]]), default=None)

    def _confirm(self, gap: Gap, span: Gap, size: float) -> Trial:
        """Test a suspect on fresh launches, for as long as it stays a suspect."""
        trial, lab = self._confirmation(gap), self.rounds.lab
        if lab.builders > 1 and gap[1] - gap[0] == 1:
            lab.expect([*filter(None, [self.axis.reverted_at_end(gap[1])])])
        while not trial.over(self._negligible(size)):
            self.learn(trial.play())
            belief = self._belief(span, size)
            if gap not in belief.gaps or belief.mass[belief.gaps.index(gap)] < _WORTH_PURSUING:
                break
        return trial

    def _confirmation(self, gap: Gap) -> Trial:
        if gap not in self._confirmations:
            # Each further suspect gets less of the error rate; the shares sum to one.
            attempt = len(self._confirmations)
            share = 0.7 if attempt == 0 else 0.3 / (attempt * (attempt + 1))
            self._confirmations[gap] = self._trial("confirm", gap, ALPHA * share)
        return self._confirmations[gap]

    def _give_up(self, span: Gap, size: float, *, modest: bool) -> Step | None:
        belief = self._belief(span, size)
        if not (gradual := belief.looks_gradual()) and not modest:
            suspects = belief.credible(0.99)
            proof = (trial := self._confirmation(suspects)).finish(self._negligible(size))
            if proof.verdict == "worse" and not (
                modest := not self._stands_out(suspects, proof.estimate, size)
            ):
                return self._step(suspects, trial)
        code: Code = "gradual" if gradual else "build_noise" if modest else "unresolved"
        self.rounds.tell(Caveat(code, tuple(map(self.axis.label, span))))
        return None

    def _step(self, gap: Gap, trial: Trial) -> Step:
        self._steps.add(gap)
        return Step(self.axis, gap, trial.stage, trial.contrast)

    def _stands_out(self, gap: Gap, step: float, whole: float) -> bool:
        """If the launches so far leave that open, all builds get rounds of their own."""
        if not self.axis.is_built_here:
            return True
        step = (
            step + min(step, whole)
        ) / 2  # a search picks the largest of the builds' differences
        unit = 1 if self.scale.relative else 0.05 / self.scale.margin
        known, fresh = self._levels(self._launches), list[Launch]()
        if len(known) < 3:
            self.rounds.tell(Caveat("few_builds", tuple(map(self.axis.label, gap))))
            return True
        stage = self.rounds.stage("builds", *map(self._target, gap))
        chance, spent = self._chance(gap, unit * step, known, unit), 0.0
        for number in range(_MOST_BUILD_ROUNDS):
            affordable = number < self.rounds.budget.rounds_for(spent / max(1, number))
            if chance > _SURE or (number >= 4 and chance < 0.2) or not affordable:
                break
            turns = range(number * self.scale.batch, (number + 1) * self.scale.batch)
            for turn in turns:
                fresh += self.rounds.play(stage, turn, [*map(self._target, known)], spent)
            spent, levels = sum(launch.seconds for launch in fresh), self._levels(fresh)
            if min(map(len, levels.values()), default=0) >= 2:
                chance = self._chance(gap, unit * step, levels, unit)
        return chance > _SURE

    def _levels(self, launches: Iterable[Launch]) -> dict[int, list[float]]:
        levels, samples = defaultdict(list), self.scale.samples(launches)
        for launch, level in samples:
            if (
                launch.machine == samples[-1][0].machine
                and launch.target in self._position
                and math.isfinite(level)
            ):
                levels[self._position[launch.target]].append(level)
        return dict(sorted(levels.items()))

    def _chance(
        self, gap: Gap, step: float, levels: Mapping[int, list[float]], unit: float
    ) -> float:
        medians = {at: float(np.median(own)) for at, own in levels.items()}
        residuals = [level - medians[at] for at, own in levels.items() for level in own]
        freedom = len(residuals) - len(medians)
        noise = math.sqrt(float(np.square(residuals).sum()) / freedom) if freedom else 0
        others = [
            (old, new)
            for old, new in pairwise(levels)
            if not any(old < last and first < new for first, last in (gap, *self._steps))
        ]
        differences = [unit * (medians[new] - medians[old]) for old, new in others]
        errors = [
            unit * 1.2 * noise * math.sqrt(sum(1 / len(levels[at]) for at in pair))
            for pair in others
        ]
        return chance_to_stand_out(step, differences, errors)

    def _trial(self, kind: StageKind, gap: Gap, alpha: float) -> Trial:
        stage = self.rounds.stage(kind, *map(self._target, gap))
        return Trial(self.rounds, stage, self.scale, alpha)

    def _target(self, position: int) -> TargetId:
        self._position[target := self.axis.target(position)] = position
        return target

    def _tell(self, belief: Belief) -> None:
        (before, last), chances, label = (
            belief.credible(0.95),
            belief.by_position(),
            self.axis.label,
        )
        leaders = sorted(range(before + 1, last + 1), key=lambda at: -chances[at])[:3]
        suspects = [(label(at), chances[at]) for at in leaders]
        ends = label(before), label(last)
        self.rounds.tell(Narrowed(self.axis.noun, last - before, ends, suspects))

    def _negligible(self, size: float) -> float:
        return max(self.scale.margin, min(size / 5, 4 * self.scale.margin))

    def _note_broken(self, positions: Sequence[int]) -> bool:
        lost = {at for at in positions if not self.rounds.lab.testable(self._target(at))}
        for position in set(positions) - lost - self._broken:
            own = [one.outcome for one in self._launches if one.target == self._target(position)]
            levels = [self.scale.level(outcome) for outcome in own if not outcome.failure]
            if len(levels) >= 2 and all(map(math.isnan, levels)):
                self.rounds.tell(
                    Caveat(
                        "no_value", (self.axis.label(position),), terms=(self.scale.metric.name,)
                    )
                )
                lost.add(position)
        lost |= self._broken & set(positions)
        self._broken |= lost
        return bool(lost)

    def _belief(self, span: Gap, size: float) -> Belief:
        return Belief(self._samples(span, size), self._prior, size)

    def _samples(self, span: Gap, size: float) -> list[Sample]:
        machine = self._machine_for(span)
        samples = [
            (position, level)
            for launch, level in self.scale.samples(self._launches)
            if span[0] <= (position := self._position.get(launch.target, -1)) <= span[1]
            and (position not in self._broken or position in span)
            and not math.isnan(level)
            and launch.machine == machine
        ]
        # A timeout lands on the slow side's level, or one step from the fast side's.
        finite = [level for _, level in samples if math.isfinite(level)] or [0]
        fast_end = span[0] if self.scale.direction > 0 else span[1]
        fast = [level for at, level in samples if at == fast_end and math.isfinite(level)]
        timeout = float(np.median(fast or finite)) + self.scale.direction * size
        return [Sample(at, level if math.isfinite(level) else timeout) for at, level in samples]

    def _machine_for(self, span: Gap) -> str | None:
        """Levels from different machines are never mixed: the latest that measured both ends."""
        ends = (
            {one.machine for one in self._launches if self._position.get(one.target) == end}
            for end in span
        )
        both = set.intersection(*ends)
        return next((one.machine for one in reversed(self._launches) if one.machine in both), None)

    def hint(self, span: Gap) -> float:
        """The change across a span, if the launches so far make it worth a fresh test."""
        samples = self._samples(span, self.scale.timeout_size)
        old, new = (np.array([s.level for s in samples if s.position == end]) for end in span)
        if not len(old) or not len(new):
            return 0
        rise = float(np.median(new) - np.median(old))
        spread = 1.5 * np.median(np.abs(np.append(old - np.median(old), new - np.median(new))))
        error = 1.25 * float(spread) * math.sqrt(1 / len(old) + 1 / len(new))
        return rise if abs(rise) > max(self.scale.margin, 2 * error) else 0
