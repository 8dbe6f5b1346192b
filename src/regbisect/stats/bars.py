"""The bars that an effect is held against. Every question to the lab names one of them."""

from dataclasses import dataclass, replace
from typing import Literal

from regbisect.stats.contrast import Contrast
from regbisect.stats.scale import Scale

Height = Literal["above", "below", "unsure"]

QUIET_ROUNDS = 20  # So many rounds miss a stall in every fourth launch once in 300 times.
_LIKELY = 0.1  # An answer that only steers a search has this error rate.
_FIRM = 0.03  # One of two halves passes for the whole at most so often.
_TRACE = 1 / 3  # Less than this share of a slowdown is only a trace of it.
_FIXED = 1 / 10  # A fix may always leave this share of a slowdown.
LARGE = 4  # A change of this many margins is never a trace.


@dataclass(frozen=True)
class Bar:
    """An effect is above the bar once it is shown to be a harm, and its estimate is past `low`.

    The effect is below the bar once it is shown to be less than `high`.
    """

    low: float
    high: float
    is_firm: bool = False  # The effect must also be likely to be past `low`.
    clears: bool = False  # "Below" is told to the user, so it must rule out stalls and lost work.
    quiet_rounds: int = 0  # "Below" waits for so many rounds, where the budget has them.

    def answer(self, contrast: Contrast) -> Height:
        if self.clears and (contrast.less_work or contrast.loses_work):
            return "above"
        if not len(contrast.differences) or contrast.scale.is_void:
            return "unsure"
        if self._is_exceeded(contrast):
            return "above"
        if self.clears and contrast.may_stall:
            return "unsure"
        alpha = contrast.alpha if self.clears or self.is_firm else _LIKELY
        # One batch in ten misses an intermittent harm, so equal batches prove little.
        is_same = contrast.verdict == "same" and contrast.scale.batch == 1
        if is_same or contrast.verdict == "better" or contrast.is_below(self.high, alpha):
            return "below"
        return "unsure"

    def is_settled(self, contrast: Contrast) -> bool:
        if contrast.is_final:
            return True
        answer = self.answer(contrast)
        if answer == "below":
            return contrast.rounds >= self.quiet_rounds
        return answer == "above" or contrast.is_hopeless

    def _is_exceeded(self, contrast: Contrast) -> bool:
        if contrast.verdict != "worse" or contrast.estimate <= self.low:
            return False
        return not self.is_firm or contrast.intermittent or contrast.is_above(self.low, _FIRM)


def step_of(size: float, scale: Scale) -> Bar:
    """Is there a step here? A search looks elsewhere once it is likely to be a trace of `size`."""
    return Bar(scale.margin, _trace(size, scale))


def trace_of(size: float, scale: Scale) -> Bar:
    """Is more than a trace of this slowdown there?"""
    trace = _trace(size, scale)
    return Bar(trace, trace, clears=True, quiet_rounds=QUIET_ROUNDS)


def fix_of(size: float, scale: Scale) -> Bar:
    """Is too much of this slowdown left to call it fixed? Of a huge one, more may be left."""
    bar = trace_of(size, scale)
    left = max(bar.high, _FIXED * size) if scale.relative else bar.high
    return replace(bar, low=left, high=left)


def gain_of(scale: Scale) -> Bar:
    """Is it worth the user's trouble? A smaller gain is no reason why their server is slow."""
    return Bar(LARGE * scale.margin, LARGE * scale.margin)


def half_of(size: float) -> Bar:
    """Is it most of this change? By its estimate alone, one of two halves would often pass."""
    return Bar(size / 2, size / 2, is_firm=True)


def _trace(size: float, scale: Scale) -> float:
    trace = _TRACE * size
    if scale.relative:
        trace = min(trace, LARGE * scale.margin)
    return max(trace, scale.margin)
