"""Where nothing got slower, the newest release may still be much faster on this traffic."""

import math

from regbisect.artifacts.sources.versions import Span
from regbisect.domain.journal import Advised, Cleared
from regbisect.domain.result import Advice
from regbisect.findings import verdicts
from regbisect.jobs.phases import advice, fixes
from regbisect.jobs.phases.phase import Case, Phase
from regbisect.search.budget import BRIEF
from regbisect.search.trial import Trial
from regbisect.stats.agreement import contrast_of
from regbisect.stats.assess import Assessment, Rules
from regbisect.stats.bars import Bar

_MUCH = math.log(1.5)


def _faster(case: Case, trial: Trial) -> Advised | None:
    journal, own = case.journal, case.journal.plan.groups[0][-1]
    later = fixes.later(case, trial.phase, own)
    if not later:
        return None
    (revision,) = case.source_of(own).resolve((Span(later[-1], later[-1]),))
    newest = journal.at(revision, own)
    rules = Rules.of(case.spec.verdicts, journal.workload(own))
    launches = trial.sample(trial.stage("probe", newest, own), 0, [newest, own])
    glances = [
        one for one in Assessment((newest, own), launches, rules).overall if one.scale.relative
    ]
    best = max(glances, key=lambda contrast: contrast.estimate, default=None)
    if not best or best.estimate < _MUCH:
        return None
    ruling = trial.ask(newest, own, best.scale, Bar(_MUCH, _MUCH))
    loss = ruling.contrast
    gain = contrast_of(own, newest, loss.scale, loss.alpha, loss.after, loss.before)
    if ruling.answer != "above" or gain.verdict != "better":
        return None
    upgrade = Advice("upgrade", revision.name, comparison=verdicts.row(journal, gain))
    return Advised(trial.phase, (advice.on_all_work(case, trial, upgrade, own, newest),))


def _applies(case: Case) -> bool:
    own = case.journal.plan.groups[0][-1]
    return case.journal.result(Cleared) is not None and case.source_of(own).name != "local"


FASTER = Phase("faster", _faster, BRIEF, _applies)
