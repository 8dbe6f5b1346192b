"""One target against another: its typical launch, its stalls, and what it left undone."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from regbisect.domain.metrics import GPU_ONSET, LOST
from regbisect.domain.result import Verdict
from regbisect.domain.target import TargetId
from regbisect.stats.evidence import Floats, Judgement, centre_of, evidence, exceeds, judge, verdict
from regbisect.stats.scale import ByRound, Pairs, Scale

# Fewer rounds would miss a stall in every fifth launch more than 4% of the time.
FEWEST_FOR_SAME = 15
_STALL_SHARE = 0.15  # of the error rate
_SUSPICIOUS = math.log(4)  # evidence that makes an open question worth more rounds


@dataclass(frozen=True, eq=False)
class Contrast:
    old: TargetId
    new: TargetId
    scale: Scale
    alpha: float
    before: ByRound
    after: ByRound

    @cached_property
    def pairs(self) -> Pairs:
        return self.scale.pairs(self.before, self.after)

    @property
    def differences(self) -> Floats:
        return self.pairs.differences

    @cached_property
    def verdict(self) -> Verdict:
        if self._shown == "same" and self._may_stall:
            return "inconclusive"
        # A gain must hide neither new stalls nor, if it is the end of stalls, a steady loss.
        if self._shown == "better" and (
            (self._gain and self._stalls_more) or self._steady > self.scale.margin
        ):
            return "inconclusive"
        return "inconclusive" if self.less_work else self._shown

    @cached_property
    def estimate(self) -> float:
        """Of the typical round; or of a stall, if the change is intermittent."""
        return float(np.median(self._own_stalls)) if self.intermittent else self._centre

    @cached_property
    def judgement(self) -> Judgement:
        if self.intermittent:
            return Judgement(self.estimate, -math.inf, math.inf, len(self.differences))
        return judge(self.differences, self._alpha, self.scale.margin, self.pairs.spread)

    @cached_property
    def stalls(self) -> tuple[int, int]:
        """In how many rounds the old side, and the new, was far worse than the other."""
        stalls = self.differences[self._outlying] - self._gain
        return int((stalls < 0).sum()), int((stalls > 0).sum())

    @cached_property
    def intermittent(self) -> bool:
        """One side stalls again and again, and is like the other in the remaining rounds."""
        if 4 * sum(self.stalls) > 3 * len(self.differences):
            return False
        if self._stall_verdict:
            return True
        if min(self.stalls) > 0 or max(self.stalls) < 3:
            return False
        return abs(self._steady) <= self.scale.margin

    @cached_property
    def less_work(self) -> bool:
        """It looks faster, but not once the rounds in which it did less count against it."""
        direction, pairs = self.scale.direction, self.pairs
        if not (pairs.shortfalls[1] and self._shown == ("better" if direction > 0 else "worse")):
            return False
        if self.intermittent:
            return pairs.shortfalls[1] > pairs.shortfalls[0] + 1
        return not exceeds(-direction * pairs.wary, 0, self._alpha)

    @property
    def changed(self) -> bool:
        return self.verdict in ("worse", "better")

    @property
    def too_coarse(self) -> bool:
        """A GPU figure that the probe cannot resolve; more rounds would not help."""
        is_gpu = self.scale.metric.name == GPU_ONSET
        return is_gpu and abs(self.estimate) <= self.scale.margin and not self._may_stall

    @property
    def open(self) -> bool:
        hopeless = self.too_coarse or (
            self.less_work and 2 * self.pairs.shortfalls[1] > len(self.after)
        )
        return self.verdict == "inconclusive" and not hopeless

    @property
    def suspicious(self) -> bool:
        """It looks worse, so that more rounds are likely to pay."""
        if not self.open:
            return False
        return self._stalls_more or (
            self._centre > self.scale.margin
            and bool(evidence(self.differences, self.pairs.spread) > _SUSPICIOUS)
        )

    def is_below(self, size: float, alpha: float) -> bool:
        """Whether the harm is shown to be less than `size`."""
        return exceeds(-self.differences, -size, alpha, self.pairs.spread)

    @property
    def _is_rate(self) -> bool:
        return self.scale.metric.name == LOST

    @property
    def _alpha(self) -> float:
        return self.alpha * (1 - _STALL_SHARE)

    @cached_property
    def _centre(self) -> float:
        return centre_of(self.differences)

    @cached_property
    def _steady(self) -> float:
        """The centre of the rounds without a stall."""
        steady = self.differences[~self._outlying]
        return centre_of(steady) if len(steady) else 0

    @cached_property
    def _shown(self) -> Verdict:
        if not len(self.differences):
            return "inconclusive"
        typical = verdict(self.differences, self._alpha, self.scale.margin, self.pairs.spread)
        if typical == "inconclusive" and self._is_rate:
            typical = "same"  # a rate has no margin: only `_may_stall` keeps it open
        return self._stall_verdict or typical

    @cached_property
    def _gain(self) -> float:
        """The usual difference, where an improvement would otherwise hide the new side's stalls."""
        harmful = self.scale.direction > 0 and (self.differences > 3 * self.scale.margin).sum() > 1
        hides = harmful and exceeds(-self.differences, 0, self._alpha, self.pairs.spread)
        return min(0, float(np.median(self.differences))) if hides else 0

    @property
    def _stalls_more(self) -> bool:
        return self.stalls[1] - 2 * self.stalls[0] >= 2

    @cached_property
    def _outlying(self) -> NDArray[np.bool]:
        """It goes by sizes alone, so without a change each outlier's sign is a fair coin."""
        sizes = np.abs(self.differences - self._gain)
        usual = np.sort(sizes)[int(0.3 * len(sizes))] if len(sizes) and not self._is_rate else 0
        return np.asarray(sizes > max(10 * usual, 3 * self.scale.margin))

    @cached_property
    def _stall_verdict(self) -> Verdict | None:
        fewer, more = sorted(self.stalls)
        bets = [more * math.log(2 * p) + fewer * math.log(2 - 2 * p) for p in (0.99, 0.8)]
        if np.logaddexp(bets[0] - 0.357, bets[1] - 1.204) < -math.log(self.alpha * _STALL_SHARE):
            return None  # the two bets weigh 0.7 and 0.3
        return "worse" if self.stalls[1] > self.stalls[0] else None if self._gain else "better"

    @property
    def _own_stalls(self) -> Floats:
        stalls = self.differences[self._outlying]
        return np.asarray(stalls[(stalls > self._gain) == (self.stalls[1] > self.stalls[0])])

    @property
    def _may_stall(self) -> bool:
        rounds = len(self.before.keys() & self.after.keys()) // self.scale.batch
        old, new = np.add(self.stalls, self.pairs.shortfalls)
        hiccups = math.sqrt(old) + rounds / 30 if rounds >= 30 else 0
        return bool(rounds < FEWEST_FOR_SAME or new > old + hiccups or old > new + hiccups + 1)
