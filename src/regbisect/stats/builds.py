"""Whether a step stands out from the steady differences that any two builds have.

Code layout makes builds of nearly the same code differ, and no number of launches removes that.
Their spread is estimated from the other neighbouring builds, some of which may hold real steps.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import softmax

_SPREADS = (0.002, 0.07)  # One build's level is off by a share between these.
_RARE_SPREAD, _RARE = 0.028, 0.05  # A larger spread than the first has the second as its weight.
_DEVIATIONS = 3.7  # A step must exceed the difference of two builds by so many deviations.
_REAL_STEPS, _REAL_SIZE = 0.02, 0.3  # So many other pairs hold a real step, of about this size.
_MEDIAN_ERROR = np.sqrt(np.pi / 2)  # A median is so much less sharp than a mean.


def chance_to_stand_out(
    step: float, differences: Sequence[float], samples: Sequence[tuple[int, int]], noise: float
) -> float:
    """Each difference is between the medians of two builds' `samples`. All are logarithms."""
    spreads = np.geomspace(*_SPREADS)
    errors = [_MEDIAN_ERROR * noise * np.sqrt(1 / old + 1 / new) for old, new in samples]
    squares = np.square(differences)
    variance = 2 * spreads[:, None] ** 2 + np.square(errors)
    layout = np.exp(-squares / (2 * variance)) / np.sqrt(2 * np.pi * variance)
    real = 1 / (np.pi * _REAL_SIZE * (1 + squares / _REAL_SIZE**2))
    likelihood = np.log((1 - _REAL_STEPS) * layout + _REAL_STEPS * real).sum(-1)
    # While a few more rounds would show the spread, we do not rely on a large one being rare.
    largest = step / (_DEVIATIONS * np.sqrt(2))
    is_soon_known = noise < step / 2 and np.median(errors or [0]) > largest
    if not is_soon_known:
        likelihood += np.where(spreads < _RARE_SPREAD, 0, np.log(_RARE))
    return float(softmax(likelihood)[spreads < largest].sum())
