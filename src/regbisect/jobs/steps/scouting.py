"""Where launches are dear, single ones choose the ends, and one fresh trial then does the rest.

That trial confirms the slowdown between the last good release and the user's. The suspect and the
newest release play its rounds too, so it also answers the questions that follow.
"""

import math
from collections.abc import Sequence
from functools import partial

from regbisect.axes.releases import Releases
from regbisect.domain.events import Narrowed
from regbisect.domain.launch import Launch, Stage
from regbisect.domain.messages import Message
from regbisect.domain.records import Plan
from regbisect.domain.target import TargetId
from regbisect.domain.text import duration
from regbisect.findings import verdicts
from regbisect.jobs.job import Job, seconds_a_launch
from regbisect.jobs.steps import compare, depth, locate
from regbisect.jobs.steps.remedies import releases
from regbisect.search import scouting, survey
from regbisect.search.budget import COMPARING
from regbisect.search.scouting import Hint
from regbisect.search.survey import FEWEST_TO_CHECK
from regbisect.search.trial import Group
from regbisect.stats.assess import Assessment
from regbisect.stats.belief import Gap

_DEAR = 5  # A launch is dear if it takes this many seconds or more.
_THOROUGH = 60  # A thorough job takes about this many launches, which a deadline may not allow.
_TO_ANSWER = (10, 22)  # A frugal job has its first answer within this range of launches.


def narrow(job: Job) -> None:
    """Plays the first round, and plans the fresh trial if that shows a large slowdown."""
    journal, plan = job.journal, job.journal.plan
    # A resumed job has had this round.
    if any(launch.round for launch in journal.planned_launches):
        return
    first = depth.first_groups(job)
    others = [group for group in plan.groups if group not in first]
    parties = [others] if others and job.spec.shares_launches else [[group] for group in others]
    for party in [first, *parties]:
        launches = _play(job, plan.stage, [target for group in party for target in group])
        seconds = seconds_a_launch(launches)
        _weigh(job, seconds)
        rules = verdicts.rules(journal, plan)
        hint = scouting.hint([Assessment(group, launches, rules[group]) for group in party])
        if hint and journal.is_frugal and _pays_to_share(job, launches):
            _follow(job, hint, party, job.time_left() / seconds)
            return


def is_narrowed(job: Job) -> bool:
    return job.journal.plan.stage.kind == "confirm"


def confirm(job: Job) -> list[Assessment]:
    """Loads from disk are repeated only if they looked slower, or if the ends may be cleared."""
    journal, plan = job.journal, job.journal.plan
    revisions = [journal.targets[guest].revision for guest in plan.guests]
    guests = {
        group: tuple(journal.at(revision, group[0]) for revision in revisions)
        for group in plan.groups
        if group == plan.groups[0] or not (_has_moved(job) and _is_cold(job, group[0]))
    }
    trial = job.sharing(job.trial("ends", COMPARING))
    return compare.table(job, partial(survey.settle, trial, guests=guests))


def tell_what_was_passed(job: Job) -> None:
    if not _has_moved(job):
        return
    journal = job.journal
    old, good = _wider(job).groups[0][0], journal.plan.groups[0][0]
    names = journal.targets[old].revision.label, journal.targets[good].revision.label
    job.tell(Message("narrowed", (*names, journal.kind_of_work(good))))


def widen(job: Job) -> None:
    """The hint was false. If it had moved the old end, the job goes back to the one that it had."""
    if _has_moved(job):
        job.journal.append(_wider(job))


def _has_moved(job: Job) -> bool:
    return set(_wider(job).groups) != set(job.journal.plan.groups)


def _wider(job: Job) -> Plan:
    plans = [plan for plan in job.journal.of(Plan) if plan.stage.phase == "ends"]
    return plans[-2]


def _play(job: Job, stage: Stage, targets: Sequence[TargetId]) -> list[Launch]:
    return job.sharing(job.trial(stage.phase, COMPARING)).sample(stage, 0, targets)


def _weigh(job: Job, seconds: float) -> None:
    """Makes the job frugal if launches are dear, unless the user has set limits of their own."""
    journal = job.journal
    is_dear = seconds >= _DEAR or _THOROUGH * seconds > job.time_left()
    if is_dear and not any(journal.limits):
        job.tell(Message("frugal"))
    if journal.is_frugal:
        fewest, most = _TO_ANSWER
        minutes = f"{duration(fewest * seconds)} to {duration(most * seconds)}"
        job.tell(Message("price", terms=(duration(seconds), f"{fewest} to {most}", minutes)))


def _pays_to_share(job: Job, launches: Sequence[Launch]) -> bool:
    """Where only a survey's work is dear, a search on one kind of it alone is the cheaper way."""
    loads = [launch.outcome.loading for launch in launches]
    return not job.spec.shares_launches or max(loads) >= 1000 * _DEAR


def _follow(job: Job, hint: Hint, party: Sequence[Group], affordable: float) -> None:
    """`affordable` is the number of launches that fit before the deadline."""
    journal, old, new = job.journal, hint.contrast.old, hint.contrast.new
    if any(target.revision.is_bare_commit or target.copy for target in journal.planned):
        return
    axis = locate.releases_along(job, locate.releases_from(job, old), old)
    spare = affordable - math.log2(len(axis.names) - 1) - 3 * FEWEST_TO_CHECK
    # If even the ends cannot be confirmed in time, a suspect says more, so the scouting goes on.
    if spare < 0 and affordable >= 2 * (FEWEST_TO_CHECK - 1):
        job.tell(Message("no_time_to_search"))
        return
    good, slow = _scout(job, hint, party, axis)
    guests = [axis.target(slow)] if axis.target(slow) != new else []
    later = releases.later(job, "newest", new)
    if later and spare >= FEWEST_TO_CHECK:
        guests.append(locate.releases_along(job, later, old).target(len(later) - 1))
    # The suspected work comes first, so that no other work can have made it slow.
    groups = sorted(journal.plan.groups, key=lambda group: old not in group)
    start = journal.targets[axis.target(good)].revision
    narrowed = tuple((journal.at(start, before), after) for before, after in groups)
    journal.append(Plan(Stage("ends", "confirm", narrowed[0]), narrowed, tuple(guests)))


def _scout(job: Job, hint: Hint, party: Sequence[Group], axis: Releases) -> Gap:
    """Each release does the same work as the ends did, so that its launch compares with theirs."""
    journal, trial = job.journal, job.trial("search", COMPARING)
    stage = trial.stage("probe", hint.contrast.old, hint.contrast.new)

    def is_slow(position: int) -> bool | None:
        suspect = axis.target(position)
        revision = journal.targets[suspect].revision
        launches = _play(job, stage, [journal.at(revision, group[0]) for group in party])
        outcomes = [launch.outcome for launch in launches if launch.target == suspect]
        answer = hint.shows_in(outcomes[0]) if outcomes else None
        if answer is None and outcomes and (failure := outcomes[0].failure):
            job.tell(Message("passed_over", (revision.label,), errors=(failure,)))
        return answer

    if len(axis.names) <= 2:
        return 0, 1
    job.tell(Message("hint", (journal.kind_of_work(hint.contrast.new),)))
    for good, slow in scouting.narrowing(len(axis.names), is_slow):
        left = range(good + 1, slow + 1)
        suspects = [(axis.label(position), 1 / len(left)) for position in left[:3]]
        trial.tell(Narrowed(axis.noun, len(left), (axis.label(good), axis.label(slow)), suspects))
    return good, slow


def _is_cold(job: Job, target: TargetId) -> bool:
    scenario = job.journal.workload(target).scenario
    return bool(scenario and scenario.cold_start)
