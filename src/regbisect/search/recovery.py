"""Whether a release or a setting brings the speed back."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from regbisect.domain.target import TargetId
from regbisect.search import bisection
from regbisect.search.axis import Axis
from regbisect.search.line import LineSearch
from regbisect.search.trial import Ruling, Trial
from regbisect.stats import bars
from regbisect.stats.contrast import Contrast
from regbisect.stats.scale import Scale


@dataclass(frozen=True)
class Recovery:
    """`size` is the slowdown from `baseline`, on `scale`."""

    trial: Trial
    scale: Scale
    size: float
    baseline: TargetId

    @classmethod
    def of(cls, trial: Trial, ends: Contrast) -> "Recovery":
        return cls(trial.quiet(), bisection.followed(ends), ends.estimate, ends.old)

    def ask(self, target: TargetId) -> Ruling:
        """The answer is "below" if no more than a trace of the slowdown is left in this target."""
        if self.trial.budget.is_frugal:
            return self.ask_briefly(target)
        return self.trial.ask(self.baseline, target, self.scale, bars.fix_of(self.size, self.scale))

    def ask_briefly(self, target: TargetId) -> Ruling:
        """Asks as `ask` does, without the many rounds that rule out rare stalls."""
        bar = replace(bars.fix_of(self.size, self.scale), quiet_rounds=0)
        return self.trial.ask(self.baseline, target, self.scale, bar)

    def ask_for_half(self, target: TargetId) -> Ruling:
        """A workaround is worth having if it leaves less than half."""
        bar = bars.fix_of(self.size, self.scale)
        half = max(bar.high, self.size / 2)
        bar = replace(bar, low=half, high=half, quiet_rounds=0)
        return self.trial.ask(self.baseline, target, self.scale, bar)

    def promising(self, axis: Axis) -> Iterator[int]:
        """Releases that look good in one round, at ever longer strides from the slow start."""
        position = 1
        while position < len(axis.names) - 1:
            glance = self.trial.glance(self.baseline, axis.target(position), self.scale)
            if len(glance.differences) and glance.estimate < self.size / 2:
                yield position
            position *= 2

    def first_good(self, axis: Axis, good: int) -> Ruling | None:
        """Finds the first full fix between a slow start and a good position."""
        search = LineSearch(self.trial, axis, self.scale.reversed())
        start = 0
        while good - start > 1:
            fall = search.rise((start, good), self.size)
            step = search.locate(*fall) if fall else None
            if not step or step.gap[1] == good:
                return None
            start = step.gap[1]
            ruling = self.ask(axis.target(start))
            if ruling.answer == "below":
                return ruling
        return None
