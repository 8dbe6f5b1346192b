"""A whole bisection: the lasting steps between two ends that differ."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from statistics import median

from regbisect.domain.events import Event
from regbisect.domain.launch import Stage
from regbisect.domain.messages import Message
from regbisect.domain.text import count
from regbisect.search.axis import Axis, Without
from regbisect.search.line import LineSearch, Step
from regbisect.search.trial import BARREN, Trial
from regbisect.stats import bars
from regbisect.stats.assess import Assessment, Rules
from regbisect.stats.belief import Gap
from regbisect.stats.contrast import Contrast
from regbisect.stats.scale import ByRound, Scale

_ALIKE = 0.75  # A fall may undo a rise if the smaller has this share of the larger.
_SMALL = 1 / 6  # A remainder under this share of the change is left for `resume`.
# After so many seconds of dear launches, so is any remainder under this share.
_FRUGAL_SECONDS, _MOST = 60, 2 / 3


@dataclass(frozen=True)
class Course:
    """How far a bisection goes, and who hears of it."""

    found: Callable[[Step], None] = lambda step: None  # A step is told here once it is confirmed.
    revert_helps: Callable[[Step], bool | None] = lambda step: None
    probes: bool = False  # The search looks for the end of a step that has no proof.
    thorough: bool = False  # Only a thorough search goes after a small remainder.
    guests: Sequence[int] = ()  # These positions played the trial's earlier rounds too.


def followed(ends: Contrast) -> Scale:
    """The scale on which the change between the ends is a rise."""
    scale = ends.scale.reversed() if ends.verdict == "better" else ends.scale
    if ends.intermittent:
        return scale.batched(max(ends.stalls) / len(ends.differences))
    return scale


def bisect(
    trial: Trial, axis: Axis, ends: Contrast, course: Course, old_label: str = ""
) -> list[Step]:
    """The old end may lie off the axis, on another branch."""
    search = LineSearch(trial, axis, followed(ends))
    search.trail.learn(ends.launches)
    guests = search.trail.targets(course.guests)
    search.trail.learn(launch for launch in trial.earlier if launch.target in guests)
    span, size, base = (0, len(axis.names) - 1), abs(ends.estimate), axis.target(0)
    rise = (span, size) if base == ends.old else search.rise(span, size)
    if not rise:
        labels = axis.label(0), old_label
        is_testable = trial.lab.testable(base)
        trial.tell(Message("other_branch" if is_testable else "untestable_base", labels))
        return []
    return _Steps(search, *rise, course).lasting()


@dataclass
class _Steps:
    """All the steps along one axis, up and down. A fall can show a rise to have been temporary."""

    search: LineSearch
    span: Gap
    size: float
    course: Course
    _rises: dict[Gap, Step] = field(default_factory=dict)
    _falls: dict[Gap, Step] = field(default_factory=dict)
    _culprits: dict[Gap, list[Step]] = field(default_factory=dict)
    _undone: dict[Gap, Gap] = field(default_factory=dict)  # A rise maps to the step that ended it.
    _helps: dict[Gap, bool | None] = field(default_factory=dict)
    _cuts: set[Gap] = field(default_factory=set)
    _hinted: set[Gap] = field(default_factory=set)  # The history suggests a fall here.
    _examined: set[Gap] = field(default_factory=set)

    def lasting(self) -> list[Step]:
        self._examined.add(self.span)
        for suspect in self.course.guests:  # A guest has rounds, even if a larger step follows.
            if (hint := self.search.hint((self.span[0], suspect))) > (1 - _MOST) * self.size:
                self._locate((self.span[0], suspect), hint)
        if not self._rises:
            self._locate(self.span, self.size)
        self._explain()
        while unproved := [gap for gap in self._standing() if gap not in self._helps]:
            self._prove(unproved[0])
            self._explain()
        for rise, fall in self._undone.items():
            labels = tuple(map(self._label, sorted((rise, fall))))
            self._tell(Message("temporary", labels, about=self.search.axis.names[rise[1]]))
        culprits = {gap: self._culprits[gap] for gap in self._standing()}
        for fall in self._unmatched():
            self._join_rivals(fall, culprits)
        return [step for steps in culprits.values() for step in steps]

    def _join_rivals(self, fall: Gap, culprits: dict[Gap, list[Step]]) -> None:
        """Of equal rises before one fall, timings cannot tell which lasts. So all are named."""
        rivals = [gap for gap in self._matches(fall) if gap < fall and not self._helps[gap]]
        rivals = [gap for gap in rivals if gap in culprits]
        if len(rivals) < 2:
            return
        first, *later = rivals
        self._tell(Message("ambiguous", tuple(map(self._label, (first, later[0], fall)))))
        positions = tuple(position for gap in later for position in self._rises[gap].suspects)
        culprits[first] = [replace(self._rises[first], rivals=positions)]
        for gap in later:
            del culprits[gap]

    def _locate(self, span: Gap, size: float) -> Gap | None:
        step = self.search.locate(span, size)
        if not step:
            return None
        gap = step.gap
        self._rises[gap] = step
        self._cuts.add(gap)
        self._culprits[gap] = list(self._within(step)) or [step]
        if step.proof.estimate < 2 * self.size:  # A larger step is probably temporary.
            for culprit in self._culprits[gap]:
                self.course.found(culprit)
        later = step.axis.undone_at(gap[1]) if step.is_single else None
        if later is not None and later <= self.span[1]:
            self._hinted.add((later - 1, later))
            self._locate_fall((later - 1, later))
        return gap

    def _locate_fall(self, span: Gap) -> None:
        downhill = self.search.downhill
        drop = downhill.rise(span, self.size, least=_SMALL * self.size)
        if drop and (step := downhill.locate(*drop)):
            self._falls[step.gap] = step
            self._cuts.add(step.gap)

    def _explain(self) -> None:
        """Searches each stretch between the known steps, and matches falls with rises."""
        while parts := [part for part in self._parts() if part not in self._examined]:
            self._examined.add(parts[0])
            self._examine(parts[0])
        for fall in self._unmatched():
            matches = self._matches(fall)
            earlier = [gap for gap in matches if gap < fall]
            unproved = [gap for gap in earlier or matches[:1] if not self._helps.get(gap)]
            suspects = [gap for gap in unproved if self._helps.get(gap) is False] or unproved
            if len(suspects) == 1:
                self._undone[suspects[0]] = fall

    def _examine(self, part: Gap) -> None:
        hint, small = self.search.hint(part), _SMALL * self.size
        is_slight = 0 < hint < small and not self.course.thorough
        is_put_off = 0 < hint < _MOST * self.size and self._is_out_of_time()
        if hint < -small:
            self._locate_fall(part)
        elif self._standing() and (is_slight or is_put_off):
            labels = tuple(map(self.search.axis.label, part))
            self._tell(Message("remainder", labels, figures=(100 * hint / self.size,)))
        elif hint > 0 and (rise := self.search.rise(part, hint)):
            self._locate(*rise)

    def _is_out_of_time(self) -> bool:
        spent = sum(launch.seconds for launch in self.search.trail.launches)
        return self.search.trial.budget.is_frugal and spent > _FRUGAL_SECONDS

    def _prove(self, gap: Gap) -> None:
        helps = [self.course.revert_helps(step) for step in self._culprits[gap] if step.is_single]
        if True in helps:
            self._helps[gap] = True
        elif False in helps:
            self._helps[gap] = False
            self._find_what_lasts(gap)
        else:
            self._helps[gap] = None
            self._probe_after(gap)

    def _probe_after(self, gap: Gap) -> None:
        """Without a proof, only the commits after a step can show that it was temporary."""
        if self._unmatched() or self._is_out_of_time():
            return
        end = min([old for old, _ in self._cuts if old >= gap[1]], default=self.span[1])
        probes = self.search.probes_within((gap[1], end)) if self.course.probes else []
        if probes:
            later = count(len(probes), f"later {self.search.axis.noun}")
            self._tell(Message("probing", (self._label(gap),), terms=(later,)))
        odd = self.search.odd_one((gap[1], end), probes)
        if odd and abs(self.search.hint((gap[1], odd))) > self._rises[gap].proof.estimate / 2:
            self._cuts.add((odd, odd))

    def _find_what_lasts(self, gap: Gap) -> None:
        """The end is as slow without this step, so look for the one that makes it so."""
        if falls := [fall for fall in self._unmatched() if gap in self._matches(fall)]:
            self._undone[gap] = falls[0]
            return
        search, culprit = self.search, self._culprits[gap][0]
        axis = Without(search.axis, culprit.axis, culprit.gap[1])
        without = LineSearch(search.trial.quiet(), axis, search.scale)
        rise = without.rise((gap[1], self.span[1]), self.size)
        step = without.locate(*rise) if rise else None
        if not step:
            return
        if step.gap not in self._rises:
            real = search.rise(step.gap, self.size)
            if not (real and self._locate(*real)):
                return
            self._explain()
        if gap not in self._undone and len(self._standing()) > 1:
            self._undone[gap] = step.gap

    def _within(self, step: Step) -> Iterator[Step]:
        """A branch that came in with a step takes the blame if it shows most of that step."""
        search, size = self.search, step.proof.estimate
        for axis in step.axis.branches(step.gap[1]) if step.is_single else ():
            branch = LineSearch(search.trial, axis, search.scale)
            if rise := branch.most_of(size):
                self._tell(Message("merged_branch", (self._label(step.gap),)))
                course = Course(self.course.found, thorough=self.course.thorough)
                yield from _Steps(branch, *rise, course).lasting()

    def _parts(self) -> Iterator[Gap]:
        yield from sorted(self._hinted - self._cuts)
        start, end = self.span
        for old, new in (*sorted(self._cuts | self._hinted), (end, end)):
            if start < old:
                yield start, old
            start = max(start, new)

    def _standing(self) -> list[Gap]:
        return sorted(self._rises.keys() - self._undone.keys())

    def _unmatched(self) -> list[Gap]:
        return sorted(self._falls.keys() - self._undone.values())

    def _matches(self, fall: Gap) -> list[Gap]:
        """The rises that a fall may cancel.

        Exclude a rise that, even after this fall, explains half of the change.
        """
        drop, matches = self._falls[fall].proof.estimate, []
        for gap in self._standing():
            rise = self._rises[gap].proof.estimate
            if min(rise, drop) > _ALIKE * max(rise, drop) and rise - drop < self.size / 2:
                matches.append(gap)
        return matches

    def _label(self, gap: Gap) -> str:
        return self.search.axis.label(gap[1])

    def _tell(self, event: Event) -> None:
        self.search.trial.tell(event)


def revert_helps(trial: Trial, stage: Stage, step: Contrast, rules: Rules) -> bool | None:
    """Whether the revert brings the speed back, or None unless that became clear."""
    _, reverted, _ = stage.between

    def gain_and_whole(group: Assessment) -> list[Contrast]:
        """The revert's gain and the whole change, if both have values."""
        name = step.scale.metric.name
        contrasts = [contrast for contrast in group.overall if contrast.scale.metric.name == name]
        return contrasts if len(contrasts) == 2 else []

    def settled(group: Assessment) -> bool:
        if not gain_and_whole(group):
            # The new end may time out both with and without the culprit.
            is_barren = len(group.rounds[reverted]) >= BARREN
            return is_barren or not trial.lab.testable(reverted)
        gain, whole = gain_and_whole(group)
        return _is_known(whole) and (_is_known(gain) or _is_useless(step, gain))

    trial.lab.prepare(stage.between)
    if not trial.lab.testable(reverted):
        return None
    group = trial.settle(stage, rules.following(step.scale), settled)
    if not gain_and_whole(group):
        return None
    gain, _ = gain_and_whole(group)
    if _is_useless(step, gain):
        return False
    return True if gain.changed_where_it_ran else None


def _is_known(contrast: Contrast) -> bool:
    return contrast.changed_where_it_ran or not contrast.open


def _is_useless(step: Contrast, gain: Contrast) -> bool:
    """A stall that comes now and then does not show in the typical round's gain."""
    if step.scale.batch > 1:
        return False
    rise = gain.reversed() if step.scale.direction > 0 else gain
    return bars.half_of(_due(step, gain)).answer(rise) == "below"


def _due(step: Contrast, gain: Contrast) -> float:
    """What a revert should gain. Where costs add up, an early step is a small part of the end."""
    scale, size = step.scale, step.estimate

    def levels(side: ByRound) -> list[float]:
        own = [scale.level(launch.outcome) for launch in side.values()]
        return [level for level in own if math.isfinite(level)]

    before, end = levels(step.before), levels(gain.before)
    if not (scale.relative and before and end):
        return size
    share = math.exp(scale.direction * (median(before) - median(end)))
    left = 1 - share * math.expm1(scale.direction * size)
    return min(size, abs(math.log(left))) if left > 0 else size
