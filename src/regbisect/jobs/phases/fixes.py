"""Whether a newer release, or an older dependency, brings the speed back."""

from dataclasses import replace
from typing import Literal

from regbisect.artifacts.sources import versions
from regbisect.artifacts.sources.pypi import PyPI
from regbisect.domain.journal import HeldBack, Line, Mended
from regbisect.domain.result import Advice, Fixed, Inside
from regbisect.domain.target import TargetId
from regbisect.findings import advice, verdicts
from regbisect.jobs.phases.phase import Case, Phase
from regbisect.jobs.phases.search import releases_along
from regbisect.search import bisection
from regbisect.search.axis import Axis
from regbisect.search.budget import COMPARING
from regbisect.search.remedy import Remedies
from regbisect.search.trial import Ruling, Trial
from regbisect.stats.bars import Height

_MOST_BROKEN = 3  # So many of the newest releases are tried, if they do not run.
_IS_FIXED: dict[Height, Fixed] = {"below": "yes", "above": "no", "unsure": "unsure"}


def remedies_for(case: Case, trial: Trial) -> Remedies:
    assert case.search
    ends = case.search.ends
    quiet = replace(trial, tell=lambda event: None)
    return Remedies(quiet, bisection.followed(ends), ends.estimate, ends.old)


def _newest(case: Case, trial: Trial) -> Mended:
    assert case.search
    journal, ends = case.journal, case.search.ends
    names = later(case, trial.phase, ends.new)
    if not names:
        if journal.targets[ends.new].revision.name in case.source_of(ends.new).dates():
            return Mended(trial.phase, "no", verdicts.row(journal, ends))
        return Mended(trial.phase, "unsure", None)
    axis, remedies = releases_along(case, names, ends.old), remedies_for(case, trial)
    last = len(names) - 1
    for position in range(last, 0, -1)[:_MOST_BROKEN]:
        newest = remedies.ask_briefly(axis.target(position))
        if len(newest.contrast.differences):
            break
    fixes = []
    if newest.answer == "below":
        _tell_early(case, newest)
        fixes = _fixes(remedies, axis, position)
    if not fixes:
        fixes = _passing_fixes(remedies, axis, position)
    newest = remedies.ask_briefly(axis.target(position))  # It may have had more rounds since.
    answer = _IS_FIXED[newest.answer]
    if answer == "no" and position < last:
        answer = "unsure"  # The very newest did not run, so it may have a fix.
    row = verdicts.row(journal, newest.contrast) if len(newest.contrast.differences) else None
    upgrades = tuple(_advice("upgrade", case, fix) for fix in fixes)
    case.remedies += upgrades
    return Mended(trial.phase, answer, row, upgrades)


def _tell_early(case: Case, newest: Ruling) -> None:
    """The user need not wait for the first good release, and keeps this if the job stops."""
    upgrade = _advice("upgrade", case, newest)
    case.record(Mended("newest so far", "yes", upgrade.comparison, (upgrade,)))
    case.answer("advice")


def _fixes(remedies: Remedies, axis: Axis, good: int) -> list[Ruling]:
    """The first good release, and the later one that led to it. The first must not stall."""
    if first := remedies.first_good(axis, good):
        return [first, remedies.ask_briefly(axis.target(good))]
    ruling = remedies.ask(axis.target(good))
    return [ruling] if ruling.answer == "below" else []


def _passing_fixes(remedies: Remedies, axis: Axis, newest: int) -> list[Ruling]:
    """A release before the newest may be good."""
    for position in remedies.promising(axis):
        is_good = (
            position != newest and remedies.ask_briefly(axis.target(position)).answer == "below"
        )
        if is_good and (fixes := _fixes(remedies, axis, position)):
            return fixes
    return []


def _advice(action: Literal["upgrade", "pin"], case: Case, fix: Ruling) -> Advice:
    journal, target = case.journal, case.journal.targets[fix.contrast.new]
    row, costs = verdicts.row(journal, fix.contrast), advice.costs(journal, fix.stage)
    name = target.revision.name
    return Advice(action, name, comparison=row, costs=costs, packages=target.pins)


def later(case: Case, phase: str, slow: TargetId) -> tuple[str, ...]:
    """The new end and the releases after it, as they were when the job first looked."""
    if line := case.journal.lines.get(phase):
        return line.revisions
    revision = case.journal.targets[slow].revision
    newer = [
        name
        for name in versions.stable(case.source_of(slow).dates())
        if versions.comparable(name, revision.name)
        and versions.order(name) > versions.order(revision.name)
    ]
    if not newer or revision.commit == revision.name:
        return ()
    case.journal.append(Line(phase, (revision.name, *newer)))
    return revision.name, *newer


def _held_back(case: Case, trial: Trial) -> HeldBack:
    """Tries the slow release with the guilty package's newest version, then its last good one."""
    journal, inside = case.journal, _guilty_package(case)
    assert case.search and inside
    slow, remedies = case.search.ends.new, remedies_for(case, trial)
    for version in (*_newest_of(case, trial.phase, inside.name), inside.previous):
        ruling = remedies.ask(journal.derive(slow, "held", pins={inside.name: version}))
        if ruling.answer == "below":
            pin = _advice("pin", case, ruling)
            case.remedies.append(pin)
            return HeldBack(trial.phase, (pin,))
    return HeldBack(trial.phase)


def _newest_of(case: Case, phase: str, package: str) -> tuple[str, ...]:
    """It is empty unless the package has a newer release than the slow end pulls in."""
    assert case.search
    if phase not in case.journal.lines:
        slow = case.journal.targets[case.search.ends.new]
        source = case.source_of(slow.id)
        assert isinstance(source, PyPI)
        own = case.lab.supply.obtain(slow).packages.get(package)
        later = source.releases_after(package, own) if own else []
        case.journal.append(Line(phase, tuple(later[-1:])))
    return case.journal.lines[phase].revisions


def _guilty_package(case: Case) -> Inside | None:
    if not (case.search and case.search.step):
        return None
    culprit = case.search.step.proof.new
    is_package = isinstance(case.source_of(culprit), PyPI)
    return advice.insides(case.journal).get(culprit) if is_package else None


def _has_releases(case: Case) -> bool:
    return case.search is not None and case.source_of(case.search.ends.old).name != "local"


NEWEST = Phase("newest", _newest, COMPARING, _has_releases, "mended", (8, 100), "mended")
HELD_BACK = Phase("packages", _held_back, COMPARING, lambda case: bool(_guilty_package(case)))
