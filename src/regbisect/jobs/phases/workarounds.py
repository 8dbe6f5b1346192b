"""Looks for settings that give a slow version its speed back, and measures them."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from regbisect.axes.settings import varied
from regbisect.domain.journal import Candidates, Tuned
from regbisect.domain.launch import Launch, completed
from regbisect.domain.messages import Message
from regbisect.domain.result import Advice
from regbisect.domain.settings import Change, by_flag
from regbisect.domain.target import TargetId
from regbisect.files import logs
from regbisect.findings import advice, setups, verdicts
from regbisect.jobs.phases.fixes import remedies_for
from regbisect.jobs.phases.phase import Case, Phase
from regbisect.search.budget import COMPARING
from regbisect.search.minimise import Found, Minimiser
from regbisect.search.remedy import Remedies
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


def _settings(case: Case, trial: Trial) -> Tuned:
    candidates = _candidates(case)
    weights = dict(zip(candidates.settings, candidates.weights, strict=True))
    while weights:
        try:
            advised = _search(case, trial, weights)
        except _Refused as refusal:
            del weights[refusal.args[0]]
            continue
        case.remedies += advised
        return Tuned(trial.phase, candidates.settings, advised)
    return Tuned(trial.phase, candidates.settings)


def _search(case: Case, trial: Trial, weights: Mapping[tuning.Words, float]) -> tuple[Advice, ...]:
    assert case.search
    ends, remedies = case.search.ends, remedies_for(case, trial)
    changes = [Change.of(words) for words in weights]

    def chosen(subset: Subset) -> list[Change]:
        return [changes[index] for index in sorted(subset)]

    def target(subset: Subset) -> TargetId:
        tuned = varied(case.journal, ends.new, chosen(subset))
        failure = case.lab.failures.get(tuned, "")
        for words, change in zip(weights, changes, strict=True):
            is_named = re.search(rf"(?<![\w-]){re.escape(change.name)}(?![\w-])", failure)
            if is_named and change in chosen(subset) and not case.lab.testable(tuned):
                raise _Refused(words)
        return tuned

    gain = remedies.scale.reversed()
    # The ends' few rounds may have been lucky, so their noise counts double.
    noise = min(ends.estimate, 2 * float(np.std(ends.differences)) + ends.estimate / CLEAREST)
    found = Minimiser(
        trial, target, [*weights.values()], gain, ends.estimate, nothing=0.5, noise=noise
    ).smallest()
    advised = _advice(case, remedies, found, chosen(found.subset)) if found else None
    return (advised,) if advised else ()


def _candidates(case: Case) -> Candidates:
    """They are recorded, since a log or a help text may read otherwise when the job is resumed."""
    journal = case.journal
    if recorded := journal.of(Candidates):
        return recorded[0]
    assert case.search
    slow, last_good = case.search.ends.new, (case.finding or case.search.ends).old
    old, new = (_described(case, side, case.lab.help(side)) for side in (last_good, slow))
    launch, own = case.spec.launch, journal.targets[slow].configuration
    variables = [*journal.start.environment, *launch.env]
    given = {*variables, *launch.server_args, *own.env, *own.options, *own.flags}
    # An option that overrides a variable of the user's would only hide that variable.
    given |= {option for option, same in case.profile.same_as.items() if given & set(same)}
    metric = case.search.ends.scale.metric
    weights = {
        words: weight
        for words, weight in tuning.candidates(case.profile, old, new, metric).items()
        if Change.of(words).name not in given
    }
    users = [name for name in (*variables, *by_flag(launch.server_args)) if name not in own.env]
    weights |= tuning.own_suspects(case.profile, old, new, users)
    if read := tuning.newly_read(case.profile, old, new, users):
        sides = journal.targets[last_good], journal.targets[slow]
        case.tell(Message("newly_read", tuple(read), sides))
    candidates = Candidates(tuple(weights), tuple(weights.values()))
    journal.append(candidates)
    return candidates


def _advice(
    case: Case, remedies: Remedies, found: Found, changes: Sequence[Change]
) -> Advice | None:
    """A setting is advised only if it is also measured against the baseline, doing equal work."""
    journal, slow, tuned = case.journal, found.proof.old, found.proof.new
    before, after = _described(case, slow), _described(case, tuned)
    logged = _took_effect(case, changes, before, after)
    ruling = remedies.ask_for_half(tuned)
    natural = remedies.scale.natural
    gain, left = found.proof.estimate, ruling.contrast.estimate
    whole = natural(gain + left) - natural(0)
    recovered = (natural(gain + left) - natural(left)) / whole if whole else 0
    # A setting may bring the work back to what the baseline did.
    does_it_all = not _does_less(found.proof) & _does_less(ruling.contrast)
    if ruling.answer != "below" or recovered < _WORTH_ADVISING:
        return None
    if logged is False or not does_it_all:
        return None
    return Advice(
        "set",
        journal.targets[slow].name,
        tuple(word for change in changes for word in change.words),
        round(min(1, recovered), 3),
        verdicts.row(journal, found.proof),
        advice.costs(journal, found.stage),
        logged,
        shrinks=advice.shrunk(journal, slow, tuned),
    )


def _took_effect(
    case: Case,
    changes: Sequence[Change],
    before: tuning.SelfDescription,
    after: tuning.SelfDescription,
) -> bool | None:
    """It is None where the log does not say."""
    said = tuning.logged_settings(case.profile, after.log)
    for change in changes:
        is_said = change.name in said and change.part != "unset"
        if is_said and not tuning.same_value(said[change.name], str(change.value)):
            return False
    are_named = all(change.part != "unset" and change.name in after.log for change in changes)
    return True if are_named or before.facts != after.facts else None


def _does_less(contrast: Contrast) -> set[str]:
    """The kinds of tokens of which the contrast's new side handled fewer."""
    differences = work.other_work(paired(contrast.before, contrast.after))
    return {other.kind for other in differences if other.after < other.before}


def _described(case: Case, side: TargetId, help: str = "") -> tuning.SelfDescription:
    journal = case.journal
    own = [launch for launch in journal.of(Launch) if launch.target == side]
    finished = [launch for launch in own if not launch.outcome.failure]
    log = logs.trim(journal.folder / str(finished[-1].log)) if finished else ""
    facts = setups.setup(journal.targets[side], completed(finished)).facts
    return tuning.SelfDescription(facts, log, help)


def _has_a_slow_server(case: Case) -> bool:
    return case.search is not None and bool(case.journal.workload(case.search.ends.old).scenario)


SETTINGS = Phase(
    "settings", _settings, COMPARING, _has_a_slow_server, "setting", (6, 100), "setting"
)
