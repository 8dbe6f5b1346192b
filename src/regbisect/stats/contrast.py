"""One target against another: its typical launch, its stalls, and what it left undone."""

import math
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from regbisect.domain.launch import Launch
from regbisect.domain.metrics import GPU_ONSET, LOST
from regbisect.domain.result import OtherWork, Verdict
from regbisect.domain.target import TargetId
from regbisect.stats import work
from regbisect.stats.evidence import (
    TINY,
    Floats,
    Judgement,
    centre_of,
    evidence,
    exceeds,
    is_lopsided,
    judge,
    verdict,
)
from regbisect.stats.scale import ByRound, Pairs, Scale, paired

FEWEST_FOR_SAME = 16  # So many rounds miss a stall in every fifth launch under 3% of the time.
_STALL_SHARE = 0.15  # The test of the stalls gets this much of the error rate.
_SUSPICIOUS = 4  # This much evidence makes an open question worth more rounds.
# A stall is this many times the usual difference, and at least this many margins.
_STALL_TIMES_USUAL = 10
_STALL_MARGINS = 3
_USUAL = 0.3  # This quantile of the differences stays usual even if half of the rounds stall.
_ROUNDS_A_HICCUP = 30  # Any machine may stall once in so many rounds.


@dataclass(frozen=True, eq=False)
class Contrast:
    old: TargetId
    new: TargetId
    scale: Scale
    alpha: float
    before: ByRound
    after: ByRound

    def reversed(self) -> "Contrast":
        """The same rounds, on the scale on which the opposite change is a rise."""
        return replace(self, scale=self.scale.reversed())

    def swapped(self) -> "Contrast":
        """The same rounds, with the new side as the baseline."""
        return replace(self, old=self.new, new=self.old, before=self.after, after=self.before)

    @cached_property
    def pairs(self) -> Pairs:
        return self.scale.pairs(self.before, self.after)

    @property
    def differences(self) -> Floats:
        return self.pairs.differences

    @property
    def launches(self) -> list[Launch]:
        return [*self.before.values(), *self.after.values()]

    @cached_property
    def rounds(self) -> int:
        return len(self.before.keys() & self.after.keys())

    @cached_property
    def verdict(self) -> Verdict:
        if self.less_work or self.other_work or self.is_rounded_away or self.scale.is_void:
            return "inconclusive"
        if self._shown == "same" and self._stalls_differ:
            return "inconclusive"
        if self._shown == "better" and self._hides_a_loss:
            return "inconclusive"
        return self._shown

    @property
    def changed(self) -> bool:
        return self.verdict in ("worse", "better")

    @property
    def changed_where_it_ran(self) -> bool:
        """Overlooks that a few launches did less, as those of a flaky server do on any side."""
        return self.changed or (self.less_work and not self.is_hopeless)

    @cached_property
    def estimate(self) -> float:
        """The change of the typical round, or that of a stall if the change is intermittent."""
        if not self.intermittent:
            return self._centre
        # Only the stalls of the side that has more of them count.
        stalls, (old, new) = self.differences[self._outlying], self.stalls
        return float(np.median(stalls[(stalls > self._gain) == (new > old)]))

    @cached_property
    def judgement(self) -> Judgement:
        if self.intermittent or self.scale.is_void:
            return Judgement(self.estimate, -math.inf, math.inf, len(self.differences))
        return judge(self.differences, self._alpha, self.scale.margin, self.pairs.spread)

    def is_above(self, size: float, alpha: float) -> bool:
        """Whether the harm is shown to be more than `size`."""
        return exceeds(self.differences, size, alpha, self.pairs.spread)

    def is_below(self, size: float, alpha: float) -> bool:
        """Whether the harm is shown to be less than `size`."""
        if self.resolution > size:
            return False
        return exceeds(-self.differences, -size, alpha, self.pairs.spread)

    @property
    def open(self) -> bool:
        """Whether more rounds may still change what we say."""
        if self.changed or self.is_hopeless or self.is_final:
            return False
        if self.verdict == "same" or self.below_resolution:
            return self.rounds < FEWEST_FOR_SAME
        return True

    @property
    def is_final(self) -> bool:
        """Timings have noise, so another round always tells more."""
        return False

    @property
    def is_hopeless(self) -> bool:
        """Whether no number of rounds would give a verdict, or one that is worth the wait."""
        if self.scale.is_rough or self.scale.is_void or self.other_work:
            return True
        return self.less_work and 2 * self.pairs.shortfalls[1] > len(self.after)

    @property
    def suspicious(self) -> bool:
        """Whether the new side looks worse, so that more rounds are likely to pay."""
        if not self.open:
            return False
        if self._stalls_more:
            return True
        if self._centre <= max(self.scale.margin, self.resolution):
            return False
        return bool(evidence(self.differences, self.pairs.spread) > math.log(_SUSPICIOUS))

    @cached_property
    def resolution(self) -> float:
        """The change that one unit in the last printed digit of a command's numbers makes."""
        if not (self.scale.relative and self.scale.metric.is_printed):
            return 0
        printed = (self.scale.value(launch.outcome) for launch in self.launches)
        values = [value for value in printed if value]
        if not values:
            return 0
        return math.log1p(min(map(_last_digit, values)) / min(values)) + TINY

    @property
    def is_rounded_away(self) -> bool:
        """The numbers are too coarse for the margin, and differ by no more than rounding can."""
        return self.resolution > self.scale.margin and abs(self.estimate) < self.resolution

    @property
    def below_resolution(self) -> bool:
        """What measures this metric is too coarse here to decide it."""
        if self.verdict != "inconclusive":
            return False
        if self.scale.is_rough:
            return True
        if self._stalls_differ:
            return False
        is_gpu = self.scale.metric.name == GPU_ONSET
        return self.is_rounded_away or (is_gpu and abs(self.estimate) <= self.scale.margin)

    @cached_property
    def stalls(self) -> tuple[int, int]:
        """In how many rounds the old side, and the new, was far worse than the other."""
        stalls = self.differences[self._outlying] - self._gain
        return int((stalls < 0).sum()), int((stalls > 0).sum())

    @cached_property
    def intermittent(self) -> bool:
        """One side stalls again and again, and is like the other in the remaining rounds."""
        if sum(self.stalls) > (1 - _USUAL) * len(self.differences):
            return False
        if self._stall_verdict:
            return True
        if min(self.stalls) > 0 or max(self.stalls) < 3:
            return False
        return abs(self._steady) <= self.scale.margin

    @property
    def may_stall(self) -> bool:
        """The new side stalled or lost work more often than the old, and than hiccups explain."""
        old, new = self._mishaps
        return new > old + self._hiccups

    @cached_property
    def less_work(self) -> bool:
        """The new side handled fewer tokens, or looks faster only by the rounds that it lost."""
        direction, (old, new) = self.scale.direction, self.pairs.shortfalls
        if self.other_work:
            return self.other_work.after < self.other_work.before
        faster = "better" if direction > 0 else "worse"
        if not new or self._shown != faster:
            return False
        if self.intermittent:
            return new > old + 1
        return not exceeds(-direction * self.pairs.wary, 0, self._alpha)

    @property
    def loses_work(self) -> bool:
        """The new side is shown to fail, or to do less, more often than the old."""
        old, new = self.pairs.shortfalls
        return is_lopsided(new, old, self.alpha * _STALL_SHARE)

    @cached_property
    def other_work(self) -> OtherWork | None:
        """The work that could have made this change, or could hide one."""
        if self._shown == "inconclusive":
            return None
        rounds = paired(self.before, self.after)
        is_streamed = work.streams(new for _, new in rounds)
        reaches = {
            other: work.reach(other, self.scale.metric.name, is_streamed=is_streamed)
            for other in work.other_work(rounds, self.scale.request)
        }
        harm = self.scale.direction * self.estimate
        if self.scale.metric.is_printed:
            for other in reaches:
                if harm <= self._in_own_units(work.widest_reach(other)) + self.scale.margin:
                    return other
            return None
        is_slower = self._shown != "same" and harm > 0
        for other, reach in reaches.items():
            if reach < 0 and not is_slower and work.is_much_less(other.after, other.before):
                return other
        helping = {other: reach for other, reach in reaches.items() if reach * harm > 0}
        if self._shown == "same" or self.intermittent or not helping:
            return None
        if abs(harm) > self._in_own_units(abs(sum(helping.values()))) + self.scale.margin:
            return None
        return max(helping, key=lambda other: abs(helping[other]))

    def _in_own_units(self, reach: float) -> float:
        """A scale without ratios gets the share of its larger values that this factor makes."""
        if self.scale.relative:
            return reach
        values = [self.scale.value(launch.outcome) or 0 for launch in self.launches]
        return -math.expm1(-reach) * max(values)

    @property
    def _is_rate(self) -> bool:
        return self.scale.metric.name == LOST

    @property
    def _alpha(self) -> float:
        return self.alpha * (1 - _STALL_SHARE)

    @cached_property
    def _centre(self) -> float:
        return centre_of(self.differences) if len(self.differences) else 0

    @cached_property
    def _steady(self) -> float:
        """The centre of the rounds without a stall."""
        steady = self.differences[~self._outlying]
        return centre_of(steady) if len(steady) else 0

    @cached_property
    def _shown(self) -> Verdict:
        if not len(self.differences):
            return "inconclusive"
        if self._stall_verdict:
            return self._stall_verdict
        typical = verdict(self.differences, self._alpha, self.scale.margin, self.pairs.spread)
        if typical == "inconclusive" and self._is_rate:
            return "same"  # A rate has no margin, so only unequal counts keep it open.
        return typical

    @property
    def _hides_a_loss(self) -> bool:
        """A gain may hide new stalls. If it is the end of stalls, it may hide a steady loss."""
        return (bool(self._gain) and self._stalls_more) or self._steady > self.scale.margin

    @cached_property
    def _gain(self) -> float:
        """The usual difference, where an improvement would otherwise hide the new side's stalls."""
        harmful = self.differences > _STALL_MARGINS * self.scale.margin
        if self.scale.direction < 0 or harmful.sum() <= 1:
            return 0
        if not exceeds(-self.differences, 0, self._alpha, self.pairs.spread):
            return 0
        return min(0, float(np.median(self.differences)))

    @cached_property
    def _outlying(self) -> NDArray[np.bool]:
        """Outliers go by size alone, so without a change each one's sign is a fair coin."""
        sizes = np.abs(self.differences - self._gain)
        least = max(_STALL_MARGINS * self.scale.margin, self.resolution)
        if len(sizes) and not self._is_rate:
            usual = np.sort(sizes)[int(_USUAL * len(sizes))]
            least = max(least, _STALL_TIMES_USUAL * usual)
        return np.asarray(sizes > least)

    @cached_property
    def _stall_verdict(self) -> Verdict | None:
        (old, new), alpha = self.stalls, self.alpha * _STALL_SHARE
        if is_lopsided(new, old, alpha):
            return "worse"
        if is_lopsided(old, new, alpha) and not self._gain:
            return "better"
        return None

    @property
    def _mishaps(self) -> tuple[int, int]:
        """In how many rounds the old side, and the new, stalled or did less."""
        old, new = np.add(self.stalls, self.pairs.shortfalls)
        return int(old), int(new)

    @property
    def _hiccups(self) -> float:
        """By how many mishaps two equal sides may differ. A short trial excuses none."""
        samples = self.rounds // self.scale.batch
        if samples < _ROUNDS_A_HICCUP:
            return 0
        return math.sqrt(self._mishaps[0]) + samples / _ROUNDS_A_HICCUP

    @property
    def _stalls_more(self) -> bool:
        old, new = self._mishaps
        return new >= 2 * (old + 1)

    @property
    def _stalls_differ(self) -> bool:
        old, new = self._mishaps
        return self.may_stall or old > new + self._hiccups + 1


def _last_digit(value: float) -> float:
    """What the last digit is worth: 0.01 for 2.25, and 1 for every whole number."""
    exponent = Decimal(repr(value)).normalize().as_tuple().exponent
    return 10.0 ** min(0, int(exponent))
