"""What each target was, and what it was seen to do."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from statistics import median, mode
from typing import TypeVar

from regbisect.domain.journal import Journal
from regbisect.domain.launch import Launch, OnsetSource, Outcome, Timing, completed
from regbisect.domain.metrics import ANSWERS, GPU_ONSET, LOST
from regbisect.domain.records import Blame, Dropped, Obtained
from regbisect.domain.result import (
    Breakdown,
    Comparison,
    Culprit,
    Setup,
    Side,
    TargetInfo,
    UntestableTarget,
    WorkloadInfo,
)
from regbisect.domain.target import Target, TargetId, short

T = TypeVar("T")


def _summarised(tables: Iterable[Mapping[str, T]], reduce: Callable[[list[T]], T]) -> dict[str, T]:
    columns = defaultdict(list)
    for table in tables:
        for name, value in table.items():
            columns[name].append(value)
    return {name: reduce(values) for name, values in columns.items()}


def _names(target: Target) -> tuple[str, str | None]:
    """Returns the two names by which `result.json` knows a target."""
    return target.name, target.variant


def setup(target: Target, outcomes: Sequence[Outcome]) -> Setup:
    return Setup(
        *_names(target),
        launches=len(outcomes),
        values=_summarised((outcome.values for outcome in outcomes), median),
        facts=_summarised((outcome.facts for outcome in outcomes), mode),
        gauges=_summarised((outcome.gauges for outcome in outcomes), median),
    )


def setups(journal: Journal) -> dict[TargetId, Setup]:
    """A target that was named twice gets one set-up, from the launches of both copies."""
    first = {_names(target): target.id for target in reversed(journal.targets.values())}
    outcomes: dict[TargetId, list[Outcome]] = {
        target: [] for group in journal.plan.groups for target in group
    }
    timed_first = sorted(journal.of(Launch), key=lambda launch: not launch.outcome.timings)
    for launch in timed_first:
        own = outcomes.setdefault(first[_names(journal.targets[launch.target])], [])
        if not (own and journal.workload(launch.target).asks_for_answers):
            own += completed([launch])
    blamed = {side for blame in journal.of(Blame) for side in blame.between}
    measured = [journal.targets[target] for target in outcomes if outcomes[target]]
    shown = [target for target in measured if target.id in blamed or not target.derived]
    return {target.id: setup(target, outcomes[target.id]) for target in shown}


def revisions(journal: Journal, culprits: Sequence[Culprit]) -> dict[str, TargetInfo]:
    obtained = {journal.targets[record.target].name: record for record in journal.of(Obtained)}
    known = {}
    for revision in (target.revision for target in journal.targets.values() if not target.derived):
        known[revision.name] = info = replace(TargetInfo.of(revision), files=revision.files)
        if record := obtained.get(revision.name):
            known[revision.name] = replace(
                info, digest=record.digest, packages=record.packages, build_options=record.options
            )
    # A culprit goes by its SHA, even where the user called it a tag, a branch or HEAD.
    blamed = {name for culprit in culprits for name in (culprit.previous, *culprit.candidates)}
    commits = {
        info.commit: info for info in known.values() if info.commit and info.commit in blamed
    }
    return known | {commit: replace(info, label=short(commit)) for commit, info in commits.items()}


def workloads(journal: Journal) -> tuple[WorkloadInfo, ...]:
    return tuple(
        WorkloadInfo(
            name,
            scenario.name,
            scenario.size,
            model.name,
            model.digest,
            model.synthetic,
            {other.name: other.digest for other in workload.others},
        )
        for name, workload in journal.variants.items()
        if (scenario := workload.scenario) and (model := workload.model)
    )


def sides(journal: Journal) -> tuple[Side, ...]:
    """Returns nothing if the job compares only the versions or the settings of one program."""
    found = []
    for group in journal.plan.groups:
        targets = [journal.targets[target] for target in group]
        kinds = {(target.configuration.work, target.revision.source) for target in targets}
        has_own_version = any(target.configuration.version for target in targets)
        if len({target.variant for target in targets}) > 1 and (len(kinds) > 1 or has_own_version):
            found += [_side(journal, target) for target in targets]
    return tuple(filter(None, found))


def _side(journal: Journal, target: Target) -> Side | None:
    outcomes = journal.outcomes(journal.plan.stage, target.id)
    if not outcomes:
        return None
    workload = journal.workload(target.id)
    if not (workload.scenario and workload.model):
        return None
    prompts, replies = zip(*(outcome.tokens for outcome in outcomes), strict=True)
    return Side(
        target.variant,
        target.server,
        target.name,
        target.revision.source,
        workload.scenario.name,
        workload.model.name,
        workload.model.digest,
        round(median(prompts)),
        round(median(replies)),
    )


def untestable(journal: Journal) -> tuple[UntestableTarget, ...]:
    def is_evidence(launch: Launch) -> bool:
        outcome = launch.outcome
        return not outcome.failure or journal.workload(launch.target).counts(outcome.timed_out)

    targets, launches = journal.targets, journal.of(Launch)
    # A job can end before a target that never worked has used up its tries.
    spared = {launch.target for launch in launches if is_evidence(launch)}
    reasons = {dropped.target: dropped.reason for dropped in journal.of(Dropped)}
    for launch in launches:
        if launch.target not in spared:
            reasons[launch.target] = str(launch.outcome.failure)
    failing: dict[tuple[str, str | None], str] = {
        (targets[record.target].revision.name, None): record.failure
        for record in journal.of(Obtained)
        if record.failure and not targets[record.target].derived
    }
    for target, reason in reasons.items():
        if not targets[target].derived:
            failing[_names(targets[target])] = reason
    return tuple(UntestableTarget(name, why, variant) for (name, variant), why in failing.items())


def not_measured(journal: Journal) -> dict[str, str]:
    outcomes = completed(journal.of(Launch))
    measured = {name for outcome in outcomes for name in outcome.values}
    unprinted = f"the command prints only {', '.join(sorted(measured))}"
    reasons = dict.fromkeys(journal.start.spec.verdicts.metrics if outcomes else (), unprinted)
    reasons |= _summarised((outcome.absent for outcome in outcomes), mode)
    return {
        name: reason for name, reason in reasons.items() if name not in (*measured, LOST, ANSWERS)
    }


def onset_sources(journal: Journal) -> tuple[OnsetSource, ...]:
    timed = [outcome for outcome in completed(journal.of(Launch)) if GPU_ONSET in outcome.values]
    return tuple(dict.fromkeys(filter(None, (outcome.onset_source for outcome in timed))))


def breakdown(journal: Journal, step: Comparison) -> Breakdown | None:
    """Splits into phases the time of the request that changed most across a step."""
    sides = (journal.outcomes(journal.plan.stage, side) for side in step.sides)
    before, after = map(_phases_by_request, sides)
    changes = {
        request: abs(sum(after[request].values()) - sum(before[request].values()))
        for request in before
        if request in after and step.request in (None, request)
    }
    if not (changes and journal.workload(step.sides[1]).metric(step.metric).per_request):
        return None
    worst = max(changes, key=changes.__getitem__)
    return Breakdown(worst, step.baseline, step.target, before[worst], after[worst])


def _phases_by_request(outcomes: Sequence[Outcome]) -> dict[str, dict[str, float]]:
    phases = defaultdict(list)
    for outcome in outcomes:
        for timing in outcome.timings:
            if {"ttft", "latency"} <= timing.values.keys():
                phases[timing.request].append(_phases_of(timing))
    return {request: _summarised(splits, median) for request, splits in phases.items()}


def _phases_of(timing: Timing) -> dict[str, float]:
    """The server's timers split the time to the first token; what they leave is the wait."""
    first, whole = timing.values["ttft"], timing.values["latency"]
    timers = {
        name: timing.server_ms[name] for name in ("load", "prompt") if name in timing.server_ms
    }
    # A reply that is not streamed has all its generation before its first token.
    generation = max(whole - first, timing.server_ms.get("generation", 0) if whole == first else 0)
    rest = max(0, whole - generation - sum(timers.values()))
    return timers | {
        "wait" if "prompt" in timers else "before the first token": rest,
        "generation": generation,
    }
