"""Checks that the look-alike scenario of a private report shows the change too."""

from dataclasses import replace

from regbisect import findings
from regbisect.axes.requests import replaying
from regbisect.domain.journal import LookedAlike
from regbisect.domain.result import LookAlike
from regbisect.findings import verdicts
from regbisect.jobs.phases.phase import Case, Phase
from regbisect.jobs.storage.journals import privacy_of
from regbisect.scenario import look_alike
from regbisect.search.budget import BRIEF
from regbisect.search.claims import Check
from regbisect.search.trial import Trial
from regbisect.stats.assess import Rules


def _check(case: Case, trial: Trial) -> LookedAlike | None:
    """This asks what `verify` will ask, on the very requests that the zip holds."""
    journal = case.journal
    lead = findings.of(journal).result.lead
    if not lead or (lead.verdict == "better" and not case.spec.search.find_fix):
        return None
    sides = []
    for side in lead.sides:
        scenario = journal.workload(side).scenario
        if not scenario or scenario.builtin:
            return None
        sides.append(replaying(journal, side, look_alike.of(scenario.requests)))
    old, new = sides
    rules = Rules.of(case.spec.verdicts, journal.workload(old))
    rules = replace(rules, primary=(lead.metric,), request=lead.request)
    check = Check(lead)
    (group,) = trial.compare(trial.stage("ends", old, new), {(old, new): rules}, check.settled)
    rows = [verdicts.row(journal, contrast) for contrast in group.overall]
    answer = "not_reproduced" if check.lacks_most(group) else check.answer(group)
    return LookedAlike(trial.phase, LookAlike(answer, next(iter(rows), None)))


def _is_shared(case: Case) -> bool:
    journal = case.journal
    if journal.start.has_look_alikes or case.spec.launch.command:
        return False
    return privacy_of(journal.folder, case.spec) == "private"


LOOK_ALIKE = Phase("look-alike", _check, BRIEF, _is_shared)
