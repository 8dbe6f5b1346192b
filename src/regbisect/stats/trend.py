"""What one night's rounds show beside the earlier nights'.

Only differences between builds of one night are pooled, so a changed machine moves none of them.
They raise suspicions, and fresh launches decide.
"""

import math
from collections.abc import Sequence
from statistics import fmean, median

import numpy as np

from regbisect.domain.history import Reading
from regbisect.stats.belief import deviation_of
from regbisect.stats.contrast import Contrast

_SUSPECT = 2.7  # So many standard errors are worth fresh launches.
_SUSPECT_GAIN = 4  # A gain can wait for more nights, since it alerts nobody.
_POOLED = (1, 3, 7)  # So many earlier nights are pooled with tonight, in turn.
_REMEMBERED = 8  # A build's level is held against that of so many nights.
_MOVED, _MOVED_WITH_CAUSE = 4.5, 3  # The unit is the deviation between nights.
_FEWEST_NIGHTS = 7  # So many nights show how much the machine wanders.
_LEAST_MOVE = 2  # A machine has not changed unless it moved by so many margins.


def error_of(contrast: Contrast) -> float:
    """The estimate's standard error. Outliers are drawn in, as the estimate ignores them."""
    differences = contrast.differences
    if len(differences) < 2:
        return 0
    inner = np.clip(differences, *np.quantile(differences, [0.1, 0.9]))
    return float(1.15 * inner.std(ddof=1) / math.sqrt(len(differences)))


def suspected(tonight: Reading, earlier: Sequence[Reading], margin: float, sign: int = 1) -> float:
    """The size of the harm that the head seems to have, or 0. With a `sign` of -1, of the gain.

    `earlier` holds the nights that had the same base.
    """
    error = fmean(reading.error for reading in (*earlier[-_REMEMBERED:], tonight))
    head, last = tonight.head, tonight.last
    guesses = [(head, error)]
    if last is not None:
        guesses = [(head - last / 2, error * math.sqrt(3) / 2)]
    for nights in _POOLED:
        pooled = [*earlier[-nights:], tonight]
        if len(pooled) > 1:
            # The oldest night's last head may be from before the change.
            sizes = [pooled[0].head, *map(_of_both_heads, pooled[1:])]
            variance = 1 + sum(1 if one.last is None else 3 / 4 for one in pooled[1:])
            guesses.append((fmean(sizes), error * math.sqrt(variance) / len(pooled)))
    times = _SUSPECT if sign > 0 else _SUSPECT_GAIN
    sizes = [sign * size for size, own in guesses if sign * size > max(margin, times * own)]
    return max(sizes, default=0)


def shift(levels: dict[str, float], earlier: Sequence[Reading]) -> float | None:
    """How far the builds that were measured before have moved, or None if none was."""
    moves = []
    for name, level in levels.items():
        before = [reading.levels[name] for reading in earlier if name in reading.levels]
        if before:
            moves.append(level - median(before[-_REMEMBERED:]))
    return fmean(moves) if moves else None


def has_moved(
    tonight: Reading, earlier: Sequence[Reading], margin: float, *, has_cause: bool
) -> bool:
    """Whether the machine has changed. Without a cause, its usual wandering must be known."""
    shifts = [reading.shift for reading in earlier if reading.shift is not None]
    if tonight.shift is None or not (has_cause or len(shifts) >= _FEWEST_NIGHTS):
        return False
    wandering = deviation_of(np.array(shifts)) if len(shifts) >= _FEWEST_NIGHTS else 0
    usual = max(wandering, fmean(reading.error for reading in (*earlier, tonight)))
    times = _MOVED_WITH_CAUSE if has_cause else _MOVED
    return abs(tonight.shift) > max(_LEAST_MOVE * margin, times * usual)


def _of_both_heads(reading: Reading) -> float:
    return reading.head if reading.last is None else (reading.head + reading.last) / 2
