"""Looks for settings that give a slow version its speed back, and measures them."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from regbisect.domain.launch import completed
from regbisect.domain.messages import Message
from regbisect.domain.records import Candidates, Tuned
from regbisect.domain.result import Advice
from regbisect.domain.settings import Change, by_flag
from regbisect.domain.target import TargetId
from regbisect.files import logs
from regbisect.findings import setups
from regbisect.jobs.job import Job
from regbisect.jobs.steps.locate import Search
from regbisect.jobs.steps.remedies.advice import Remedy
from regbisect.search.budget import COMPARING
from regbisect.search.minimise import Found, Minimiser
from regbisect.search.recovery import Recovery
from regbisect.search.trial import Trial
from regbisect.servers import tuning
from regbisect.stats import work
from regbisect.stats.belief import CLEAREST
from regbisect.stats.contrast import Contrast
from regbisect.stats.scale import paired
from regbisect.stats.subsets import Subset

_WORTH_ADVISING = 2 / 3  # A setting must bring back this share of the loss.


class _Refused(Exception):
    """The server would not start with this setting, and said so by its name."""


def workarounds(job: Job, search: Search) -> list[Remedy]:
    if not job.journal.workload(search.ends.old).scenario:
        return []
    job.ask("setting", search.ends.launches)
    candidates, trial = _candidates(job, search), job.trial("settings", COMPARING)
    weights, found = dict(zip(candidates.settings, candidates.weights, strict=True)), []
    while weights:
        try:
            found = _search(job, trial, search.ends, weights)
            break
        except _Refused as refusal:
            del weights[refusal.args[0]]
    job.record(Tuned(trial.phase, candidates.settings, tuple(remedy.advice for remedy in found)))
    job.answer("setting")
    return found


def _search(
    job: Job, trial: Trial, ends: Contrast, weights: Mapping[tuning.Words, float]
) -> list[Remedy]:
    recovery = Recovery.of(trial, ends)
    changes = [Change.of(words) for words in weights]

    def chosen(subset: Subset) -> list[Change]:
        return [changes[index] for index in sorted(subset)]

    def target(subset: Subset) -> TargetId:
        tuned = job.journal.varied(ends.new, chosen(subset))
        failure = job.lab.failures.get(tuned, "")
        for words, change in zip(weights, changes, strict=True):
            is_named = re.search(rf"(?<![\w-]){re.escape(change.name)}(?![\w-])", failure)
            if is_named and change in chosen(subset) and not job.lab.testable(tuned):
                raise _Refused(words)
        return tuned

    gain = recovery.scale.reversed()
    # The ends' few rounds may have been lucky, so their noise counts double.
    noise = min(ends.estimate, 2 * float(np.std(ends.differences)) + ends.estimate / CLEAREST)
    found = Minimiser(
        trial, target, [*weights.values()], gain, ends.estimate, nothing=0.5, noise=noise
    ).smallest()
    return _if_worth_advising(job, recovery, found, chosen(found.subset)) if found else []


def _candidates(job: Job, search: Search) -> Candidates:
    """The candidates are recorded, since a log or a help text may read otherwise on a resume."""
    journal = job.journal
    if recorded := journal.of(Candidates):
        return recorded[0]
    slow, last_good = search.ends.new, search.narrowest.old
    old, new = (described(job, side, job.lab.help(side)) for side in (last_good, slow))
    launch, own = job.spec.launch, journal.targets[slow].configuration
    variables = [*journal.start.environment, *launch.env]
    given = {*variables, *launch.server_args, *own.env, *own.options, *own.flags}
    # An option that overrides a variable of the user's would only hide that variable.
    given |= {option for option, same in job.profile.same_as.items() if given & set(same)}
    metric = search.ends.scale.metric
    weights = {
        words: weight
        for words, weight in tuning.candidates(job.profile, old, new, metric).items()
        if Change.of(words).name not in given
    }
    users = [name for name in (*variables, *by_flag(launch.server_args)) if name not in own.env]
    weights |= tuning.own_suspects(job.profile, old, new, users)
    if read := tuning.newly_read(job.profile, old, new, users):
        sides = journal.targets[last_good], journal.targets[slow]
        job.tell(Message("newly_read", tuple(read), sides))
    candidates = Candidates(tuple(weights), tuple(weights.values()))
    journal.append(candidates)
    return candidates


def _if_worth_advising(
    job: Job, recovery: Recovery, found: Found, changes: Sequence[Change]
) -> list[Remedy]:
    """A setting is advised only if it is also measured against the baseline, doing equal work."""
    journal, slow, tuned = job.journal, found.proof.old, found.proof.new
    before, after = described(job, slow), described(job, tuned)
    logged = _took_effect(job, changes, before, after)
    ruling = recovery.ask_for_half(tuned)
    natural = recovery.scale.natural
    gain, left = found.proof.estimate, ruling.contrast.estimate
    whole = natural(gain + left) - natural(0)
    recovered = (natural(gain + left) - natural(left)) / whole if whole else 0
    # A setting may bring the work back to what the baseline did.
    does_less = _does_less(found.proof) & _does_less(ruling.contrast)
    if ruling.answer != "below" or recovered < _WORTH_ADVISING or logged is False or does_less:
        return []
    words = tuple(word for change in changes for word in change.words)
    share = round(min(1, recovered), 3)
    untold = Advice("set", journal.targets[slow].name, words, share, logged=logged)
    return [Remedy.measured(job, untold, slow, found.proof)]


def _took_effect(
    job: Job,
    changes: Sequence[Change],
    before: tuning.SelfDescription,
    after: tuning.SelfDescription,
) -> bool | None:
    """Returns None where the log does not say."""
    said = tuning.logged_settings(job.profile, after.log)
    for change in changes:
        is_said = change.name in said and change.part != "unset"
        if is_said and not tuning.same_value(said[change.name], str(change.value)):
            return False
    are_named = all(change.part != "unset" and change.name in after.log for change in changes)
    return True if are_named or before.facts != after.facts else None


def _does_less(contrast: Contrast) -> set[str]:
    """Returns the kinds of tokens of which the contrast's new side handled fewer."""
    differences = work.other_work(paired(contrast.before, contrast.after))
    return {other.kind for other in differences if other.after < other.before}


def described(job: Job, side: TargetId, help: str = "") -> tuning.SelfDescription:
    journal = job.journal
    finished = [launch for launch in journal.launches_of(side) if not launch.outcome.failure]
    log = logs.trim(journal.folder / str(finished[-1].log)) if finished else ""
    facts = setups.setup(journal.targets[side], completed(finished)).facts
    return tuning.SelfDescription(facts, log, help)
