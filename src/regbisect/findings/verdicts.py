"""Judges a phase's launches, and gives its result."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import fmean, mode
from typing import get_args

import numpy as np

from regbisect.domain.journal import Journal
from regbisect.domain.launch import Launch, Stage, completed
from regbisect.domain.metrics import LOST, Wait
from regbisect.domain.records import Blame, Compared, Plan, Proved, RevertTrial, Searched
from regbisect.domain.result import Comparison, Culprit, Revert
from regbisect.domain.target import TargetId
from regbisect.stats.agreement import AnswerContrast, contrast_of
from regbisect.stats.assess import ALPHA, PRIMARY_SHARE, Assessment, Rules, rank
from regbisect.stats.contrast import FEWEST_FOR_SAME, Contrast
from regbisect.stats.evidence import centre_of, rounds_to_decide
from regbisect.stats.scale import Scale

_MOST_REQUESTS = 12


def rules(journal: Journal, plan: Plan) -> dict[tuple[TargetId, ...], Rules]:
    """Leaves out the groups whose workload is not known yet."""
    return {
        group: Rules.of(journal.start.spec.verdicts, journal.workload(group[0]), len(plan.groups))
        for group in plan.groups
        if journal.targets[group[0]].workload in journal.workloads
    }


def compared(journal: Journal, plan: Plan) -> Compared:
    groups, rows = assessments(journal, plan), []
    for group in groups:
        partly = {(single.old, single.new, single.scale.metric) for single in group.worse_requests}
        for whole in (whole for whole in group.overall if whole.scale.request is None):
            rows.append(row(journal, whole))
            if whole.verdict == "same" and (whole.old, whole.new, whole.scale.metric) in partly:
                rows[-1] = replace(rows[-1], verdict="inconclusive")
        rows += [row(journal, other, primary=False) for other in group.secondary if _adds(other)]
    sought = journal.start.spec.search.sought
    found = [step for group in groups for step in group.steps]
    found.sort(key=lambda step: (step.verdict != sought, rank(step)))
    steps = tuple(row(journal, step) for step in found)
    requests = tuple(row(journal, single) for group in groups for single in _singles(group))
    return Compared(plan.stage.phase, tuple(rows), steps, requests)


def searched(journal: Journal, phase: str, blames: Sequence[Blame]) -> Searched:
    """The largest culprit comes first."""
    proofs = [
        (blame, _followed(journal, blame, blame.stage, blame.between, blame.alpha))
        for blame in blames
    ]
    proofs.sort(key=lambda pair: -abs(pair[1].estimate))

    def exact(target: TargetId) -> str:
        """In a search over commits, a tagged end goes by its SHA like the rest."""
        revision = journal.targets[target].revision
        return revision.commit or revision.name

    def culprit(blame: Blame, proof: Contrast) -> Culprit:
        plan, group = _plan_of(journal, blame)
        ends = _followed(journal, blame, plan.stage, group[:2], ALPHA)
        whole = max(abs(ends.estimate), sum(abs(other.estimate) for _, other in proofs))
        comparison, candidates = row(journal, proof), tuple(map(exact, blame.candidates))
        return Culprit(
            target=candidates[0] if len(candidates) == 1 else None,
            previous=exact(proof.old),
            candidates=candidates,
            ratio=comparison.ratio,
            confirmed=proof.changed,
            revert=None,
            share=round(abs(proof.estimate) / whole, 3),
            comparison=comparison,
            settings=blame.settings,
        )

    return Searched(phase, tuple(culprit(*pair) for pair in proofs))


def proved(journal: Journal, phase: str) -> Proved:
    reverts, alpha = {}, ALPHA * PRIMARY_SHARE / 2
    for trial in journal.of(RevertTrial):
        new, *others = trial.stage.between
        gain, whole = (
            _followed(journal, trial.blame, trial.stage, (new, other), alpha) for other in others
        )
        if len(gain.differences) and whole.changed_where_it_ran and whole.estimate:
            natural = gain.scale.natural
            part, all_of_it = (natural(pair.estimate) - natural(0) for pair in (gain, whole))
            if trial.blame.batch > 1:  # An intermittent change is counted in stalls.
                part, all_of_it = (pair.stalls[0] - pair.stalls[1] for pair in (gain, whole))
            revert = Revert(round(part / (all_of_it or 1), 3), row(journal, gain))
            reverts[trial.blame.stage.between[1]] = revert
    return Proved(phase, reverts)


def _adds(secondary: Contrast) -> bool:
    """Where nothing thinks, the time to the answer is the time to the first token."""
    launches = (*secondary.before.values(), *secondary.after.values())
    thinks = (timing.thinking for launch in launches for timing in launch.outcome.timings)
    return secondary.scale.metric.name != "time_to_answer" or any(thinks)


def assessments(journal: Journal, plan: Plan) -> list[Assessment]:
    launches = journal.launches_in(plan.stage)
    return [Assessment(group, launches, own) for group, own in rules(journal, plan).items()]


def _plan_of(journal: Journal, blame: Blame) -> tuple[Plan, tuple[TargetId, ...]]:
    """Finds the two ends whose change the blame explains, and their plan."""
    plan, name = journal.plans[blame.ends], journal.targets[blame.between[0]].configuration.name
    own = (group for group in plan.groups if journal.targets[group[0]].configuration.name == name)
    return plan, next(own, plan.groups[0])


def _followed(
    journal: Journal, blame: Blame, stage: Stage, sides: Sequence[TargetId], alpha: float
) -> Contrast:
    """Contrasts two of a stage's targets, on the scale that the search followed."""
    (plan, group), (old, new) = _plan_of(journal, blame), sides
    ends = Assessment(group, journal.launches_in(plan.stage), rules(journal, plan)[group])
    scale = ends.scale(blame.metric, blame.request)
    scale = replace(scale, batch=blame.batch if stage == blame.stage else 1)
    before, after = journal.rounds(stage, old), journal.rounds(stage, new)
    return contrast_of(old, new, scale, alpha, before, after)


def _singles(group: Assessment) -> Iterable[Contrast]:
    """Contrasts single requests, against the baseline and across each step."""
    wholes = {(whole.old, whole.new, whole.scale): whole for whole in group.overall + group.steps}
    found = {}
    for whole in wholes.values():
        for single in [whole] if whole.scale.request else group.by_request(whole, _MOST_REQUESTS):
            found[single.old, single.new, single.scale] = single
    return found.values()


def row(journal: Journal, contrast: Contrast, *, primary: bool = True) -> Comparison:
    if contrast.scale.direction < 0:  # A search for a gain has turned the scale round.
        contrast = contrast.reversed()
    scale, judgement = contrast.scale, contrast.judgement
    baseline, target = journal.targets[contrast.old], journal.targets[contrast.new]
    old, new = contrast.before.values(), contrast.after.values()
    before, after = _typical_value(scale, old), _typical_value(scale, new)
    change = interval = None
    if before is not None and after is not None:  # Otherwise one side always timed out.
        change = scale.natural(judgement.estimate)
        if math.isfinite(judgement.high - judgement.low):
            low, high = sorted(map(scale.natural, (judgement.low, judgement.high)))
            interval = (low, high)
    if scale.metric.name == LOST:
        before, after = (fmean(launch.outcome.lost for launch in side) for side in (old, new))
        change, interval = after - before, None
    agreement = contrast.agreement if isinstance(contrast, AnswerContrast) else None
    if agreement:
        before, after = 0, round(100 * agreement.differing / max(1, agreement.requests), 1)
        change = after
    # Stalls are counted in launches, also where the worst of a batch was judged.
    single = replace(contrast, scale=replace(scale, batch=1)) if scale.batch > 1 else contrast
    return Comparison(
        baseline=baseline.name,
        target=target.name,
        metric=scale.metric.name,
        primary=primary,
        variant=target.variant,
        unit=scale.metric.unit,
        baseline_value=before,
        target_value=after,
        ratio=change if scale.relative else None,
        interval=interval,
        verdict=contrast.verdict,
        difference=None if scale.relative else change,
        rounds=len(single.differences),
        more_rounds=_more_rounds(contrast),
        margin=round(math.expm1(scale.margin), 9) if scale.relative else scale.margin,
        higher_is_better=scale.metric.higher_is_better,
        request=scale.request,
        baseline_variant=baseline.variant,
        baseline_timeouts=_timeouts(scale, old),
        target_timeouts=_timeouts(scale, new),
        below_resolution=contrast.below_resolution,
        baseline_id=baseline.id,
        target_id=target.id,
        intermittent=contrast.intermittent or scale.batch > 1,
        baseline_stalls=single.stalls[0],
        target_stalls=single.stalls[1],
        less_work=contrast.less_work,
        backends=_backends(old, new),
        answers=agreement,
        other_work=contrast.other_work,
        is_void=scale.is_void,
    )


def _more_rounds(contrast: Contrast) -> int | None:
    """Estimates how many more rounds an undecided comparison needs."""
    if not contrast.open or contrast.verdict != "inconclusive" or contrast.below_resolution:
        return None
    played = len(contrast.differences)
    needed = rounds_to_decide(contrast.differences, contrast.alpha, contrast.scale.margin)
    estimates = [2, needed or 0]
    if not contrast.suspicious:
        estimates.append(FEWEST_FOR_SAME - played)
    if contrast.stalls[1] > contrast.stalls[0]:
        estimates.append(played)
    return max(estimates)


def _backends(*sides: Iterable[Launch]) -> tuple[str, str] | None:
    old, new = (
        mode([outcome.facts.get("backend", "") for outcome in completed(side)] or [""])
        for side in sides
    )
    return (old, new) if old and new and old != new else None


def _typical_value(scale: Scale, launches: Iterable[Launch]) -> float | None:
    levels = np.array([scale.level(launch.outcome) for launch in launches])
    finite = levels[np.isfinite(levels)]
    # Adding zero turns -0.0 into 0.0.
    return scale.natural(centre_of(finite)) + 0.0 if len(finite) else None


def _timeouts(scale: Scale, launches: Iterable[Launch]) -> int:
    waits = get_args(Wait) if scale.metric.name == LOST else scale.metric.timeouts
    return sum(launch.outcome.timed_out in waits for launch in launches)
