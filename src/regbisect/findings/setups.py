"""What each target was, and what it was seen to do."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from statistics import median, mode
from typing import TypeVar

from regbisect.domain.launch import Arm, Launch, Outcome, Reply, completed
from regbisect.domain.records import Blame, Dropped, Obtained, Plan
from regbisect.domain.result import Breakdown, Setup, TargetInfo, UntestableTarget
from regbisect.domain.target import short
from regbisect.findings.evidence import Evidence

T = TypeVar("T")


def summarised(tables: Iterable[Mapping[str, T]], reduce: Callable[[list[T]], T]) -> dict[str, T]:
    columns = defaultdict(list)
    for table in tables:
        for name, value in table.items():
            columns[name].append(value)
    return {name: reduce(values) for name, values in columns.items()}


def setup(arm: Arm, outcomes: Sequence[Outcome]) -> Setup:
    return Setup(
        target=arm.target,
        variant=arm.variant,
        launches=len(outcomes),
        values=summarised((each.values for each in outcomes), median),
        facts=summarised((each.facts for each in outcomes), mode),
        gauges=summarised((each.gauges for each in outcomes), median),
    )


def setups(evidence: Evidence) -> tuple[Setup, ...]:
    planned = [arm for plan in evidence.journal.of(Plan) for group in plan.groups for arm in group]
    outcomes: dict[Arm, list[Outcome]] = defaultdict(list)
    for arm in dict.fromkeys([*planned, *evidence.by_arm]):
        outcomes[replace(arm, copy=0)] += completed(evidence.by_arm.get(arm, []))
    return tuple(setup(arm, each) for arm, each in outcomes.items() if each)


def targets(evidence: Evidence) -> dict[str, TargetInfo]:
    digests = {each.target: each.digest for each in evidence.journal.of(Obtained)}
    known = {
        name: TargetInfo(
            each.label,
            each.commit,
            each.subject,
            each.date,
            each.url,
            each.files,
            digests.get(name),
        )
        for name, each in evidence.targets.items()
    }
    # A culprit goes by its SHA, even where the user called it a tag, a branch or HEAD.
    for blame in evidence.journal.of(Blame):
        for info in [known[name] for name in (blame.previous, *blame.candidates) if name in known]:
            if info.commit:
                known[info.commit] = replace(info, label=short(info.commit))
    return known


def untestable(evidence: Evidence) -> tuple[UntestableTarget, ...]:
    journal = evidence.journal

    def is_evidence(launch: Launch) -> bool:
        primary = evidence.workloads[launch.arm.variant].primary
        return not launch.outcome.failure or evidence.settings.counts(
            launch.outcome.timed_out, primary
        )

    unobtained = [
        UntestableTarget(each.target, each.failure) for each in journal.of(Obtained) if each.failure
    ]
    reasons = {each.arm: each.reason for each in journal.of(Dropped)}
    # A job can end before an arm that never worked has used up its tries.
    spared = {each.arm for each in journal.of(Launch) if is_evidence(each)}
    reasons |= {
        each.arm: each.outcome.failure or ""
        for each in journal.of(Launch)
        if each.arm not in spared
    }
    failing = {(arm.target, arm.variant): reason for arm, reason in reasons.items()}
    return (
        *unobtained,
        *(UntestableTarget(name, why, variant) for (name, variant), why in failing.items()),
    )


def not_measured(evidence: Evidence) -> dict[str, str]:
    outcomes = completed(evidence.journal.of(Launch))
    measured = {name for each in outcomes for name in each.values}
    reasons = summarised((each.absent for each in outcomes), mode)
    if outcomes and evidence.settings.command:
        printed = ", ".join(sorted(measured))
        reasons = dict.fromkeys(evidence.settings.metrics, f"the command prints only {printed}")
    return {name: reason for name, reason in reasons.items() if name not in measured}


def breakdown(evidence: Evidence) -> Breakdown | None:
    """For the request whose time changed most across the leading step."""
    for step in evidence.steps[:1]:
        if not step.gauge.metric.per_request:
            return None
        pair = evidence.pair(evidence.journal.plan.stage, step.old, step.new)
        before, after = _phases_by_request(pair.before), _phases_by_request(pair.after)
        changes = {
            request: abs(sum(after[request].values()) - sum(before[request].values()))
            for request in before
            if request in after and step.gauge.request in (None, request)
        }
        if changes:
            worst = max(changes, key=changes.__getitem__)
            return Breakdown(worst, step.old.target, step.new.target, before[worst], after[worst])
    return None


def _phases_by_request(outcomes: Sequence[Outcome]) -> dict[str, dict[str, float]]:
    phases = defaultdict(list)
    for outcome in outcomes:
        for reply in outcome.replies:
            if "ttft" in reply.values:
                phases[reply.request].append(phases_of(reply))
    return {request: summarised(each, median) for request, each in phases.items()}


def phases_of(reply: Reply) -> dict[str, float]:
    """The server's timers split the time to the first token; what they leave is the wait."""
    first, whole = reply.values["ttft"], reply.values["latency"]
    timers = {name: reply.server_ms[name] for name in ("load", "prompt") if name in reply.server_ms}
    # A reply that is not streamed has all its generation before its first token.
    generation = max(whole - first, reply.server_ms.get("generation", 0) if whole == first else 0)
    rest = max(0, whole - generation - sum(timers.values()))
    return timers | {
        "wait" if "prompt" in timers else "before the first token": rest,
        "generation": generation,
    }
