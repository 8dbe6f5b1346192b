"""Whether another job's finding holds on fresh rounds."""

from dataclasses import dataclass, replace

from regbisect.domain.metrics import LOST
from regbisect.domain.result import Comparison, Verification
from regbisect.stats import bars
from regbisect.stats.assess import Assessment
from regbisect.stats.bars import Bar
from regbisect.stats.contrast import Contrast

_ROUNDS_FOR_RARE = 30  # It takes so many to rule out what befalls only some launches.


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
