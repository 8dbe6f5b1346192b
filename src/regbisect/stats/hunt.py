"""The search along one line of targets whose ends are known to differ."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from regbisect.domain.launch import Arm, Launch
from regbisect.stats.assess import ALPHA, Contrast
from regbisect.stats.belief import Belief, Gap, Sample, is_closed
from regbisect.stats.evidence import Floats, exceeds
from regbisect.stats.gauge import Gauge
from regbisect.stats.rounds import Referee

_WORTH_CONFIRMING = 0.8
_WORTH_PURSUING = 0.3
_MOST_REFUTED = 3


def stage_name(kind: str, old: Arm, new: Arm) -> str:
    return f"{kind} {old.target} {new.target}"


@dataclass(frozen=True)
class Found:
    """A step that fresh launches confirmed. The gap is wider than one if it cannot be narrowed."""

    gap: Gap
    proof: Contrast

    @property
    def is_single(self) -> bool:
        return self.gap[1] - self.gap[0] == 1


@dataclass(frozen=True)
class NotFound:
    reason: Literal["gradual", "unresolved"]
    span: Gap


@dataclass
class Duel:
    """Fresh rounds of two arms. It can be left and taken up again without losing validity."""

    referee: Referee
    kind: str
    old: Arm
    new: Arm
    gauge: Gauge
    alpha: float = ALPHA
    launches: list[Launch] = field(default_factory=list)
    rounds: int = 0

    @property
    def contrast(self) -> Contrast:
        old, new = (
            {each.round: each for each in self.launches if each.arm == arm}
            for arm in (self.old, self.new)
        )
        differences = self.gauge.differences(old, new)
        return Contrast(self.old, self.new, self.gauge, self.alpha, differences)

    def play(self) -> list[Launch]:
        arms = [self.old, self.new]
        self.referee.lab.prepare(arms)
        played = list(self.referee.round(stage_name(self.kind, *arms), self.rounds, arms))
        self.launches += played
        self.rounds += 1
        return played

    def over(self, negligible: float) -> bool:
        """Decided, out of budget, or shown to be smaller than `negligible`."""
        contrast, budget = self.contrast, self.referee.budget
        return (
            contrast.verdict != "inconclusive"
            or exceeds(-contrast.differences, -negligible, 0.1)
            or self.rounds >= budget.rounds
            or sum(launch.seconds for launch in self.launches) >= budget.seconds
            or not all(map(self.referee.lab.testable, (self.old, self.new)))
        )

    def finish(self, negligible: float) -> Contrast:
        while not self.over(negligible):
            self.play()
        return self.contrast


class Hunt:
    """Finds steps on `gauge` along `line`. `prior[p]` weighs position `p` as the culprit."""

    def __init__(
        self,
        referee: Referee,
        line: Sequence[Arm],
        gauge: Gauge,
        prior: Floats | None = None,
        watch: Callable[[Belief], None] = lambda belief: None,
    ) -> None:
        self.referee = referee
        self.line = line
        self.gauge = gauge
        self.launches: list[Launch] = []
        self._prior = np.ones(len(line)) if prior is None else prior.copy()
        self._watch = watch
        self._position = {arm: position for position, arm in enumerate(line)}
        self._confirmations: dict[Gap, Duel] = {}
        self._broken: set[int] = set()

    def steps(
        self, span: Gap, size: float, undone_at: Callable[[Found], int | None] = lambda found: None
    ) -> Iterator[Found | NotFound]:
        """Every step in a span whose ends differ by `size`.

        `undone_at` gives the position that reverted a step. If the slowdown is back after that,
        the step is history, and the search goes on from there instead.
        """
        found = self._locate(span, size)
        if isinstance(found, NotFound):
            yield found
            return
        revert = undone_at(found)
        if revert is not None and (again := self.differs((revert, span[1]), size)):
            yield from self.steps((revert, span[1]), again, undone_at)
            cured = again > size - found.proof.estimate / 2
            if not cured:
                yield found
            rest = [(span[0], found.gap[0])]
        else:
            yield found
            rest = [(span[0], found.gap[0]), (found.gap[1], span[1])]
        for part in rest:
            if self._hints_at_step(part) and (more := self.differs(part, size)):
                yield from self.steps(part, more, undone_at)

    def differs(self, span: Gap, whole: float) -> float | None:
        """The size of the step across a span, if fresh launches show one."""
        if span[0] >= span[1]:
            return None
        duel = Duel(self.referee, "ends", self.line[span[0]], self.line[span[1]], self.gauge)
        negligible = max(self.gauge.margin, min(whole / 4, 4 * self.gauge.margin))
        while not duel.over(negligible):
            self.launches += duel.play()
            so_far = duel.contrast
            if len(so_far.differences) >= 6 and so_far.estimate < self.gauge.margin:
                return None
        return duel.contrast.estimate if duel.contrast.verdict == "worse" else None

    def _locate(self, span: Gap, size: float) -> Found | NotFound:
        lab = self.referee.lab
        stage = stage_name("search", self.line[span[0]], self.line[span[1]])
        halvings = math.log2(span[1] - span[0]) + 2
        refuted: set[Gap] = set()
        for number in range(round(halvings * max(20, self.referee.budget.rounds / 2))):
            belief = self._belief(span, size)
            self._watch(belief)
            gap = belief.leader
            closed = is_closed(gap, self._broken)
            if closed and gap in refuted:
                break
            if closed and belief.confidence >= _WORTH_CONFIRMING:
                duel = self._confirm(gap, span, size)
                if duel.contrast.verdict == "worse":
                    return Found(gap, duel.contrast)
                if duel.over(self._negligible(size)) and not self._note_broken(gap):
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
            arm = self.line[position]
            lab.prepare([arm])
            if lab.testable(arm):
                self.launches.append(lab.launch(arm, stage, number))
            if self._note_broken([position]) and position in span:
                break
        return self._give_up(span, size)

    def _confirm(self, gap: Gap, span: Gap, size: float) -> Duel:
        """Test a suspect on fresh launches, for as long as it stays a suspect."""
        duel = self._confirmation(gap)
        while not duel.over(self._negligible(size)):
            self.launches += duel.play()
            belief = self._belief(span, size)
            if gap not in belief.gaps or belief.mass[belief.gaps.index(gap)] < _WORTH_PURSUING:
                break
        return duel

    def _confirmation(self, gap: Gap) -> Duel:
        if gap not in self._confirmations:
            # Each further suspect gets less of the error rate; the shares sum to one.
            attempt = len(self._confirmations)
            share = 0.7 if attempt == 0 else 0.3 / (attempt * (attempt + 1))
            old, new = self.line[gap[0]], self.line[gap[1]]
            duel = Duel(self.referee, "confirm", old, new, self.gauge, ALPHA * share)
            self._confirmations[gap] = duel
        return self._confirmations[gap]

    def _give_up(self, span: Gap, size: float) -> Found | NotFound:
        belief = self._belief(span, size)
        if belief.looks_gradual():
            return NotFound("gradual", span)
        suspects = belief.credible(0.99)
        duel = self._confirmation(suspects)
        if duel.finish(self._negligible(size)).verdict == "worse":
            return Found(suspects, duel.contrast)
        return NotFound("unresolved", span)

    def _negligible(self, size: float) -> float:
        return max(self.gauge.margin, min(size / 5, 4 * self.gauge.margin))

    def _note_broken(self, positions: Sequence[int]) -> bool:
        lost = {each for each in positions if not self.referee.lab.testable(self.line[each])}
        self._broken |= lost
        return bool(lost)

    def _belief(self, span: Gap, size: float) -> Belief:
        return Belief(self._samples(span, size), self._prior, size)

    def _samples(self, span: Gap, size: float) -> list[Sample]:
        samples = [
            (position, level)
            for launch in self.launches
            if span[0] <= (position := self._position.get(launch.arm, -1)) <= span[1]
            and (position not in self._broken or position in span)
            and not math.isnan(level := self.gauge.level(launch.outcome))
        ]
        # A timeout lands on the slow side's level, or one step from the fast side's.
        finite = [level for _, level in samples if math.isfinite(level)] or [0]
        fast_end = span[0] if self.gauge.direction > 0 else span[1]
        fast = [level for at, level in samples if at == fast_end and math.isfinite(level)]
        timeout = float(np.median(fast or finite)) + self.gauge.direction * size
        return [Sample(at, level if math.isfinite(level) else timeout) for at, level in samples]

    def _hints_at_step(self, span: Gap) -> bool:
        """Whether the launches so far make a second step in this span worth a fresh test."""
        samples = self._samples(span, self.gauge.timeout_size)
        old, new = (np.array([s.level for s in samples if s.position == end]) for end in span)
        if span[0] == span[1] or not len(old) or not len(new):
            return False
        rise = float(np.median(new) - np.median(old))
        spread = 1.5 * np.median(np.abs(np.append(old - np.median(old), new - np.median(new))))
        error = 1.25 * float(spread) * math.sqrt(1 / len(old) + 1 / len(new))
        return rise > max(self.gauge.margin, 2 * error)
