"""Contrasts as the rows of a result."""

import math
from collections.abc import Iterable

import numpy as np

from regbisect.domain.launch import Launch
from regbisect.domain.result import Comparison
from regbisect.findings.evidence import Evidence
from regbisect.stats.assess import Assessment, Contrast
from regbisect.stats.evidence import centre_of, rounds_to_decide
from regbisect.stats.gauge import Gauge

_MOST_REQUESTS = 12


def overall(evidence: Evidence) -> tuple[Comparison, ...]:
    rows = []
    for assessment in evidence.assessments:
        whole = [each for each in assessment.overall if each.gauge.request is None]
        rows += _rows(evidence, whole, primary=True)
        rows += _rows(evidence, assessment.secondary, primary=False)
    return tuple(rows)


def steps(evidence: Evidence) -> tuple[Comparison, ...]:
    return tuple(_rows(evidence, evidence.steps, primary=True))


def requests(evidence: Evidence) -> tuple[Comparison, ...]:
    """Against the baseline, and across each step."""
    singles = [single for each in evidence.assessments for single in _singles(each)]
    return tuple(_rows(evidence, singles, primary=True))


def _singles(assessment: Assessment) -> Iterable[Contrast]:
    wholes = {
        (each.old, each.new, each.gauge): each for each in assessment.overall + assessment.steps
    }
    found = {}
    for whole in wholes.values():
        for each in (
            [whole] if whole.gauge.request else assessment.by_request(whole, _MOST_REQUESTS)
        ):
            found[each.old, each.new, each.gauge] = each
    return found.values()


def _rows(evidence: Evidence, contrasts: Iterable[Contrast], *, primary: bool) -> list[Comparison]:
    stage = evidence.journal.plan.stage
    return [row(evidence, stage, each, primary=primary) for each in contrasts]


def row(evidence: Evidence, stage: str, contrast: Contrast, *, primary: bool = True) -> Comparison:
    gauge, judgement = contrast.gauge, contrast.judgement
    old, new = (evidence.rounds(stage, arm).values() for arm in (contrast.old, contrast.new))
    before, after = typical_value(gauge, old), typical_value(gauge, new)
    change = interval = None
    if before is not None and after is not None:  # else one side always timed out
        change = gauge.natural(judgement.estimate)
        if math.isfinite(judgement.high - judgement.low):
            low, high = sorted(map(gauge.natural, (judgement.low, judgement.high)))
            interval = (low, high)
    undecided = contrast.verdict == "inconclusive"
    return Comparison(
        baseline=contrast.old.target,
        target=contrast.new.target,
        metric=gauge.metric.name,
        primary=primary,
        variant=contrast.new.variant,
        unit=gauge.metric.unit,
        baseline_value=before,
        target_value=after,
        ratio=change if gauge.relative else None,
        interval=interval,
        verdict=contrast.verdict,
        difference=None if gauge.relative else change,
        rounds=judgement.rounds,
        more_rounds=rounds_to_decide(contrast.differences, contrast.alpha, gauge.margin),
        margin=round(math.expm1(gauge.margin), 9) if gauge.relative else gauge.margin,
        higher_is_better=gauge.metric.higher_is_better,
        request=gauge.request,
        baseline_variant=contrast.old.variant,
        baseline_timeouts=_timeouts(gauge, old),
        target_timeouts=_timeouts(gauge, new),
        below_resolution=undecided and contrast.too_coarse,
    )


def typical_value(gauge: Gauge, launches: Iterable[Launch]) -> float | None:
    levels = np.array([gauge.level(each.outcome) for each in launches])
    finite = levels[np.isfinite(levels)]
    return gauge.natural(centre_of(finite)) + 0.0 if len(finite) else None


def _timeouts(gauge: Gauge, launches: Iterable[Launch]) -> int:
    return sum(each.outcome.timed_out in gauge.metric.timeouts for each in launches)
