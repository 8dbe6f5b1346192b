"""Whether another job's finding holds on fresh rounds."""

from regbisect.domain.metrics import LOST
from regbisect.domain.result import Comparison, Verification
from regbisect.stats.assess import Assessment
from regbisect.stats.contrast import FEWEST_FOR_SAME
from regbisect.stats.evidence import exceeds

_FEWEST_FOR_RARE = 2 * FEWEST_FOR_SAME  # rounds, to rule out what befalls only some launches


def answer(rounds: Assessment, claim: Comparison) -> Verification:
    """Other hardware changes the size, so a third of it will do, or four margins."""
    pair = next(
        (one for one in rounds.overall if one.scale.metric.name in rounds.rules.primary), None
    )
    if not pair:
        return "inconclusive"
    margin, toward = pair.scale.margin, 1 if claim.verdict == "worse" else -1
    is_comparable = pair.scale.relative == (claim.ratio is not None)
    least = max(margin, min(claim.size / 3, 4 * margin)) if is_comparable else margin
    if pair.verdict == claim.verdict and abs(pair.estimate) >= least:
        return "reproduced"
    if pair.scale.metric.name != claim.metric or pair.less_work:
        return "inconclusive"
    is_absent = exceeds(-toward * pair.differences, -least, pair.alpha, pair.pairs.spread)
    is_absent |= pair.verdict == "same"
    if claim.intermittent or claim.metric == LOST:
        is_absent &= len(pair.differences) >= _FEWEST_FOR_RARE and not pair.stalls[toward > 0]
    return "not_reproduced" if is_absent else "inconclusive"


def settled(rounds: Assessment, claim: Comparison) -> bool:
    is_open = any(
        pair.open
        or pair.verdict == claim.verdict
        or (pair.verdict == "same" and len(pair.differences) < _FEWEST_FOR_RARE)
        for pair in rounds.overall
    )
    return not is_open or answer(rounds, claim) != "inconclusive"
