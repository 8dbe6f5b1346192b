"""Looks for settings that give a slow version its speed back, and measures them."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import median

from regbisect.domain.journal import Candidates, Tuned
from regbisect.domain.launch import Launch, completed
from regbisect.domain.result import Advice
from regbisect.domain.settings import Change
from regbisect.domain.target import TargetId
from regbisect.files import logs
from regbisect.findings import advice, setups, verdicts
from regbisect.jobs.phases import Phases
from regbisect.search import bisection
from regbisect.search.minimise import Found, Minimiser
from regbisect.search.remedy import Remedies
from regbisect.search.rounds import RUN_BUDGET
from regbisect.servers import tuning
from regbisect.servers.profile import Profile
from regbisect.stats.contrast import Contrast

_MOST_OF_IT = 2 / 3
_SAME_WORK = 0.98


def search(phases: Phases, profile: Profile, ends: Contrast, last_good: TargetId) -> None:
    journal, scale = phases.journal, bisection.followed(ends)
    if not journal.of(Candidates):
        old, new = (_described(phases, side, with_help=True) for side in (last_good, ends.new))
        own, setup = journal.start.spec.launch, journal.targets[ends.new].configuration
        given = {*own.env, *own.server_args, *setup.env, *setup.options, *setup.flags}
        found = {
            words: weight
            for words, weight in tuning.candidates(profile, old, new).items()
            if Change.of(words).name not in given
        }
        journal.append(Candidates(tuple(found), tuple(found.values())))
    candidates, rounds = (
        journal.of(Candidates)[0],
        phases.rounds("settings", replace(RUN_BUDGET, stretch=3)),
    )
    changes = [*map(Change.of, candidates.settings)]

    def target(subset: frozenset[int]) -> TargetId:
        return phases.lab.varied(ends.new, [changes[at] for at in sorted(subset)])

    best = (
        Minimiser(
            rounds, target, candidates.weights, scale.reversed(), ends.estimate, nothing=0.5
        ).smallest()
        if changes
        else None
    )
    advised = (
        _advice(phases, profile, Remedies(rounds, scale, ends.estimate, ends.old), best, changes)
        if best
        else None
    )
    phases.record(Tuned("settings", candidates.settings, (advised,) if advised else ()))


def _advice(
    phases: Phases, profile: Profile, remedies: Remedies, found: Found, changes: Sequence[Change]
) -> Advice | None:
    """Only if it is also measured against the baseline, with the same work done."""
    journal, slow, tuned = phases.journal, found.proof.old, found.proof.new
    chosen = [changes[at] for at in sorted(found.subset)]
    logged = _took_effect(profile, chosen, _described(phases, slow), _described(phases, tuned))
    answer, trial = remedies.is_good(tuned, max(remedies.tolerance, remedies.size / 2))
    natural = remedies.scale.natural
    gain, left = found.proof.estimate, trial.contrast.estimate
    whole = natural(gain + left) - natural(0)
    recovered = (natural(gain + left) - natural(left)) / whole if whole else 0
    work = [_tokens(journal.of(Launch), side) for side in (tuned, slow, remedies.baseline)]
    does_it_all = all(own >= _SAME_WORK * min(others) for own, *others in zip(*work, strict=True))
    if answer != "yes" or recovered < _MOST_OF_IT or logged is False or not does_it_all:
        return None
    return Advice(
        "set",
        journal.targets[slow].revision.name,
        tuple(word for change in chosen for word in change.words),
        round(min(1, recovered), 3),
        verdicts.row(journal, found.proof),
        advice.costs(journal, found.stage),
        logged,
    )


def _took_effect(
    profile: Profile,
    chosen: Sequence[Change],
    before: tuning.SelfDescription,
    after: tuning.SelfDescription,
) -> bool | None:
    """None where the log does not say."""
    said, shown = tuning.logged_settings(profile, after.log), []
    for change in chosen:
        if change.name in said and not tuning.same_value(said[change.name], str(change.value)):
            return False
        shown.append(change.name in said or change.name in after.log or before.facts != after.facts)
    return all(shown) or None


def _tokens(launches: Sequence[Launch], target: TargetId) -> list[float]:
    counts = [
        outcome.tokens for outcome in completed(one for one in launches if one.target == target)
    ]
    return [*map(median, zip(*counts or [(0, 0)], strict=True))]


def _described(
    phases: Phases, side: TargetId, *, with_help: bool = False
) -> tuning.SelfDescription:
    lab, journal = phases.lab, phases.lab.journal
    own = [one for one in journal.of(Launch) if one.target == side and not one.outcome.failure]
    target, help = journal.targets[side], lab.help(side) if with_help else ""
    text = logs.trim(journal.folder / str(own[-1].log)) if own else ""
    return tuning.SelfDescription(setups.setup(target, completed(own)).facts, text, help)
