"""All that is shown to be worse between the ends of a job."""

from regbisect.domain.journal import Journal
from regbisect.domain.launch import completed
from regbisect.domain.metrics import LOST
from regbisect.domain.records import Attributed, Compared
from regbisect.domain.result import Comparison, Culprit, Unexplained
from regbisect.domain.target import TargetId
from regbisect.findings import verdicts
from regbisect.stats.contrast import Contrast

# These metrics follow from the deciding times, so beside a worse one they are no finding.
_COMPOUND = ("latency", "time_to_answer", "itl", "throughput", "ttft", "decode_tps")


def shown(journal: Journal) -> list[Contrast]:
    found: list[Contrast] = []
    for group in verdicts.assessments(journal, journal.plan):
        deciding = [step for step in group.steps if step.verdict == "worse"]
        by_metric = {step.scale.metric.name: step for step in reversed(deciding)}
        found += reversed(by_metric.values())
        for other in group.secondary:
            metric = other.scale.metric
            is_implied = bool(deciding) and metric.name.partition("_p")[0] in _COMPOUND
            if other.verdict == "worse" and not (metric.is_reported or is_implied):
                found.append(other)
    return found


def broken(journal: Journal) -> list[TargetId]:
    """Returns the new end's target for each kind of work that only the old end can do."""
    targets = []
    for old, *_, new in journal.plan.groups:
        before, after = (journal.rounds(journal.plan.stage, end).values() for end in (old, new))
        is_evidence = any(launch.outcome.timed_out for launch in after)
        if completed(before) and after and not completed(after) and not is_evidence:
            targets.append(new)
    return targets


def attributed(journal: Journal, ends: Compared, culprits: list[Culprit]) -> Attributed:
    """Where no phase has looked, a culprit accounts only for what its search followed."""
    if recorded := journal.result(Attributed):
        return recorded
    spec = journal.start.spec
    if spec.kind not in ("bisect", "investigate") or spec.search.find_fix:
        return Attributed("", (), ())
    followed = {_named(culprit.comparison) for culprit in culprits}
    worse = [_named(step) for step in ends.steps if step.verdict == "worse"]
    worse += [Unexplained(LOST, journal.targets[target].variant) for target in broken(journal)]
    if any(culprit.settings for culprit in culprits):
        worse = [item for item in worse if item.metric not in {own.metric for own in followed}]
    return Attributed("", (), tuple(item for item in dict.fromkeys(worse) if item not in followed))


def _named(row: Comparison) -> Unexplained:
    return Unexplained(row.metric, row.variant)
