"""When a table of targets and metrics has had enough rounds, and what it says of a claim."""

from dataclasses import dataclass, replace

from regbisect.domain.metrics import LOST
from regbisect.domain.result import Comparison, Verification
from regbisect.search.trial import Until
from regbisect.stats import bars
from regbisect.stats.assess import Assessment
from regbisect.stats.bars import Bar
from regbisect.stats.contrast import Contrast

_ROUNDS_FOR_RARE = 30  # So many rounds rule out what befalls only some launches.


def rounds(number: int) -> Until:
    return lambda group: any(contrast.rounds >= number for contrast in group.overall)


def first_step(group: Assessment) -> bool:
    """`run` stops at the first step, since `same` for all the rest can take hundreds of rounds."""
    if not group.steps:
        is_unlocated = any(contrast.changed for contrast in group.overall)
        return not (_is_open(group) or is_unlocated)
    step = group.steps[0]
    if step.verdict == "better" and group.doubts_a_request:
        return False
    if not any(contrast.open for contrast in group.overall):
        return True
    if step.verdict == "better" and _may_lose_replies(group):
        return False
    return not (_lags(group, step) or _has_rival(group, step))


def no_slowdown_is_open(group: Assessment) -> bool:
    """`run --check` does not stop for an improvement."""
    if _is_open(group) and not group.lead("worse"):
        return False
    return first_step(group)


def sides_known(group: Assessment) -> bool:
    """`judge` needs to know on which side of its middle target the ends' step lies."""
    worse_at_the_end = {
        contrast.scale
        for contrast in group.overall
        if contrast.new == group.targets[-1] and contrast.verdict == "worse"
    }
    for step in group.steps:
        if step.verdict == "worse" and (step.scale.request or step.scale in worse_at_the_end):
            return True
    return not any(contrast.open for contrast in (*group.neighbours, *group.overall))


def ends_known(sought: str = "worse", expected: float = 0) -> Until:
    """With an `expected` step, the ends are known once no more than a trace of that is left."""

    def is_absent(contrast: Contrast) -> bool:
        if not contrast.open:
            return True
        if not expected:
            return False
        rise = contrast if sought == "worse" else contrast.reversed()
        return bars.trace_of(expected, rise.scale).answer(rise) == "below"

    def settled(ends: Assessment) -> bool:
        if ends.lead(sought):
            return True
        if sought == "worse" and ends.doubts_a_request:
            return False
        return all(map(is_absent, ends.overall))

    return settled


def _is_open(group: Assessment) -> bool:
    return any(contrast.open for contrast in group.overall) or group.doubts_a_request


def _may_lose_replies(group: Assessment) -> bool:
    return any(contrast.open and contrast.scale.metric.name == LOST for contrast in group.overall)


def _lags(group: Assessment, step: Contrast) -> bool:
    """A target seems to have the step too, and its row does not say so yet."""
    return any(
        contrast.open
        and contrast.scale == step.scale
        and abs(contrast.estimate) > abs(step.estimate) / 2
        for contrast in group.overall
    )


def _has_rival(group: Assessment, step: Contrast) -> bool:
    """A second slowdown is beginning to show."""
    return any(
        rival.suspicious
        for rival in group.neighbours
        if step.verdict == "better" or rival.new != step.new
    )


@dataclass(frozen=True)
class Check:
    """Other hardware changes a finding's size, so more than a trace of it reproduces it."""

    claim: Comparison

    def answer(self, group: Assessment) -> Verification:
        rise = self._rise(group)
        if not rise or rise.less_work or rise.other_work:
            return "inconclusive"
        answer = self._bar(rise).answer(rise)
        if answer == "above" and rise.verdict == "worse":
            return "reproduced"
        is_stand_in = rise.scale.metric.name != self.claim.metric
        is_too_short = self._is_rare and rise.rounds < _ROUNDS_FOR_RARE
        if answer == "below" and not (is_stand_in or is_too_short):
            return "not_reproduced"
        return "inconclusive"

    def lacks_most(self, group: Assessment) -> bool:
        """On the claim's own machine its size holds, so that few rounds can show it to be gone."""
        rise = self._rise(group)
        if not rise or rise.changed or self._is_rare:
            return False
        return bars.half_of(self.claim.size).answer(rise) == "below"

    def settled(self, group: Assessment) -> bool:
        if rise := self._rise(group):
            return self._bar(rise).is_settled(rise)
        return not any(contrast.open for contrast in group.overall)

    @property
    def _is_rare(self) -> bool:
        return self.claim.intermittent or self.claim.metric == LOST

    def _rise(self, group: Assessment) -> Contrast | None:
        """The deciding contrast, on the scale on which the claim is a rise."""
        for contrast in group.overall:
            if contrast.scale.metric.name in group.rules.primary:
                return contrast if self.claim.verdict == "worse" else contrast.reversed()
        return None

    def _bar(self, rise: Contrast) -> Bar:
        is_comparable = rise.scale.relative == (self.claim.ratio is not None)
        size = self.claim.size if is_comparable and self.claim.metric != LOST else 0
        bar = bars.trace_of(size, rise.scale)
        return replace(bar, quiet_rounds=_ROUNDS_FOR_RARE) if self._is_rare else bar
