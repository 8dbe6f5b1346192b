"""An anytime-valid test and interval for the centre of paired differences.

The evidence is an e-value: while the centre is not above zero, the chance that it *ever* reaches
1/α is at most α, so we may look as often as we like. It averages three e-values. A Bayesian t-test
on the differences is blind to drift. The same test with both sides' variance decides large effects
in four rounds. A bet on each difference's sign needs nothing but symmetry, so outliers and
two-peaked noise cannot stall it. Equal targets give that symmetry in any order, and a balanced
order makes the effects of a launch's position cancel.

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

_PRECISION = 0.06  # The normal prior on effect ÷ noise has this precision.
# Each bet has a stake, a steepness with which it rises with the difference's size, and a size
# beyond which it fades, as that is probably an outlier. Sizes are in typical differences.
_BETS = ((0.95, 3.0, math.inf), (0.95, 3.0, 2.5), (0.45, 1.2, 5.0))
_FEWEST_TO_POOL = 4  # Noise with two peaks often parts the sides in two rounds.
_BIAS = 0.95  # A coin that is not fair is taken to fall one way so often.
TINY = 1e-12


@dataclass(frozen=True)
class Judgement:
    """Positive means worse. A bound is infinite while the rounds are too few to give one."""

    estimate: float
    low: float
    high: float
    rounds: int


def evidence(differences: Floats, spread: float | None = None) -> Floats:
    """The log e-value for a centre above zero. The last axis holds the rounds, in order."""
    rounds = differences.shape[-1]
    paired = _t_test(differences)
    pooled = paired
    if spread is not None and rounds >= _FEWEST_TO_POOL:
        pooled = _t_test(differences, spread, rounds - 1)
    return _log_mean(np.stack([paired, pooled, _sign_bets(differences)], axis=-1))


def exceeds(differences: Floats, centre: float, alpha: float, spread: float | None = None) -> bool:
    return len(differences) > 0 and bool(evidence(differences - centre, spread) >= -math.log(alpha))


def is_lopsided(heads: int, tails: int, alpha: float) -> bool:
    """Whether these tosses show that a coin favours heads."""
    return heads * math.log(2 * _BIAS) + tails * math.log(2 - 2 * _BIAS) >= -math.log(alpha)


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
    if centre > margin:
        return "worse" if above else "inconclusive"
    if centre < -margin:
        return "better" if below else "inconclusive"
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
    deviations = math.sqrt(4 - 2 * math.log(alpha))  # The 4 is the price of looking every round.
    effect = max(abs(centre_of(differences)), margin)
    needed = (deviations * np.std(differences) / effect) ** 2
    to_one_digit = float(f"{needed - len(differences):.1g}")
    return max(2, int(to_one_digit))


def _lower_bound(
    differences: Floats, estimate: float, alpha: float, margin: float, spread: float | None
) -> float:
    """The search starts from the points that `verdict` tests, so that the two always agree."""
    width = float(np.ptp(differences)) + math.sqrt(spread or 0) + TINY
    far = min(estimate, -margin) - 100 * width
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
    rounds, total = differences.shape[-1], differences.sum(-1)
    freedom = rounds + more
    spread = (rounds + _PRECISION) * ((differences**2).sum(-1) + squares + TINY**2)
    unexplained = spread - total**2
    shrinkage = math.log(_PRECISION / (rounds + _PRECISION))
    two_sided = (shrinkage + freedom * np.log(spread / unexplained)) / 2
    upward = 2 * stdtr(freedom, total * np.sqrt(freedom / unexplained))
    return np.asarray(two_sided + np.log(np.maximum(upward, np.finfo(float).tiny)))


def _sign_bets(differences: Floats) -> Floats:
    """Sizes say nothing about signs under symmetry, so a bet may depend on the sizes so far."""
    stake, steepness, reach = np.array(_BETS).T[:, :, None]
    roots = np.sqrt(np.abs(differences))
    usual = (np.cumsum(roots, -1) / np.arange(1, differences.shape[-1] + 1)) ** 2
    scaled = (differences / (usual + TINY))[..., None, :]
    bets = stake * np.tanh(steepness * scaled) / (1 + (scaled / reach) ** 4)
    return _log_mean(np.log1p(bets).sum(-1))


def _log_mean(logs: Floats) -> Floats:
    return np.asarray(np.logaddexp.reduce(logs, axis=-1) - math.log(logs.shape[-1]))
