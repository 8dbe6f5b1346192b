"""Measures each piece of advice on all the kinds of work, and puts the best first."""

from collections.abc import Sequence
from dataclasses import replace

from regbisect.axes.settings import varied
from regbisect.domain import settings
from regbisect.domain.journal import Advised, Journal
from regbisect.domain.result import Advice, Comparison
from regbisect.domain.target import TargetId
from regbisect.findings import advice, slowdowns, verdicts
from regbisect.findings.caveats import only_thinks
from regbisect.jobs.phases import answers
from regbisect.jobs.phases.phase import Case, Phase
from regbisect.jobs.phases.search import has_slowdown
from regbisect.search import survey
from regbisect.search.budget import BRIEF
from regbisect.search.trial import Group, Trial
from regbisect.stats.agreement import contrast_of
from regbisect.stats.assess import DETAIL_ALPHA, Assessment, Rules
from regbisect.stats.contrast import Contrast


def _advise(case: Case, trial: Trial) -> Advised:
    found = []
    for remedy in case.remedies:
        assert remedy.comparison
        found.append(_checked(case, trial, remedy, remedy.comparison.sides[1]))
    advised = [remedy for remedy in found if remedy]
    if all(remedy.has_costs or remedy.action != "upgrade" for remedy in advised):
        advised += _ways_back(case, trial)
    advised.sort(key=lambda remedy: (bool(remedy.fails), _is_costly(remedy)))
    return Advised(trial.phase, tuple(advised))


def _first_advice(case: Case, trial: Trial) -> Advised:
    """The user need not wait for the other kinds of work to try it."""
    if len(case.journal.plan.groups) > 1:
        case.answer("advice")
    return _advise(case, trial)


def _is_costly(remedy: Advice) -> bool:
    """More memory is the usual price of a setting, and puts none behind an old release."""
    return bool(remedy.shrinks) or any(not row.unit.startswith("MB") for row in remedy.costs)


def _ways_back(case: Case, trial: Trial) -> list[Advice]:
    """The release before the step, and the old end too if that leaves any of the work slower."""
    journal, search = case.journal, case.search
    assert search
    before = [search.step.proof.old] if search.step else []
    ways = []
    for release in dict.fromkeys([*before, search.ends.old]):
        stay = _checked(case, trial, _stay(case, release), release)
        if not stay:
            continue
        ways.append(stay)
        oldest = journal.targets[search.ends.old].name
        if not (stay.fails or any(row.baseline == oldest for row in stay.costs)):
            break
    return ways


def _stay(case: Case, release: TargetId) -> Advice:
    """The old end has been measured against the new one already."""
    assert case.search
    journal, ends = case.journal, case.search.ends
    stay = Advice("stay", journal.targets[release].name)
    if release != ends.old:
        return stay
    rules = Rules.of(case.spec.verdicts, journal.workload(release))
    costs = advice.costs_in(journal, Assessment((ends.new, release), ends.launches, rules))
    gain = contrast_of(ends.new, release, ends.scale, ends.alpha, ends.after, ends.before)
    return replace(stay, comparison=verdicts.row(journal, gain), costs=costs)


def _checked(case: Case, trial: Trial, remedy: Advice, target: TargetId) -> Advice | None:
    if target not in case.checked:
        case.checked[target] = _check(case, trial, remedy, target)
    return case.checked[target]


def _check(case: Case, trial: Trial, remedy: Advice, target: TargetId) -> Advice | None:
    """It is None for an old release that is not shown to help."""
    journal, search = case.journal, case.search
    assert search
    ends = search.ends
    is_measured = remedy.comparison is not None
    pairs = _pairs(case, target, skips_lead=is_measured)
    tables = {pair: Rules.of(case.spec.verdicts, journal.workload(pair[0])) for pair in pairs}

    def gain(group: Assessment) -> Contrast:
        rounds = group.rounds[ends.new], group.rounds[target]
        scale = replace(ends.scale, batch=1)
        return contrast_of(ends.new, target, scale, DETAIL_ALPHA, *rounds)

    def is_settled(group: Assessment, groups: Sequence[Assessment]) -> bool:
        is_lead = group.targets == [ends.new, target]
        if is_lead and not is_measured and gain(group).open:
            return False
        return survey.is_checked(group)

    played = case.sharing(trial).compare(trial.stage("confirm", target), tables, is_settled)
    groups = dict(zip(tables, played, strict=True))
    if not is_measured:
        helped = gain(groups[ends.new, target])
        # A few rounds cannot show rare stalls, which the search has shown to begin after it.
        if not (_helps(helped) or ends.intermittent):
            return None
        if _helps(helped):
            remedy = replace(remedy, comparison=verdicts.row(journal, helped))
    remedy = replace(remedy, shrinks=advice.shrunk(journal, ends.new, target))
    remedy = _with_costs(case, remedy, ends.new, pairs, groups)
    return answers.with_answers(case, trial, remedy, ends.new, target)


def _helps(gain: Contrast) -> bool:
    """A launch that failed was followed by others, and rules out no release that works in those."""
    failed_once = gain.less_work and not (gain.is_hopeless or gain.loses_work)
    return gain.verdict == "better" or failed_once


def on_all_work(
    case: Case, trial: Trial, remedy: Advice, own: TargetId, target: TargetId
) -> Advice:
    """For a remedy that has been shown to help where nothing got slower."""
    journal = case.journal
    pairs: dict[Group, TargetId] = {
        (new, _on_this_work(journal, target, own, new)): new for _, new in journal.plan.groups
    }
    tables = {pair: Rules.of(case.spec.verdicts, journal.workload(pair[0])) for pair in pairs}
    stage = trial.stage("confirm", target)
    played = case.sharing(trial).compare(stage, tables, lambda group, _: survey.is_checked(group))
    remedy = replace(remedy, shrinks=advice.shrunk(journal, own, target))
    remedy = _with_costs(case, remedy, own, pairs, dict(zip(tables, played, strict=True)))
    return answers.with_answers(case, trial, remedy, own, target)


def _pairs(case: Case, target: TargetId, *, skips_lead: bool) -> dict[Group, TargetId]:
    """What to compare, each with the new end of its kind of work.

    The remedy is held against the new end, and against the old one where that did better.
    """
    journal, search = case.journal, case.search
    assert search
    slower = {slow.new for slow in slowdowns.shown(journal)} - {search.ends.new}
    slower |= set(slowdowns.broken(journal))
    pairs: dict[Group, TargetId] = {}
    for old, new in journal.plan.groups:
        own = _on_this_work(journal, target, search.ends.new, new)
        if not (skips_lead and new == search.ends.new):
            pairs[new, own] = new
        if new in slower and own != old:
            pairs[old, own] = new
    return pairs


def _on_this_work(journal: Journal, remedy: TargetId, slow: TargetId, like: TargetId) -> TargetId:
    """What the remedy is to the slow target, the result is to `like`."""
    own = journal.targets[remedy]
    changes = settings.differences(journal.targets[slow].configuration, own.configuration)
    if changes:
        return varied(journal, like, changes)
    if own.pins:
        return journal.derive(like, "held", pins=own.pins)
    return journal.at(own.revision, like)


def _with_costs(
    case: Case,
    remedy: Advice,
    helped: TargetId,
    pairs: dict[Group, TargetId],
    groups: dict[Group, Assessment],
) -> Advice:
    journal, lab = case.journal, case.lab
    costs: dict[tuple[str, str | None], Comparison] = {}
    fails, known, unknown = set(), set(), set()
    for (baseline, own), kind in pairs.items():
        group = groups[baseline, own]
        for row in advice.costs_in(journal, group):
            costs.setdefault((row.metric, row.baseline_variant), row)
        if not lab.testable(baseline):
            continue
        if not lab.testable(own):
            fails.add(kind)
        elif survey.is_checked(group):
            known.add(kind)
        else:
            unknown.add(kind)
    unreached = {kind for kind in known if only_thinks(journal, kind)}
    known = ((known - unknown) | {helped}) - unreached - fails
    kinds = {new: journal.kind_of_work(new) for _, new in journal.plan.groups}
    unchecked = [name for kind, name in kinds.items() if kind not in known | fails]
    return replace(
        remedy,
        costs=(*remedy.costs, *costs.values()),
        checked=tuple(name for kind, name in kinds.items() if kind in known),
        unchecked=(*unchecked, *advice.left_out(journal)),
        fails=tuple(name for kind, name in kinds.items() if kind in fails),
    )


def _has_pin(case: Case) -> bool:
    return any(remedy.action == "pin" for remedy in case.remedies)


ADVICE = Phase("advice", _first_advice, BRIEF, has_slowdown, "advice", (8, 30), "advice")
WITH_PINS = Phase("advice with pins", _advise, BRIEF, _has_pin, answers="advice")
