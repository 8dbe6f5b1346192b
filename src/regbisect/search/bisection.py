"""A whole bisection: show that the ends differ, and find the lasting steps between them."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from statistics import median

from regbisect.domain.caveats import Caveat
from regbisect.domain.launch import Stage
from regbisect.domain.metrics import LOST
from regbisect.search.axis import Axis, Without
from regbisect.search.line import LineSearch, Step
from regbisect.search.rounds import Rounds
from regbisect.stats.assess import Assessment, Rules
from regbisect.stats.belief import Gap
from regbisect.stats.contrast import Contrast
from regbisect.stats.evidence import exceeds
from regbisect.stats.scale import Scale

SPARE_SECONDS = 60
_MOST_OF_IT = 0.6  # of a step, which a branch that came in with it must show to take the blame
_ALIKE = 0.75  # the smaller of two steps ÷ the larger, if one undoes the other
_SMALL = 1 / 6  # of the change between the ends


def check_ends(
    rounds: Rounds, stage: Stage, rules: Rules, *, fix: bool, expected: float = 0
) -> Assessment:
    """With an `expected` step, stop as soon as a third of it is ruled out."""

    def settled(ends: Assessment) -> bool:
        if lead(ends, fix=fix):
            return True
        toward = -1 if fix else 1
        return (fix or not ends.doubts_a_request) and all(
            not pair.open or (expected and exceeds(-toward * pair.differences, -expected / 3, 0.01))
            for pair in ends.overall
        )

    return rounds.compare(stage, {stage.between: rules}, settled)[0]


def lead(assessment: Assessment, *, fix: bool) -> Contrast | None:
    """The step to follow. A time says more than a rate, and counts timeouts too."""
    steps = (step for step in assessment.steps if step.verdict == ("better" if fix else "worse"))
    return min(steps, key=lambda step: step.scale.metric.name == LOST, default=None)


def followed(ends: Contrast) -> Scale:
    """The scale on which the change between the ends is a rise."""
    scale = ends.scale.reversed() if ends.verdict == "better" else ends.scale
    return scale.batched(max(ends.stalls) / len(ends.differences)) if ends.intermittent else scale


def prove(rounds: Rounds, stage: Stage, step: Step, rules: Rules) -> bool | None:
    """Measure the new end, the same without the culprit, and the old end, together.

    Returns whether the revert helps, if that became clear.
    """
    _, reverted, _ = stage.between
    direction = step.proof.scale.direction

    def useless(gain: Contrast) -> bool:
        steady, size = step.proof.scale.batch == 1, _due(step.proof, gain)
        return steady and exceeds(direction * gain.differences, -size / 3, 0.01, gain.pairs.spread)

    def settled(trial: Assessment) -> bool:
        if len(followed := _on(trial, rules)) < 2:
            # The new end may time out with and without the culprit.
            return not rounds.lab.testable(reverted) or len(trial.rounds[reverted]) >= 6
        gain, whole = followed
        return not whole.open and (not gain.open or useless(gain))

    rounds.lab.prepare(stage.between)
    if not rounds.lab.testable(reverted):
        return None
    followed = _on(rounds.compare(stage, {stage.between: rules}, settled)[0], rules)
    if len(followed) < 2:
        return None
    return False if useless(followed[0]) else (followed[0].changed or None)


def _due(step: Contrast, gain: Contrast) -> float:
    """What a revert should gain. Where costs add up, an early step is a small part of the end."""
    scale, size = step.scale, step.estimate
    before, end = (
        [level for one in side.values() if math.isfinite(level := scale.level(one.outcome))]
        for side in (step.before, gain.before)
    )
    if not (scale.relative and before and end):
        return size
    share = math.exp(scale.direction * (median(before) - median(end)))
    left = 1 - share * math.expm1(scale.direction * size)
    return min(size, abs(math.log(left))) if left > 0 else size


def _on(trial: Assessment, rules: Rules) -> list[Contrast]:
    return [pair for pair in trial.overall if (pair.scale.metric.name,) == rules.primary]


def bisect(
    rounds: Rounds,
    axis: Axis,
    ends: Contrast,
    *,
    old_label: str = "",
    thorough: bool = False,
    spare_seconds: float = 0,
    found: Callable[[Step], None] = lambda step: None,
    revert_helps: Callable[[Step], bool | None] = lambda step: None,
) -> list[Step]:
    """The lasting steps that make the change between the ends. The old end may lie off the axis.

    `found` hears of each step as soon as it is confirmed. Only a `thorough` search goes after a
    small remainder. `spare_seconds` go into looking for the end of a step that has no proof.
    """
    search = LineSearch(rounds, axis, followed(ends))
    search.learn([*ends.before.values(), *ends.after.values()])
    span, size, base = (0, len(axis.names) - 1), abs(ends.estimate), axis.target(0)
    if not (rise := (span, size) if base == ends.old else search.rise(span, size)):
        measured = rounds.lab.testable(base)
        labels = axis.label(0), old_label
        rounds.tell(Caveat("other_branch" if measured else "untestable_base", labels))
        return []
    return _Steps(search, *rise, thorough, found, revert_helps, spare_seconds).lasting()


@dataclass
class _Steps:
    """All the steps along one axis, up and down. A fall can show a rise to have been temporary."""

    search: LineSearch
    span: Gap
    size: float
    thorough: bool
    found: Callable[[Step], None]
    revert_helps: Callable[[Step], bool | None]
    spare_seconds: float = 0
    _rises: dict[Gap, Step] = field(default_factory=dict, init=False)
    _falls: dict[Gap, Step] = field(default_factory=dict, init=False)
    _culprits: dict[Gap, list[Step]] = field(default_factory=dict, init=False)
    _undone: dict[Gap, Gap] = field(default_factory=dict, init=False)  # a rise → what ended it
    _helps: dict[Gap, bool | None] = field(default_factory=dict, init=False)
    _cuts: set[Gap] = field(default_factory=set, init=False)
    _probes: set[Gap] = field(default_factory=set, init=False)  # where history suggests a fall
    _examined: set[Gap] = field(default_factory=set, init=False)

    def lasting(self) -> list[Step]:
        self._examined.add(self.span)
        self._locate(self.span, self.size)
        self._explain()
        while unproved := [gap for gap in self._standing() if gap not in self._helps]:
            self._prove(unproved[0])
            self._explain()
        standing, tell = self._standing(), self.search.rounds.tell
        for fall in self._unmatched():
            rivals = [gap for gap in self._matches(fall) if gap < fall and not self._helps[gap]]
            if len(rivals) > 1:
                tell(Caveat("ambiguous", tuple(map(self._label, (*rivals[:2], fall)))))
                standing = [gap for gap in standing if gap not in rivals]
        for rise, fall in self._undone.items():
            first, last = sorted((rise, fall))
            about = self.search.axis.names[rise[1]]
            tell(Caveat("temporary", (self._label(first), self._label(last)), about=about))
        return [step for gap in standing for step in self._culprits[gap]]

    def _locate(self, span: Gap, size: float) -> Gap | None:
        if not (step := self.search.locate(span, size)):
            return None
        self._rises[gap := step.gap] = step
        self._cuts.add(gap)
        self._culprits[gap] = [*self._within(step)] or [step]
        if _ALIKE * step.proof.estimate < 1.5 * self.size:  # a larger one is probably temporary
            for culprit in self._culprits[gap]:
                self.found(culprit)
        later = step.axis.undone_at(gap[1]) if step.is_single else None
        if later is not None and later <= self.span[1]:
            self._probes.add((later - 1, later))
            self._fall((later - 1, later))
        return gap

    def _fall(self, span: Gap) -> Gap | None:
        downhill = self.search.downhill
        if (drop := downhill.rise(span, self.size)) and (step := downhill.locate(*drop)):
            self._falls[step.gap] = step
            self._cuts.add(step.gap)
            return step.gap
        return None

    def _explain(self) -> None:
        """Search each stretch between the known steps whose two ends seem to differ."""
        while part := next((part for part in self._parts() if part not in self._examined), None):
            self._examined.add(part)
            hint = self.search.hint(part)
            if hint < -_SMALL * self.size:
                self._fall(part)
            elif 0 < hint < _SMALL * self.size and self._standing() and not self.thorough:
                labels, share = tuple(map(self.search.axis.label, part)), hint / self.size
                self.search.rounds.tell(Caveat("remainder", labels, figures=(100 * share,)))
            elif hint > 0 and (rise := self.search.rise(part, hint)):
                self._locate(*rise)
        for fall in self._unmatched():
            matches = self._matches(fall)
            earlier = [gap for gap in matches if gap < fall]
            unproved = [gap for gap in earlier or matches[:1] if not self._helps.get(gap)]
            suspects = [gap for gap in unproved if self._helps.get(gap) is False] or unproved
            if len(suspects) == 1:
                self._undone[suspects[0]] = fall

    def _prove(self, gap: Gap) -> None:
        """If the end is as slow without a step, look for the one that makes it so."""
        helps = [self.revert_helps(step) for step in self._culprits[gap] if step.is_single]
        self._helps[gap] = any(helps) or (False if False in helps else None)
        if self._helps[gap] is None and not self._unmatched():
            end = min([old for old, _ in self._cuts if old >= gap[1]], default=self.span[1])
            odd = self.search.odd_one((gap[1], end), self.spare_seconds)
            if odd and abs(self.search.hint((gap[1], odd))) > self._rises[gap].proof.estimate / 2:
                self._cuts.add((odd, odd))
        if self._helps[gap] is not False:
            return
        if fall := next((fall for fall in self._unmatched() if gap in self._matches(fall)), None):
            self._undone[gap] = fall
            return
        search, culprit = self.search, self._culprits[gap][0]
        quiet = replace(search.rounds, tell=lambda event: None)
        without = LineSearch(
            quiet, Without(search.axis, culprit.axis, culprit.gap[1]), search.scale
        )
        rise = without.rise((gap[1], self.span[1]), self.size)
        if (step := rise and without.locate(*rise)) and step.gap not in self._rises:
            real = search.rise(step.gap, self.size)
            if not (real and self._locate(*real)):
                return
            self._explain()
        if step and gap not in self._undone and len(self._standing()) > 1:
            self._undone[gap] = step.gap

    def _within(self, step: Step) -> Iterator[Step]:
        search, size = self.search, step.proof.estimate
        for axis in step.axis.branches(step.gap[1]) if step.is_single else ():
            branch = LineSearch(search.rounds, axis, search.scale)
            rise = branch.rise((0, len(axis.names) - 1), size)
            if rise and rise[1] > _MOST_OF_IT * size:
                search.rounds.tell(Caveat("merged_branch", (self._label(step.gap),)))
                inner = _Steps(branch, *rise, self.thorough, self.found, lambda _: None)
                yield from inner.lasting()

    def _parts(self) -> Iterator[Gap]:
        start = self.span[0]
        yield from sorted(self._probes - self._cuts)
        for old, new in (*sorted(self._cuts | self._probes), (self.span[1], self.span[1])):
            if start < old:
                yield start, old
            start = max(start, new)

    def _standing(self) -> list[Gap]:
        return sorted(self._rises.keys() - self._undone.keys())

    def _unmatched(self) -> list[Gap]:
        return sorted(self._falls.keys() - self._undone.values())

    def _matches(self, fall: Gap) -> list[Gap]:
        """The rises that a fall may cancel. One that makes the ends differ all the same stays."""
        drop = self._falls[fall].proof.estimate
        return [
            gap
            for gap in self._standing()
            if self._alike(gap, fall) and self._rises[gap].proof.estimate - drop < self.size / 2
        ]

    def _alike(self, rise: Gap, fall: Gap) -> bool:
        smaller, larger = sorted(
            step.proof.estimate for step in (self._rises[rise], self._falls[fall])
        )
        return smaller > _ALIKE * larger

    def _label(self, gap: Gap) -> str:
        return self.search.axis.label(gap[1])
