"""Whether a step stands out from the steady differences that any two builds have.

Code layout makes builds of nearly the same code differ, and no number of launches removes that.
Their spread is estimated from the other neighbouring builds, some of which may hold real steps.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import softmax

from regbisect.stats.evidence import Floats

_SPREADS = np.geomspace(0.002, 0.07, 60)  # of one build's level: no more than 7% is plausible
_PRIOR = np.where(_SPREADS < 0.028, 0, -3.0)  # as a logarithm: 3% or more is rare
_DEVIATIONS = 3.7  # of the difference between two builds
_REAL_STEPS = 0.02  # the chance that another pair of neighbours holds one


def chance_to_stand_out(
    step: float, differences: Sequence[float], errors: Sequence[float]
) -> float:
    """All are differences of logarithms; `errors` are what launch noise leaves in each."""
    variance: Floats = 2 * _SPREADS[:, None] ** 2 + np.square(errors)
    layout = np.exp(-np.square(differences) / (2 * variance)) / np.sqrt(2 * np.pi * variance)
    real = 1 / (np.pi * 0.3 * (1 + np.square(differences) / 0.3**2))
    likelihood = np.log((1 - _REAL_STEPS) * layout + _REAL_STEPS * real).sum(-1)
    return float(softmax(_PRIOR + likelihood)[_DEVIATIONS * np.sqrt(2) * _SPREADS < step].sum())
