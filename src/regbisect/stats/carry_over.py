"""Whether one target slows the launch after it, as heat or an evicted page cache would."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import pairwise

import numpy as np

from regbisect.domain.launch import Launch
from regbisect.domain.target import TargetId
from regbisect.stats.contrast import Contrast
from regbisect.stats.evidence import Floats, centre_of, verdict


def carry_over(
    contrast: Contrast,
    launches: Sequence[Launch],
    olds: Collection[TargetId],
    news: Collection[TargetId],
) -> float | None:
    """How much worse a launch is after one of `news` than after one of `olds`, if that is shown.

    `launches` are in the order in which they were made. Both sides' launches count alike, so that
    the effect of a position in the round cancels.
    """
    scale, own = contrast.scale, (contrast.old, contrast.new)
    after_old, after_new = defaultdict(list), defaultdict(list)
    for previous, launch in pairwise(launches):
        level = scale.level(launch.outcome)
        is_comparable = math.isfinite(level) and previous.machine == launch.machine
        if launch.target not in own or not is_comparable:
            continue
        if previous.target in olds:
            after_old[launch.target].append(level)
        elif previous.target in news:
            after_new[launch.target].append(level)
    rises = [np.diff(_side_by_side(after_old[side], after_new[side])).ravel() for side in own]
    differences = _side_by_side(*rises).ravel()
    if verdict(differences, contrast.alpha, scale.margin) not in ("worse", "better"):
        return None
    return centre_of(differences)


def _side_by_side(first: Iterable[float], second: Iterable[float]) -> Floats:
    return np.array(list(zip(first, second, strict=False))).reshape(-1, 2)
