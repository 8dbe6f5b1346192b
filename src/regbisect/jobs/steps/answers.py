"""Compares what targets answer, in launches of their own that count in no timing."""

from dataclasses import replace

from regbisect import scenario as scenarios
from regbisect.domain.journal import Journal
from regbisect.domain.launch import Answer, Stage
from regbisect.domain.messages import Message
from regbisect.domain.metrics import ANSWERS
from regbisect.domain.records import Compared, Plan
from regbisect.domain.target import Revision, TargetId
from regbisect.findings import verdicts
from regbisect.jobs.job import Job
from regbisect.search import until
from regbisect.search.budget import COMPARING
from regbisect.search.order import TURN
from regbisect.search.trial import Trial
from regbisect.stats.answers import plain_difference
from regbisect.stats.assess import Assessment

_FEWEST_EQUAL = 10  # This many equal replies make a test of the answers needless.


def asking(journal: Journal, target: TargetId) -> TargetId:
    """Returns the same target, with the workload that asks for its answers."""
    own, launch = journal.targets[target], journal.start.spec.launch
    stored = journal.workloads[own.workload]
    scenario = stored.scenario
    assert scenario
    is_named = launch.scenario or (
        own.configuration.scenario and not journal.start.spec.sweep.survey
    )
    if not is_named:
        scenario = scenarios.for_answers(embeds=scenario.embeds_only)
    workload = replace(stored, scenario=scenario, primary=(ANSWERS,), remarks=())
    if workload == stored:
        return target
    return journal.identify(replace(own, workload=journal.identify_workload(workload)))


def between(job: Job, trial: Trial, phase: str, old: TargetId, new: TargetId) -> Assessment:
    sides = asking(job.journal, old), asking(job.journal, new)
    return trial.settle(Stage(phase, "ends", sides), job.rules(sides[0]), until.rounds(TURN))


def look_different(job: Job) -> bool:
    """Looks at the replies of the timed launches, which costs nothing, and tells the user."""
    journal, plan = job.journal, job.journal.plan
    rows = verdicts.compared(journal, plan).comparisons
    other_work = {row.other_work.kind for row in rows if row.primary and row.other_work}
    # Other prompts get other replies, and the job then claims no gain anyway.
    if job.spec.adds_answers or "prompt_tokens" in other_work:
        return False
    for baseline, *others in plan.groups:
        for other in others:
            if request := plainly_differing(journal, plan, baseline, other):
                old, new = journal.targets[baseline], journal.targets[other]
                job.tell(Message("answers_differ", (request,), (old, new), about=new.name))
                return True
    return False


def plainly_differing(journal: Journal, plan: Plan, old: TargetId, new: TargetId) -> str | None:
    """Returns the request in which the timed replies of one model plainly differ, if any."""
    models = {journal.targets[side].configuration.model for side in (old, new)}
    first, again, *_ = [*_replies(journal, plan, old), (), ()]
    replies = _replies(journal, plan, new)
    if not replies or len(models) > 1 or journal.workload(old).asks_for_answers:
        return None
    return plain_difference(first, again, replies[0])


def were_equal(journal: Journal, old: TargetId, new: TargetId) -> bool:
    """Whether two releases gave the very same replies in the timed launches, in all the work."""
    revisions = journal.targets[old].revision, journal.targets[new].revision
    if revisions[0] == revisions[1]:  # The timed launches tried no setting or pin.
        return False
    before, after = (_first_texts(journal, revision) for revision in revisions)
    return len(before) >= _FEWEST_EQUAL and before == after


def _first_texts(journal: Journal, revision: Revision) -> list[str]:
    texts = []
    for group in journal.plan.groups:
        if launches := _replies(journal, journal.plan, journal.at(revision, group[0])):
            texts += [reply.text for reply in launches[0] if reply.text]
    return texts


def _replies(journal: Journal, plan: Plan, target: TargetId) -> list[tuple[Answer, ...]]:
    outcomes = journal.outcomes(plan.stage, target)
    return [outcome.answers for outcome in outcomes if outcome.answers]


def compare_if_asked(job: Job, *, as_ends: bool = False) -> None:
    is_all = any(workload.asks_for_answers for workload in job.journal.variants.values())
    if job.spec.adds_answers and not is_all:
        compare(job, as_ends=as_ends)


def compare(job: Job, *, as_ends: bool = False) -> None:
    """With `as_ends`, a search can go on from the two targets."""
    journal, trial = job.journal, job.trial("answers", COMPARING)
    timed = journal.plan.groups
    if job.spec.sweep.survey:  # The varied requests stand for all its work on one model.
        noted = [message.targets[0].id for message in journal.messages("answers_differ")]
        timed = tuple(group for group in timed if group[0] in noted) or timed[:1]
    groups = tuple(tuple(asking(journal, target) for target in group) for group in timed)
    plan = Plan(Stage("answers", "ends", groups[0] if as_ends else ()), groups)
    journal.append_once(plan)
    trial.settle_all(plan.stage, verdicts.rules(journal, plan), until.rounds(TURN))
    job.record(verdicts.compared(journal, plan))


def differ(job: Job) -> bool:
    """Whether the answers that the user asked about differ. The job then follows that."""
    compared = job.journal.result(Compared, "answers") if job.spec.adds_answers else None
    rows = compared.comparisons if compared else ()
    return any(row.metric == ANSWERS and row.verdict == job.spec.search.sought for row in rows)
