"""The search along one axis whose ends are known to differ."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from regbisect.domain.caveats import Caveat
from regbisect.domain.events import Narrowed
from regbisect.domain.launch import Launch, Stage, StageKind
from regbisect.domain.target import TargetId
from regbisect.search.axis import Axis
from regbisect.search.rounds import Rounds, Trial
from regbisect.stats.assess import ALPHA, Contrast
from regbisect.stats.belief import Belief, Gap, Sample, is_closed
from regbisect.stats.scale import Scale

_WORTH_CONFIRMING = 0.8
_WORTH_PURSUING = 0.3
_MOST_REFUTED = 3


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
        self.launches: list[Launch] = []
        self._prior = axis.prior()
        self._position: dict[TargetId, int] = {}
        self._confirmations: dict[Gap, Trial] = {}
        self._broken: set[int] = set()

    def steps(self, span: Gap, size: float) -> Iterator[Step]:
        """Every step in a span whose ends differ by `size`.

        If a step was undone and the slowdown is back after that, the step is history, and the
        search goes on from there instead.
        """
        if not (step := self._locate(span, size)):
            return
        undone = self.axis.undone_at(step.gap[1]) if step.is_single else None
        if undone is not None and (again := self.rise((undone, span[1]), size)):
            yield from self.steps(*again)
            cured = again[1] > size - step.proof.estimate / 2
            if not cured:
                yield step
            rest = [(span[0], step.gap[0])]
        else:
            yield step
            rest = [(span[0], step.gap[0]), (step.gap[1], span[1])]
        for part in rest:
            if self._hints_at_step(part) and (more := self.rise(part, size)):
                yield from self.steps(*more)

    def rise(self, span: Gap, whole: float) -> tuple[Gap, float] | None:
        """The span and the size of its step, if fresh launches show one.

        An end that cannot be measured says nothing, so a neighbour takes its place.
        """
        (old, new), tries = span, 0
        negligible = max(self.scale.margin, min(whole / 4, 4 * self.scale.margin))
        while old < new:
            trial = self._trial("ends", (old, new), ALPHA)
            while not trial.over(negligible):
                self.launches += trial.play()
                so_far = trial.contrast
                if len(so_far.differences) >= 6 and so_far.estimate < self.scale.margin:
                    return None
            if trial.contrast.verdict == "worse":
                return (old, new), trial.contrast.estimate
            if not self._note_broken((old, new)):
                break
            stride = 2 ** max(0, (tries := tries + 1) - 4)
            old, new = old + stride * (old in self._broken), new - stride * (new in self._broken)
        return None

    def _locate(self, span: Gap, size: float) -> Step | None:
        lab = self.rounds.lab
        stage = self.rounds.stage("search", *map(self._target, span))
        halvings = math.log2(span[1] - span[0]) + 2
        refuted: set[Gap] = set()
        for number in range(round(halvings * max(20, self.rounds.budget.rounds / 2))):
            belief = self._belief(span, size)
            self._tell(belief)
            gap = belief.leader
            closed = is_closed(gap, self._broken)
            if closed and gap in refuted:
                break
            if closed and belief.confidence >= _WORTH_CONFIRMING:
                trial = self._confirm(gap, span, size)
                if trial.contrast.verdict == "worse":
                    return Step(self.axis, gap, trial.stage, trial.contrast)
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
                position = build[0]
            self.launches += self.rounds.play(stage, number, [self._target(position)])
            if self._note_broken([position]) and position in span:
                break
        return self._give_up(span, size)

    def _confirm(self, gap: Gap, span: Gap, size: float) -> Trial:
        """Test a suspect on fresh launches, for as long as it stays a suspect."""
        trial = self._confirmation(gap)
        while not trial.over(self._negligible(size)):
            self.launches += trial.play()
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

    def _give_up(self, span: Gap, size: float) -> Step | None:
        belief = self._belief(span, size)
        if not (gradual := belief.looks_gradual()):
            suspects = belief.credible(0.99)
            trial = self._confirmation(suspects)
            if trial.finish(self._negligible(size)).verdict == "worse":
                return Step(self.axis, suspects, trial.stage, trial.contrast)
        ends = tuple(map(self.axis.label, span))
        self.rounds.tell(Caveat("gradual" if gradual else "unresolved", ends))
        return None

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
        self._broken |= lost
        return bool(lost)

    def _belief(self, span: Gap, size: float) -> Belief:
        return Belief(self._samples(span, size), self._prior, size)

    def _samples(self, span: Gap, size: float) -> list[Sample]:
        samples = [
            (position, level)
            for launch in self.launches
            if span[0] <= (position := self._position.get(launch.target, -1)) <= span[1]
            and (position not in self._broken or position in span)
            and not math.isnan(level := self.scale.level(launch.outcome))
        ]
        # A timeout lands on the slow side's level, or one step from the fast side's.
        finite = [level for _, level in samples if math.isfinite(level)] or [0]
        fast_end = span[0] if self.scale.direction > 0 else span[1]
        fast = [level for at, level in samples if at == fast_end and math.isfinite(level)]
        timeout = float(np.median(fast or finite)) + self.scale.direction * size
        return [Sample(at, level if math.isfinite(level) else timeout) for at, level in samples]

    def _hints_at_step(self, span: Gap) -> bool:
        """Whether the launches so far make a second step in this span worth a fresh test."""
        samples = self._samples(span, self.scale.timeout_size)
        old, new = (np.array([s.level for s in samples if s.position == end]) for end in span)
        if span[0] == span[1] or not len(old) or not len(new):
            return False
        rise = float(np.median(new) - np.median(old))
        spread = 1.5 * np.median(np.abs(np.append(old - np.median(old), new - np.median(new))))
        error = 1.25 * float(spread) * math.sqrt(1 / len(old) + 1 / len(new))
        return rise > max(self.scale.margin, 2 * error)
