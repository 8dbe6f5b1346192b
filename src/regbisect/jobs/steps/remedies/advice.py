"""Checks the remedies that were found, adds the way back, and puts the best first."""

from collections.abc import Sequence

from regbisect.domain.journal import Advised
from regbisect.domain.launch import Launch
from regbisect.domain.result import Advice
from regbisect.jobs.job import Job
from regbisect.jobs.steps.locate import Search
from regbisect.jobs.steps.remedies.check import Remedy, check
from regbisect.search.budget import BRIEF
from regbisect.search.trial import Trial


def give(job: Job, search: Search, remedies: Sequence[Remedy]) -> list[Advice]:
    journal, trial = job.journal, job.trial("advice", BRIEF)
    job.ask(
        "advice", [launch for launch in journal.of(Launch) if launch.stage == journal.plan.stage]
    )
    if len(journal.plan.groups) > 1:  # The user need not wait for the other kinds of work.
        job.answer("advice")
    checked = [check(job, trial, remedy, journal.plan.groups) for remedy in remedies]
    advised = [advice for advice in checked if advice]
    if all(advice.has_costs or advice.action != "upgrade" for advice in advised):
        advised += _ways_back(job, trial, search)
    _tell(job, trial, advised)
    return advised


def add_pin(job: Job, advised: Sequence[Advice], pin: Remedy) -> None:
    trial = job.trial("advice with pins", BRIEF)
    if advice := check(job, trial, pin, job.journal.plan.groups):
        _tell(job, trial, [*advised, advice])


def _tell(job: Job, trial: Trial, advised: Sequence[Advice]) -> None:
    job.record(Advised(trial.phase, tuple(sorted(advised, key=_drawbacks))))
    job.answer("advice")


def _drawbacks(advice: Advice) -> tuple[bool, ...]:
    """More memory is the usual price of a setting, and puts none behind an old release."""
    is_costly = bool(advice.shrinks) or any(not row.unit.startswith("MB") for row in advice.costs)
    return bool(advice.fails), is_costly, advice.action == "stay"


def _ways_back(job: Job, trial: Trial, search: Search) -> list[Advice]:
    """The release before the step, and the old end too if that leaves any of the work slower."""
    journal, ends = job.journal, search.ends
    ways, oldest = [], journal.targets[ends.old].name
    for release in dict.fromkeys([(search.finding or ends).old, ends.old]):
        stay = Advice("stay", journal.targets[release].name)
        if release == ends.old:
            remedy = Remedy.measured(job, stay, ends.new, ends.swapped())
        else:
            remedy = Remedy(stay, ends.new, release, to_undo=ends)
        if way := check(job, trial, remedy, journal.plan.groups):
            ways.append(way)
            if not (way.fails or any(row.baseline == oldest for row in way.costs)):
                break
    return ways
