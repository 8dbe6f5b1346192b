"""What each target was, and what it was seen to do."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from statistics import median, mode
from typing import TypeVar

from regbisect.domain.journal import Blame, Dropped, Journal, Obtained
from regbisect.domain.launch import Launch, Outcome, Timing, completed
from regbisect.domain.metrics import LOST
from regbisect.domain.result import (
    Breakdown,
    Comparison,
    Culprit,
    Setup,
    TargetInfo,
    UntestableTarget,
    WorkloadInfo,
)
from regbisect.domain.target import Target, TargetId, short

T = TypeVar("T")


def summarised(tables: Iterable[Mapping[str, T]], reduce: Callable[[list[T]], T]) -> dict[str, T]:
    columns = defaultdict(list)
    for table in tables:
        for name, value in table.items():
            columns[name].append(value)
    return {name: reduce(values) for name, values in columns.items()}


def names(target: Target) -> tuple[str, str | None]:
    """How `result.json` names it."""
    return target.revision.name, target.configuration.name


def setup(target: Target, outcomes: Sequence[Outcome]) -> Setup:
    return Setup(
        *names(target),
        launches=len(outcomes),
        values=summarised((outcome.values for outcome in outcomes), median),
        facts=summarised((outcome.facts for outcome in outcomes), mode),
        gauges=summarised((outcome.gauges for outcome in outcomes), median),
    )


def setups(journal: Journal) -> dict[TargetId, Setup]:
    """A target that was named twice is one."""
    first = {names(target): target.id for target in reversed(journal.targets.values())}
    outcomes: dict[TargetId, list[Outcome]] = {
        target: [] for group in journal.plan.groups for target in group
    }
    for launch in journal.of(Launch):
        own = outcomes.setdefault(first[names(journal.targets[launch.target])], [])
        own += completed([launch])
    blamed = {side for blame in journal.of(Blame) for side in blame.between}
    shown = (
        one
        for one in map(journal.targets.__getitem__, outcomes)
        if one.id in blamed or not one.is_trial
    )
    return {
        target.id: setup(target, outcomes[target.id]) for target in shown if outcomes[target.id]
    }


def revisions(journal: Journal, culprits: Sequence[Culprit]) -> dict[str, TargetInfo]:
    obtained = {
        journal.targets[record.target].revision.name: record for record in journal.of(Obtained)
    }
    known = {}
    for revision in (
        target.revision for target in journal.targets.values() if not target.revision.is_trial
    ):
        known[revision.name] = info = TargetInfo(
            revision.label,
            revision.commit,
            revision.subject,
            revision.date,
            revision.url,
            revision.files,
        )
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
        for name, workload in journal.workloads.items()
        if (scenario := workload.scenario)
        and (model := workload.model)
        and not workload.configuration.is_trial
    )


def untestable(journal: Journal) -> tuple[UntestableTarget, ...]:
    def is_evidence(launch: Launch) -> bool:
        outcome = launch.outcome
        return not outcome.failure or journal.workload(launch.target).counts(outcome.timed_out)

    targets, launches = journal.targets, journal.of(Launch)
    # A job can end before a target that never worked has used up its tries.
    spared = {launch.target for launch in launches if is_evidence(launch)}
    reasons = {dropped.target: dropped.reason for dropped in journal.of(Dropped)}
    reasons |= {
        launch.target: str(launch.outcome.failure)
        for launch in launches
        if launch.target not in spared
    }
    failing: dict[tuple[str, str | None], str] = {
        (targets[record.target].revision.name, None): record.failure
        for record in journal.of(Obtained)
        if record.failure and not targets[record.target].is_trial
    }
    failing |= {
        names(targets[target]): reason
        for target, reason in reasons.items()
        if not targets[target].is_trial
    }
    return tuple(UntestableTarget(name, why, variant) for (name, variant), why in failing.items())


def not_measured(journal: Journal) -> dict[str, str]:
    outcomes = completed(journal.of(Launch))
    measured = {name for outcome in outcomes for name in outcome.values}
    unprinted = f"the command prints only {', '.join(sorted(measured))}"
    reasons = dict.fromkeys(journal.start.spec.verdicts.metrics if outcomes else (), unprinted)
    reasons |= summarised((outcome.absent for outcome in outcomes), mode)
    return {name: reason for name, reason in reasons.items() if name not in (*measured, LOST)}


def breakdown(journal: Journal, step: Comparison) -> Breakdown | None:
    """For the request whose time changed most across a step."""
    sides = (completed(journal.rounds(journal.plan.stage, side).values()) for side in step.sides)
    before, after = map(_phases_by_request, sides)
    changes = {
        request: abs(sum(after[request].values()) - sum(before[request].values()))
        for request in before
        if request in after and step.request in (None, request)
    }
    if not (changes and journal.workloads[step.variant].metric(step.metric).per_request):
        return None
    worst = max(changes, key=changes.__getitem__)
    return Breakdown(worst, step.baseline, step.target, before[worst], after[worst])


def _phases_by_request(outcomes: Sequence[Outcome]) -> dict[str, dict[str, float]]:
    phases = defaultdict(list)
    for outcome in outcomes:
        for timing in outcome.timings:
            if {"ttft", "latency"} <= timing.values.keys():
                phases[timing.request].append(_phases_of(timing))
    return {request: summarised(splits, median) for request, splits in phases.items()}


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
