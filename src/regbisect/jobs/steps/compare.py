"""The steps that compare the targets of a plan, and that check a finding again."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import get_args

from regbisect import findings
from regbisect.axes.requests import replaying
from regbisect.domain.launch import Launch, Stage, completed
from regbisect.domain.messages import Message
from regbisect.domain.metrics import GPU_ONSET, TEXT_SPEED
from regbisect.domain.records import LookedAlike, Plan, Verified
from regbisect.domain.result import LookAlike, Tokens
from regbisect.domain.workload import Workload
from regbisect.findings import verdicts
from regbisect.jobs.job import Job
from regbisect.jobs.storage.journals import privacy_of
from regbisect.scenario import look_alike
from regbisect.search import bisection, until
from regbisect.search.budget import BRIEF, COMPARING, SEARCHING
from regbisect.search.trial import Group, Trial
from regbisect.search.until import Check
from regbisect.stats import work
from regbisect.stats.assess import Assessment, Rules
from regbisect.stats.contrast import Contrast

_ROUNDS_FOR_A_TABLE = 4


def table(
    job: Job, settle: Callable[[Stage, Mapping[Group, Rules]], list[Assessment]]
) -> list[Assessment]:
    """Compares what the job set out to compare."""
    journal, plan = job.journal, job.journal.plan
    groups = settle(plan.stage, verdicts.rules(journal, plan))
    if _fall_back(job):
        groups = settle(plan.stage, verdicts.rules(journal, plan))
    job.record(verdicts.compared(journal, plan))
    return groups


def check_ends(
    job: Job, trial: Trial, plan: Plan, following: Contrast | None = None
) -> Contrast | None:
    """Returns the change to search for, if any. The job may be `following` a coarser finding."""
    journal, sought = job.journal, job.spec.search.sought
    old, _ = plan.stage.between
    rules = job.rules(old)
    if following:
        rules = rules.following(following.scale)

    def judged_by(*primary: str) -> Assessment:
        known = until.ends_known(sought, _expected(job, primary, following))
        return trial.settle(plan.stage, replace(rules, primary=primary), known)

    ends = judged_by(*rules.primary)
    is_runnable = all(map(job.lab.testable, plan.stage.between))
    if rules.primary == (GPU_ONSET,) and is_runnable and not ends.overall:
        job.tell(Message("gpu_metric_lost"))
        decide_by(job, journal.workload(old), "ttft")
        ends = judged_by("ttft")
    if _fall_back(job):
        ends = judged_by("latency")
    job.record(verdicts.compared(journal, plan))
    return ends.lead(sought)


def decide_by(job: Job, workload: Workload, *primary: str) -> None:
    job.journal.append(replace(job.journal.workloads[workload.id], primary=primary))


def _expected(job: Job, primary: tuple[str, ...], following: Contrast | None) -> float:
    """Returns the size that an earlier finding gave this change. Stalls give no size."""
    start = job.journal.start
    if following and primary == (following.scale.metric.name,) and not following.intermittent:
        return abs(following.estimate)
    steps = start.earlier.steps if start.earlier else ()
    rows = [row for row in steps if row.target == job.spec.sources.bad and primary == (row.metric,)]
    if start.claim:
        rows.append(start.claim.comparison)
    return next((row.size for row in rows if not row.intermittent), 0)


def _fall_back(job: Job) -> bool:
    """Where the replies give none of the metrics that we chose, their latency decides."""
    journal, has_changed = job.journal, False
    if job.spec.verdicts.metrics:
        return False
    for workload in list(journal.workloads.values()):
        if not workload.scenario or workload.scenario.metrics:
            continue
        targets = {
            target.id for target in journal.targets.values() if target.workload == workload.id
        }
        own = [launch for launch in journal.of(Launch) if launch.target in targets]
        seen = {name for outcome in completed(own) for name in outcome.values}
        if "latency" in seen and seen.isdisjoint(workload.primary):
            job.tell(Message("fell_back", workload.primary))
            decide_by(job, workload, "latency")
            has_changed = True
    return has_changed


def _judge_what_compares(job: Job, trial: Trial) -> None:
    """Tokens of different sizes give no common speed, and replies of different lengths no time."""
    journal, plan = job.journal, job.journal.plan
    group = plan.groups[0]
    workloads = [journal.workload(target) for target in group]
    if job.spec.verdicts.metrics or len({workload.id for workload in workloads}) == 1:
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
        decide_by(job, workloads[0], *primary)


def versions(job: Job) -> None:
    trial = job.trial("versions", COMPARING)
    _judge_what_compares(job, trial)
    enough = until.no_slowdown_is_open if job.spec.verdicts.check else until.first_step
    table(job, partial(trial.settle_all, until=enough))


def claim(job: Job) -> Verified:
    assert job.journal.start.claim
    check = until.Check(job.journal.start.claim.comparison)
    (group,) = table(job, partial(job.trial("ends", SEARCHING).settle_all, until=check.settled))
    return Verified("verification", check.answer(group))


def finding(job: Job) -> Contrast | None:
    """Another job's finding must show here too. If it found no change, a short table says so."""
    claim, trial = job.journal.start.claim, job.trial("ends", SEARCHING)
    assert claim
    if not claim.comparison.changed:
        table(job, partial(trial.settle_all, until=until.rounds(_ROUNDS_FOR_A_TABLE)))
        return None
    ends = check_ends(job, trial, job.journal.plan)
    return ends and replace(ends, scale=bisection.followed(ends))


def check_look_alike(job: Job) -> None:
    """Asks what `verify` will ask, on the very requests that the zip holds."""
    journal = job.journal
    is_private = privacy_of(journal.folder, job.spec) == "private"
    if not is_private or journal.start.has_look_alikes or job.spec.launch.command:
        return
    lead = findings.of(journal).result.lead
    if not lead or (lead.verdict == "better" and not job.spec.search.find_fix):
        return
    sides = []
    for side in lead.sides:
        scenario = journal.workload(side).scenario
        if not scenario or scenario.builtin:
            return
        sides.append(replaying(journal, side, look_alike.of(scenario.requests)))
    rules = replace(job.rules(sides[0]), primary=(lead.metric,), request=lead.request)
    trial, claim = job.trial("look-alike", BRIEF), Check(lead)
    group = trial.settle(trial.stage("ends", *sides), rules, claim.settled)
    rows = [verdicts.row(journal, contrast) for contrast in group.overall]
    answer = "not_reproduced" if claim.lacks_most(group) else claim.answer(group)
    job.record(LookedAlike(trial.phase, LookAlike(answer, next(iter(rows), None))))
