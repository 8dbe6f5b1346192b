"""Whether a release or a setting brings the speed back."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, takewhile
from typing import Literal

from regbisect.domain.launch import StageKind
from regbisect.domain.target import TargetId
from regbisect.search.axis import Axis
from regbisect.search.line import LineSearch
from regbisect.search.rounds import Rounds, Trial
from regbisect.stats.assess import ALPHA
from regbisect.stats.scale import Scale

Answer = Literal["yes", "no", "unsure"]
_A_FLUKE = 0.1  # of the launches, that fail or do less


@dataclass(frozen=True)
class Remedies:
    """`size` is the slowdown from `baseline`, on `scale`."""

    rounds: Rounds
    scale: Scale
    size: float
    baseline: TargetId

    @property
    def tolerance(self) -> float:
        """What may remain of the slowdown in a release that counts as good."""
        half, margin = self.size / 2, self.scale.margin
        return max(margin, min(half, 4 * margin) if self.scale.relative else half)

    def is_good(
        self, target: TargetId, tolerance: float | None = None, kind: StageKind = "confirm"
    ) -> tuple[Answer, Trial]:
        trial = Trial(
            self.rounds, self.rounds.stage(kind, self.baseline, target), self.scale, ALPHA
        )
        limit = tolerance or self.tolerance
        while not trial.exhausted:
            trial.play()
            trial.show()
            pair = trial.contrast
            if pair.less_work or (pair.verdict == "worse" and pair.estimate > 0.6 * limit):
                return "no", trial
            lost = (pair.pairs.shortfalls[1] - pair.pairs.shortfalls[0]) / max(1, len(pair.after))
            if lost > 0.5 and trial.played > 3:
                return "no", trial
            if pair.is_below(limit, ALPHA) and lost <= _A_FLUKE:
                return "yes", trial
        return "unsure", trial

    def promising(self, axis: Axis) -> Iterator[int]:
        """Releases that look good in one round, at ever longer strides from the slow start."""
        for position in takewhile(
            lambda at: at < len(axis.names) - 1, (2**power for power in count())
        ):
            stage = self.rounds.stage("probe", self.baseline, axis.target(position))
            (trial := Trial(self.rounds, stage, self.scale, ALPHA)).play()
            if len(trial.contrast.differences) and trial.contrast.estimate < self.size / 2:
                yield position

    def first_good(self, axis: Axis, good: int) -> Trial | None:
        """Between a slow start and a good position. A partial cure on the way is passed."""
        search, start = LineSearch(self.rounds, axis, self.scale.reversed()), 0
        while good - start > 1 and (rise := search.rise((start, good), self.size)):
            if not (step := search.locate(*rise)) or (start := step.gap[1]) == good:
                break
            answer, trial = self.is_good(axis.target(start))
            if answer == "yes":
                return trial
        return None
