"""The revert proof: the new end, the same without the culprit, and the old end, together."""

import math
from statistics import median

from regbisect.domain.launch import Stage
from regbisect.search.trial import BARREN, Trial
from regbisect.stats import bars
from regbisect.stats.assess import Assessment, Rules
from regbisect.stats.contrast import Contrast
from regbisect.stats.scale import ByRound


def revert_helps(trial: Trial, stage: Stage, step: Contrast, rules: Rules) -> bool | None:
    """It is None unless that became clear."""
    _, reverted, _ = stage.between

    def followed(group: Assessment) -> list[Contrast]:
        """The revert's gain and the whole change, if both have values."""
        name = step.scale.metric.name
        contrasts = [contrast for contrast in group.overall if contrast.scale.metric.name == name]
        return contrasts if len(contrasts) == 2 else []

    def settled(group: Assessment) -> bool:
        if not followed(group):
            # The new end may time out both with and without the culprit.
            is_barren = len(group.rounds[reverted]) >= BARREN
            return is_barren or not trial.lab.testable(reverted)
        gain, whole = followed(group)
        return _is_known(whole) and (_is_known(gain) or _is_useless(step, gain))

    trial.lab.prepare(stage.between)
    if not trial.lab.testable(reverted):
        return None
    group = trial.settle(stage, rules.following(step.scale), settled)
    if not followed(group):
        return None
    gain, _ = followed(group)
    if _is_useless(step, gain):
        return False
    return True if gain.changed_where_it_ran else None


def _is_known(contrast: Contrast) -> bool:
    return contrast.changed_where_it_ran or not contrast.open


def _is_useless(step: Contrast, gain: Contrast) -> bool:
    """A stall that comes now and then does not show in the typical round's gain."""
    if step.scale.batch > 1:
        return False
    rise = gain.reversed() if step.scale.direction > 0 else gain
    return bars.half_of(_due(step, gain)).answer(rise) == "below"


def _due(step: Contrast, gain: Contrast) -> float:
    """What a revert should gain. Where costs add up, an early step is a small part of the end."""
    scale, size = step.scale, step.estimate

    def levels(side: ByRound) -> list[float]:
        own = [scale.level(launch.outcome) for launch in side.values()]
        return [level for level in own if math.isfinite(level)]

    before, end = levels(step.before), levels(gain.before)
    if not (scale.relative and before and end):
        return size
    share = math.exp(scale.direction * (median(before) - median(end)))
    left = 1 - share * math.expm1(scale.direction * size)
    return min(size, abs(math.log(left))) if left > 0 else size
