"""Checks that the look-alike scenario of a private report shows the change too."""

from dataclasses import replace

from regbisect import findings
from regbisect.axes.requests import replaying
from regbisect.domain.journal import LookedAlike
from regbisect.domain.result import LookAlike
from regbisect.findings import verdicts
from regbisect.jobs.job import Job
from regbisect.jobs.storage.journals import privacy_of
from regbisect.scenario import look_alike
from regbisect.search.budget import BRIEF
from regbisect.search.claims import Check


def check(job: Job) -> None:
    """This asks what `verify` will ask, on the very requests that the zip holds."""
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
