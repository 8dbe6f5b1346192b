"""Compares what targets answer, in launches of their own that count in no timing."""

from collections.abc import Sequence
from dataclasses import replace

from regbisect import scenario as scenarios
from regbisect.domain.answers import Answer
from regbisect.domain.journal import Compared, Journal, Plan
from regbisect.domain.launch import completed
from regbisect.domain.messages import Message
from regbisect.domain.metrics import ANSWERS
from regbisect.domain.result import Advice
from regbisect.domain.target import TargetId
from regbisect.findings import verdicts
from regbisect.jobs.phases.phase import Case, Phase
from regbisect.search.budget import COMPARING
from regbisect.search.order import TURN
from regbisect.search.trial import Trial
from regbisect.stats.answers import plain_difference
from regbisect.stats.assess import Assessment, Rules


def asking(journal: Journal, target: TargetId) -> TargetId:
    """The same target, with the workload that asks for its answers."""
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
    known = [one for one in journal.workloads.values() if one == replace(workload, id=one.id)]
    if not known:
        known = [replace(workload, id=max(journal.workloads) + 1)]
        journal.append(known[0])
    return journal.identify(replace(own, workload=known[0].id))


def is_settled(group: Assessment, groups: Sequence[Assessment]) -> bool:
    return any(contrast.rounds >= TURN for contrast in group.overall)


def with_answers(
    case: Case, trial: Trial, remedy: Advice, own: TargetId, target: TargetId
) -> Advice:
    """Other answers than the user gets now are a cost of the remedy."""
    journal, workload = case.journal, case.journal.workload(own)
    if not workload.scenario or workload.asks_for_answers:
        return remedy
    sides = asking(journal, own), asking(journal, target)
    rules = Rules.of(case.spec.verdicts, journal.workload(sides[0]))
    (group,) = trial.compare(trial.stage("ends", *sides), {sides: rules}, is_settled)
    rows = [verdicts.row(journal, one) for one in group.overall if one.scale.metric.name == ANSWERS]
    if not rows:
        return replace(remedy, answers="inconclusive")
    costs = (*rows, *remedy.costs) if rows[0].verdict == "worse" else remedy.costs
    return replace(remedy, answers=rows[0].verdict, costs=costs)


def note_plain_differences(case: Case, plan: Plan) -> None:
    """The replies of the timed launches cost nothing more to look at."""
    journal = case.journal
    if case.spec.adds_answers or case.spec.kind in ("explain", "verify", "judge"):
        return
    rows = verdicts.compared(journal, plan).comparisons
    if any(
        row.primary and row.other_work and row.other_work.kind == "prompt_tokens" for row in rows
    ):
        return  # Other prompts get other replies, and the job already claims no gain.
    for baseline, *others in plan.groups:
        for other in others:
            if request := plainly_differing(journal, plan, baseline, other):
                old, new = journal.targets[baseline], journal.targets[other]
                case.tell(Message("answers_differ", (request,), (old, new), about=new.name))
                return


def plainly_differing(journal: Journal, plan: Plan, old: TargetId, new: TargetId) -> str | None:
    """The request in which the timed replies of one model plainly differ, if there is one."""
    models = {journal.targets[side].configuration.model for side in (old, new)}
    first, again, *_ = [*_replies(journal, plan, old), (), ()]
    replies = _replies(journal, plan, new)
    if not replies or len(models) > 1 or journal.workload(old).asks_for_answers:
        return None
    return plain_difference(first, again, replies[0])


def _replies(journal: Journal, plan: Plan, target: TargetId) -> list[tuple[Answer, ...]]:
    outcomes = completed(journal.rounds(plan.stage, target).values())
    return [outcome.answers for outcome in outcomes if outcome.answers]


def _compare(case: Case, trial: Trial) -> None:
    journal = case.journal
    timed = journal.plan.groups
    if case.spec.sweep.survey:  # The varied requests stand for all its work on one model.
        noted = [message.targets[0].id for message in journal.messages("answers_differ")]
        timed = tuple(group for group in timed if group[0] in noted) or timed[:1]
    groups = tuple(tuple(asking(journal, target) for target in group) for group in timed)
    between = groups[0] if case.spec.kind == "bisect" else ()
    plan = Plan(trial.stage("ends", *between), groups)
    journal.append_once(plan)
    trial.compare(plan.stage, verdicts.rules(journal, plan), is_settled)
    case.record(verdicts.compared(journal, plan))


def differ(case: Case) -> bool:
    """Whether the answers that the user asked about differ. The job then follows that."""
    compared = case.journal.result(Compared, "answers") if case.spec.adds_answers else None
    sought = "better" if case.spec.search.find_fix else "worse"
    rows = compared.comparisons if compared else ()
    return any(row.metric == ANSWERS and row.verdict == sought for row in rows)


def _is_asked(case: Case) -> bool:
    journal = case.journal
    is_all = any(workload.asks_for_answers for workload in journal.variants.values())
    return case.spec.adds_answers and not is_all and bool(journal.plan.groups)


def _is_called_for(case: Case) -> bool:
    """A search for a slowdown claims no gain, and the advice has its own test of the answers."""
    follows_slowdown = case.search is not None and not case.spec.search.find_fix
    return bool(case.journal.messages("answers_differ")) and not follows_slowdown


WHERE_REPLIES_DIFFER = Phase("answers", _compare, COMPARING, _is_called_for)
COMPARE = Phase("answers", _compare, COMPARING, _is_asked)
