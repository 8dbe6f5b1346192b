"""An anytime-valid test and interval for the centre of paired differences.

The evidence is an e-value: while the centre is not above zero, the chance that it *ever* reaches
1/α is at most α, so we may look after every round. It averages three e-values. A mixture t-test on
the differences is blind to drift. The same test with both sides' variance decides large effects in
four rounds. A bet on each difference's sign needs nothing but symmetry, which the random launch
order supplies, so outliers and two-peaked noise cannot stall it.

`spread` is the sum of squares of the rounds' sums about their mean. Sums vary as much as
differences do, or more if the machine drifts, so they double what is known of the noise.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtr

from regbisect.domain.result import Verdict

Floats = NDArray[np.float64]


# Precisions of the normal priors on effect ÷ noise: one for faint effects, one for stark ones.
_PRECISIONS = np.array([0.5, 0.04])
# Each bet: the stake, how steeply it rises with the difference's size, and the size beyond which
# it fades again because the difference is probably an outlier. Sizes are in typical differences.
_STAKE, _STEEPNESS, _REACH = np.array(
    [
        (0.99, 4.0, np.inf),
        (0.95, 2.0, np.inf),
        (0.95, 3.0, 2.5),
        (0.75, 1.5, 5.0),
        (0.45, 1.2, 5.0),
        (0.20, 1.0, 5.0),
    ]
).T[:, :, None]
_LOG_WEIGHTS = np.log([0.15, 0.4, 0.45])
_FEWEST_TO_POOL = 4  # noise with two peaks parts the sides in three rounds once in 64 times
_TINY = 1e-12


@dataclass(frozen=True)
class Judgement:
    """Positive means worse. A bound is infinite while the rounds are too few to give one."""

    estimate: float
    low: float
    high: float
    rounds: int


def evidence(differences: Floats, spread: float | None = None) -> Floats:
    """The log e-value for a centre above zero. The last axis holds the rounds, in order."""
    paired = pooled = _t_test(differences)
    if spread is not None and (rounds := differences.shape[-1]) >= _FEWEST_TO_POOL:
        pooled = _t_test(differences, spread, rounds - 1)
    parts = np.stack([paired, pooled, _sign_bets(differences)], axis=-1)
    return np.asarray(np.logaddexp.reduce(parts + _LOG_WEIGHTS, axis=-1))


def exceeds(differences: Floats, centre: float, alpha: float, spread: float | None = None) -> bool:
    return len(differences) > 0 and bool(evidence(differences - centre, spread) >= -math.log(alpha))


def centre_of(values: Floats) -> float:
    """Hodges–Lehmann: nearly as sharp as the mean, nearly as robust as the median."""
    first, second = np.triu_indices(len(values))
    return float(np.median(values[first] + values[second])) / 2


def verdict(
    differences: Floats, alpha: float, margin: float, spread: float | None = None
) -> Verdict:
    """`alpha` bounds the chance of a false claim in each direction."""
    if len(differences) == 0:
        return "inconclusive"
    cases = np.stack([differences, -differences, differences + margin, margin - differences])
    above, below, within_low, within_high = evidence(cases, spread) >= -math.log(alpha)
    centre = centre_of(differences)
    if abs(centre) > margin:
        return (
            "worse"
            if above and centre > 0
            else "better"
            if below and centre < 0
            else "inconclusive"
        )
    return "same" if (within_low or above) and (within_high or below) else "inconclusive"


def judge(
    differences: Floats, alpha: float, margin: float, spread: float | None = None
) -> Judgement:
    estimate = centre_of(differences)
    return Judgement(
        estimate,
        _lower_bound(differences, estimate, alpha, margin, spread),
        -_lower_bound(-differences, -estimate, alpha, margin, spread),
        len(differences),
    )


def rounds_to_decide(differences: Floats, alpha: float, margin: float) -> int | None:
    """About how many more rounds an open verdict needs, if the estimate and the noise hold."""
    if len(differences) < 3:
        return None
    deviations = math.sqrt(4 - 2 * math.log(alpha))  # the 4 is the price of looking every round
    needed = (deviations * np.std(differences) / max(abs(centre_of(differences)), margin)) ** 2
    return max(2, int(float(f"{needed - len(differences):.1g}")))


def _lower_bound(
    differences: Floats, estimate: float, alpha: float, margin: float, spread: float | None
) -> float:
    # Start from the points that `verdict` tests, so that the two always agree.
    far = min(estimate, -margin) - 100 * (
        float(np.ptp(differences)) + math.sqrt(spread or 0) + _TINY
    )
    kept = estimate
    for rejected in (point for point in (0.0, -margin, far) if point < estimate):
        if exceeds(differences, rejected, alpha, spread):
            break
        kept = rejected
    else:
        return -math.inf
    for _ in range(4):
        grid = np.linspace(rejected, kept, 17)
        is_rejected = evidence(differences - grid[1:-1, None], spread) >= -math.log(alpha)
        last = int(np.argmin(np.append(is_rejected, False)))
        rejected, kept = float(grid[last]), float(grid[last + 1])
    return (rejected + kept) / 2


def _t_test(differences: Floats, squares: float = 0, more: int = 0) -> Floats:
    """`squares` sums `more` further observations of the noise alone."""
    n = differences.shape[-1]
    total, freedom = differences.sum(-1)[..., None], n + more
    spread = (n + _PRECISIONS) * ((differences**2).sum(-1)[..., None] + squares + _TINY**2)
    unexplained = spread - total**2
    two_sided = (
        np.log(_PRECISIONS / (n + _PRECISIONS)) + freedom * np.log(spread / unexplained)
    ) / 2
    upward = np.maximum(2 * stdtr(freedom, total * np.sqrt(freedom / unexplained)), 1e-300)
    return _log_mean(two_sided + np.log(upward))


def _sign_bets(differences: Floats) -> Floats:
    # Sizes say nothing about signs under symmetry, so a bet may depend on the sizes so far.
    sizes = np.sqrt(np.abs(differences))
    usual = (np.cumsum(sizes, -1) / np.arange(1, differences.shape[-1] + 1)) ** 2
    scaled = (differences / (usual + _TINY))[..., None, :]
    bets = _STAKE * np.tanh(_STEEPNESS * scaled) / (1 + (scaled / _REACH) ** 4)
    return _log_mean(np.log1p(bets).sum(-1))


def _log_mean(logs: Floats) -> Floats:
    return np.asarray(np.logaddexp.reduce(logs, axis=-1) - math.log(logs.shape[-1]))
