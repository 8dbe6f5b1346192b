"""The phases that compare the targets of a plan."""

from dataclasses import replace
from typing import get_args

from regbisect.domain.journal import Plan, Verified
from regbisect.domain.launch import Launch, completed
from regbisect.domain.messages import Message
from regbisect.domain.metrics import GPU_ONSET, TEXT_SPEED
from regbisect.domain.result import Tokens
from regbisect.domain.workload import Workload
from regbisect.findings import verdicts
from regbisect.jobs.phases import answers
from regbisect.jobs.phases.phase import Case, Phase
from regbisect.search import bisection, claims, comparisons
from regbisect.search.budget import COMPARING, SEARCHING
from regbisect.search.comparisons import Settled
from regbisect.search.trial import Trial
from regbisect.stats import work
from regbisect.stats.assess import Assessment, Rules
from regbisect.stats.contrast import Contrast

_ROUNDS_FOR_A_TABLE = 4


def compare(case: Case, trial: Trial, settled: Settled) -> list[Assessment]:
    journal, plan = case.journal, case.journal.plan
    groups = trial.compare(plan.stage, verdicts.rules(journal, plan), settled)
    if _fall_back(case):
        groups = trial.compare(plan.stage, verdicts.rules(journal, plan), settled)
    case.record(verdicts.compared(journal, plan))
    answers.note_plain_differences(case, plan)
    return groups


def check_ends(
    case: Case, trial: Trial, plan: Plan, following: Contrast | None = None
) -> Contrast | None:
    """The change to search for, if the ends show one. It may be `following` a coarser finding."""
    journal, spec = case.journal, case.spec
    old, _ = plan.stage.between
    sought = "better" if spec.search.find_fix else "worse"
    rules = Rules.of(spec.verdicts, journal.workload(old))
    if following:
        rules = rules.following(following.scale)

    def judged_by(*primary: str) -> Assessment:
        expected = _expected(case, primary, following)
        own = replace(rules, primary=primary)
        return comparisons.check_ends(trial, plan.stage, own, sought, expected)

    ends = judged_by(*rules.primary)
    is_runnable = all(map(case.lab.testable, plan.stage.between))
    if rules.primary == (GPU_ONSET,) and is_runnable and not ends.overall:
        case.tell(Message("gpu_metric_lost"))
        decide_by(case, journal.workload(old), "ttft")
        ends = judged_by("ttft")
    if _fall_back(case):
        ends = judged_by("latency")
    case.record(verdicts.compared(journal, plan))
    answers.note_plain_differences(case, plan)
    return ends.lead(sought)


def decide_by(case: Case, workload: Workload, *primary: str) -> None:
    case.journal.append(replace(case.journal.workloads[workload.id], primary=primary))


def _expected(case: Case, primary: tuple[str, ...], following: Contrast | None) -> float:
    """The size that an earlier finding gave this change. Stalls have none to go by."""
    start = case.journal.start
    if following and primary == (following.scale.metric.name,) and not following.intermittent:
        return abs(following.estimate)
    steps = start.earlier.steps if start.earlier else ()
    rows = [
        row for row in steps if row.target == case.spec.sources.bad and primary == (row.metric,)
    ]
    if start.claim:
        rows.append(start.claim.comparison)
    return next((row.size for row in rows if not row.intermittent), 0)


def _fall_back(case: Case) -> bool:
    """Where the replies give none of the metrics that we chose, their latency decides."""
    journal, has_changed = case.journal, False
    if case.spec.verdicts.metrics:
        return False
    for workload in list(journal.workloads.values()):
        if not workload.scenario or workload.scenario.metrics:
            continue
        own = [
            launch
            for launch in journal.of(Launch)
            if journal.targets[launch.target].workload == workload.id
        ]
        seen = {name for outcome in completed(own) for name in outcome.values}
        if "latency" in seen and seen.isdisjoint(workload.primary):
            case.tell(Message("fell_back", workload.primary))
            decide_by(case, workload, "latency")
            has_changed = True
    return has_changed


def _judge_what_compares(case: Case, trial: Trial) -> None:
    """Tokens of different sizes give no common speed, and replies of different lengths no time."""
    journal, plan = case.journal, case.journal.plan
    group = plan.groups[0]
    workloads = [journal.workload(target) for target in group]
    if case.spec.verdicts.metrics or len({workload.id for workload in workloads}) == 1:
        return
    outcomes = completed(trial.sample(plan.stage, 0, group))
    counts = [outcome.tokens for outcome in outcomes]
    if not counts:
        return
    prompts_differ, replies_differ = (
        work.differs(kind, min(column), max(column), len(outcomes[0].timings))
        for kind, column in zip(get_args(Tokens), zip(*counts, strict=True), strict=True)
    )
    primary = list(workloads[0].primary)
    have_characters = all(TEXT_SPEED in outcome.values for outcome in outcomes)
    if prompts_differ and have_characters and "decode_tps" in primary:
        primary[primary.index("decode_tps")] = TEXT_SPEED
    if replies_differ:
        primary = [name for name in primary if name not in ("latency", "throughput")] or primary
    if tuple(primary) != workloads[0].primary:
        decide_by(case, workloads[0], *primary)


def _versions(case: Case, trial: Trial) -> None:
    if case.spec.verdicts.check and answers.differ(case):  # The gate has failed already.
        return
    _judge_what_compares(case, trial)
    if case.spec.verdicts.check:
        compare(case, trial, comparisons.no_slowdown_is_left_open)
    else:
        compare(case, trial, comparisons.a_step_is_located)


def _sides(case: Case, trial: Trial) -> None:
    compare(case, trial, comparisons.the_sides_are_known)


def _claim(case: Case, trial: Trial) -> Verified:
    claim = case.journal.start.claim
    assert claim
    check = claims.Check(claim.comparison)
    (group,) = compare(case, trial, check.settled)
    return Verified("verification", check.answer(group))


def _finding(case: Case, trial: Trial) -> None:
    """Another job's finding must show here too. If it found no change, a short table says so."""
    claim = case.journal.start.claim
    assert claim
    if not claim.comparison.changed:
        compare(case, trial, lambda group, _: group.overall[0].rounds >= _ROUNDS_FOR_A_TABLE)
    elif ends := check_ends(case, trial, case.journal.plan):
        case.finding = replace(ends, scale=bisection.followed(ends))


VERSIONS = Phase("versions", _versions, COMPARING)
SIDES = Phase("versions", _sides, SEARCHING)
CLAIM = Phase("ends", _claim, SEARCHING)
FINDING = Phase("ends", _finding, SEARCHING)
