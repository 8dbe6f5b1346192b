"""Whether a newer release, or an older dependency, brings the speed back."""

import math
from collections.abc import Sequence
from typing import Literal

from regbisect.artifacts.sources import versions
from regbisect.artifacts.sources.pypi import PyPI
from regbisect.domain.records import Advised, Cleared, HeldBack, Line, Mended
from regbisect.domain.result import Advice, Fixed
from regbisect.domain.target import TargetId
from regbisect.findings import verdicts
from regbisect.findings.advice import insides
from regbisect.jobs.job import Job
from regbisect.jobs.steps.locate import Search, releases_along
from regbisect.jobs.steps.remedies.advice import Remedy, check
from regbisect.search.axis import Axis
from regbisect.search.budget import BRIEF, COMPARING
from regbisect.search.recovery import Recovery
from regbisect.search.trial import Ruling
from regbisect.stats.assess import Assessment
from regbisect.stats.bars import Bar, Height
from regbisect.stats.contrast import Contrast

_MOST_BROKEN = 3  # Up to this many of the newest releases are tried, until one runs.
_MUCH = math.log(1.5)
_IS_FIXED: dict[Height, Fixed] = {"below": "yes", "above": "no", "unsure": "unsure"}


def newer(job: Job, ends: Contrast) -> list[Remedy]:
    if job.source_of(ends.old).name == "local":
        return []
    job.ask("mended", ends.launches)
    journal, fixes = job.journal, []
    if names := later(job, "newest", ends.new):
        fixes = _try_newer(job, ends, names)
    elif journal.targets[ends.new].revision.name in job.source_of(ends.new).dates():
        job.record(Mended("newest", "no", verdicts.row(journal, ends)))
    else:
        job.record(Mended("newest", "unsure", None))
    job.answer("mended")
    return fixes


def _try_newer(job: Job, ends: Contrast, names: Sequence[str]) -> list[Remedy]:
    axis = releases_along(job, names, ends.old)
    recovery = Recovery.of(job.reusing(job.trial("newest", COMPARING)), ends)
    last = len(names) - 1
    for position in range(last, 0, -1)[:_MOST_BROKEN]:
        newest = recovery.ask_briefly(axis.target(position))
        if len(newest.contrast.differences):
            break
    is_good = newest.answer == "below"
    if is_good:
        # The user need not wait for the first good release, and keeps this if the job stops.
        upgrade = _remedy("upgrade", job, ends, newest.contrast).advice
        job.record(Mended("newest so far", "yes", upgrade.comparison, (upgrade,)))
        job.answer("advice")
    if job.journal.is_frugal:
        fixes = [newest] if is_good else []
    else:
        fixes = _fixes(recovery, axis, position) if is_good else []
        fixes = fixes or _passing_fixes(recovery, axis, position)
    newest = recovery.ask_briefly(axis.target(position))  # The newest may have had more rounds.
    answer = _IS_FIXED[newest.answer]
    if answer == "no" and position < last:
        answer = "unsure"  # The very newest did not run, so it may have a fix.
    row = verdicts.row(job.journal, newest.contrast) if len(newest.contrast.differences) else None
    upgrades = [_remedy("upgrade", job, ends, fix.contrast) for fix in fixes]
    job.record(Mended("newest", answer, row, tuple(upgrade.advice for upgrade in upgrades)))
    return upgrades


def _fixes(recovery: Recovery, axis: Axis, good: int) -> list[Ruling]:
    """Returns the first good release, which must not stall, and the later one that led to it."""
    if first := recovery.first_good(axis, good):
        return [first, recovery.ask_briefly(axis.target(good))]
    ruling = recovery.ask(axis.target(good))
    return [ruling] if ruling.answer == "below" else []


def _passing_fixes(recovery: Recovery, axis: Axis, newest: int) -> list[Ruling]:
    """A release before the newest may be good."""
    for position in recovery.promising(axis):
        if position == newest or recovery.ask_briefly(axis.target(position)).answer != "below":
            continue
        if fixes := _fixes(recovery, axis, position):
            return fixes
    return []


def _remedy(action: Literal["upgrade", "pin"], job: Job, ends: Contrast, fix: Contrast) -> Remedy:
    target = job.journal.targets[fix.new]
    untold = Advice(action, target.revision.name, packages=target.pins)
    return Remedy.measured(job, untold, ends.new, fix)


def look_for_much_faster(job: Job) -> None:
    """Where nothing got slower, the newest release may still be much faster on this traffic."""
    journal, own = job.journal, job.journal.plan.groups[0][-1]
    if not (journal.result(Cleared) and (names := later(job, "faster", own))):
        return
    newest = releases_along(job, names, own).target(len(names) - 1)
    trial = job.trial("faster", BRIEF)
    launches = trial.sample(trial.stage("probe", newest, own), 0, [newest, own])
    glances = Assessment((newest, own), launches, job.rules(own)).overall
    relative = [glance for glance in glances if glance.scale.relative]
    best = max(relative, key=lambda glance: glance.estimate, default=None)
    if not best or best.estimate < _MUCH:
        return
    ruling = trial.ask(newest, own, best.scale, Bar(_MUCH, _MUCH))
    gain = ruling.contrast.swapped()
    if ruling.answer == "above" and gain.verdict == "better":
        upgrade = Remedy.measured(job, Advice("upgrade", names[-1]), own, gain)
        if advice := check(job, trial, upgrade, journal.plan.groups):
            job.record(Advised(trial.phase, (advice,)))


def later(job: Job, phase: str, slow: TargetId) -> tuple[str, ...]:
    """Returns the new end and the releases after it, as they were when the job first looked."""
    if line := job.journal.lines.get(phase):
        return line.revisions
    revision = job.journal.targets[slow].revision
    offered = versions.stable(job.source_of(slow).dates())
    alike = [name for name in offered if versions.comparable(name, revision.name)]
    after = [name for name in alike if versions.order(name) > versions.order(revision.name)]
    if not after or revision.is_bare_commit:
        return ()
    job.journal.append(Line(phase, (revision.name, *after)))
    return revision.name, *after


def pin(job: Job, search: Search) -> Remedy | None:
    """Tries the slow release with the guilty package's newest version, then its last good one."""
    journal, ends = job.journal, search.ends
    inside = insides(journal).get(search.finding.new) if search.finding else None
    source = job.source_of(ends.new)
    if not (inside and isinstance(source, PyPI)):
        return None
    if "packages" not in journal.lines:
        own = job.lab.supply.obtain(journal.targets[ends.new]).packages.get(inside.name)
        later = source.releases_after(inside.name, own) if own else []
        journal.append(Line("packages", tuple(later[-1:])))
    recovery = Recovery.of(job.trial("packages", COMPARING), ends)
    for version in (*journal.lines["packages"].revisions, inside.previous):
        ruling = recovery.ask(journal.derive(ends.new, "held", pins={inside.name: version}))
        if ruling.answer == "below":
            held = _remedy("pin", job, ends, ruling.contrast)
            job.record(HeldBack("packages", (held.advice,)))
            return held
    job.record(HeldBack("packages"))
    return None
