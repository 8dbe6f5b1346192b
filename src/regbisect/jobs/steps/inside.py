"""Goes on from a culprit into the dependency that it moved."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from regbisect.artifacts.sources import environments
from regbisect.artifacts.sources.git.builds import Builds
from regbisect.artifacts.sources.git.history import History
from regbisect.artifacts.sources.git.pins import Moved
from regbisect.artifacts.sources.pypi import PyPI
from regbisect.axes.releases import Pinned
from regbisect.domain.messages import Code, Message
from regbisect.domain.records import Descended
from regbisect.domain.result import Inside
from regbisect.domain.target import Program, Target, TargetId
from regbisect.errors import Changed, InputError, MachineError, Untestable
from regbisect.findings import verdicts
from regbisect.jobs.job import Job
from regbisect.jobs.steps import behind_the_pin
from regbisect.jobs.steps.locate import Search
from regbisect.search.budget import SEARCHING
from regbisect.search.line import LineSearch
from regbisect.search.minimise import Minimiser
from regbisect.search.trial import Trial
from regbisect.stats.contrast import Contrast
from regbisect.stats.subsets import Subset

_MOST_PINS = 4
_OWN_WEIGHT = 3  # A package is this many times as suspect as one that it depends on.

Needs = dict[tuple[str, str], list[Requirement]]  # The keys are a package and its version.


def descend(job: Job, search: Search, phase: str) -> None:
    trial, insides = job.trial(phase, SEARCHING), {}
    for step in search.steps:
        if step.is_single and (inside := _Descent(job, trial, step.proof).inside()):
            insides[step.proof.new] = inside
    if insides:
        job.record(Descended(phase, insides))


@dataclass(frozen=True)
class _Descent:
    job: Job
    trial: Trial
    step: Contrast  # The step goes from the culprit's predecessor to the culprit.

    def inside(self) -> Inside | None:
        old, new = (self.job.journal.targets[side] for side in (self.step.old, self.step.new))
        source = self.job.source_of(new.id)
        if isinstance(source, PyPI):
            return self._in_packages(source, old, new)
        if stock := behind_the_pin.moved(self.job, self.step):
            try:
                return behind_the_pin.follow(self.job, self.trial, self.step, stock)
            except Changed:
                raise
            except (InputError, MachineError, Untestable) as error:
                self.job.tell(Message("pin_untested", tuple(stock), errors=(error.cause,)))
        if isinstance(source, Builds) and source.builds_here and not self.job.spec.launch.cluster:
            return self._in_pins(source, old, new)
        return None

    def _in_pins(self, source: Builds, old: Target, new: Target) -> Inside | None:
        commits = str(old.revision.commit), str(new.revision.commit)
        pins = source.moved(*commits)[:_MOST_PINS]
        is_all = len(pins) == 1 and _only_moves(pins[0], source.tree.diff(*commits))
        for moved in pins:
            if inside := self._in_history(moved, old, new, is_all=is_all):
                return inside
        return None

    def _in_history(self, moved: Moved, old: Target, new: Target, *, is_all: bool) -> Inside | None:
        """Only a range is known where the pieces do not build together.

        Without a clone, that range is blamed only if moving its pin `is_all` that the commit does.
        """
        name, commits, lab = moved.new.name, moved.commits, self.job.lab
        first, *_, last = commits or (moved.old.revision, moved.new.revision)
        whole = Inside(name, None, first, last)
        if not moved.clone:
            self.job.tell(Message("no_clone", (name,)))
            return whole if is_all else None
        for outer, end in ((new, first), (old, last)):
            pinned_at = partial(self._pinned, outer, {}, name)
            lab.prepare([pinned_at(end)])
            if not lab.testable(pinned_at(end)):
                continue
            inside = self._along(name, Pinned(commits, pinned_at, True, "commit"))
            if not (inside and inside.target):
                return inside
            commit = History(moved.clone).describe(inside.last)
            return replace(inside, subject=commit.subject, url=commit.url)
        return whole

    def _in_packages(self, source: PyPI, old: Target, new: Target) -> Inside | None:
        job = self.job
        before, after = (job.lab.supply.obtain(side).packages for side in (old, new))
        changed = sorted(name for name in before if after.get(name, before[name]) != before[name])
        if changed in ([], [source.package]):
            return None

        def names(subset: Subset) -> list[str]:
            return [changed[index] for index in sorted(subset)]

        def mixed(subset: Subset) -> dict[str, str]:
            """Every mix has the packages that came or went, so that none is blamed for them."""
            return after | before | {name: after[name] for name in names(subset)}

        needs = self._ranges(old, before) | self._ranges(new, after)

        def target(subset: Subset) -> TargetId | None:
            pins = mixed(subset)
            if pins in (before, after):
                return old.id if pins == before else new.id
            if 0 < len(subset) < len(changed) and not _is_possible(pins, needs):
                return None
            return job.journal.derive(old.id, "pins", pins=pins)

        weights = [_OWN_WEIGHT if name == source.package else 1 for name in changed]
        scale, size = self.step.scale, self.step.estimate
        found = Minimiser(
            self.trial, target, weights, scale, size, cost=job.lab.build_cost
        ).smallest()
        if not (found and found.is_smallest):
            job.tell(Message("no_subset", terms=("packages",)))
            return None
        guilty, companions = names(found.subset), names(found.companions)
        others = [name for name in guilty if name != source.package]
        # A package that the release needs in order to start is not thereby the cause.
        if source.package in guilty and set(others) <= set(companions):
            code: Code = "needed_to_start" if others else "own_package"
            job.tell(Message(code, (source.package, *others)))
            return None
        name = min(others, key=lambda other: other in companions)
        releases = source.releases_of(name, before[name], after[name])
        row = verdicts.row(job.journal, found.proof)
        inside = Inside(name, after[name], before[name], after[name], row)
        if len(releases) > 2:
            pinned_at = partial(self._pinned, old, mixed(found.subset), name)
            narrowed = self._along(name, Pinned(releases, pinned_at, False, "release"))
            inside = narrowed or replace(inside, target=None)
        return replace(inside, together=tuple(other for other in guilty if other != name))

    def _ranges(self, side: Target, versions: Mapping[str, str]) -> Needs:
        if self.job.spec.launch.cluster:  # Only the workers have the environments.
            return {}
        program = self.job.lab.supply.artifact(side)
        assert isinstance(program, Program)
        asked = environments.ranges(program.folder)
        return {(name, version): asked.get(name, []) for name, version in versions.items()}

    def _along(self, name: str, axis: Pinned) -> Inside | None:
        """Returns None unless the pin alone makes most of the step."""
        search = LineSearch(self.trial, axis, self.step.scale)
        rise = search.most_of(self.step.estimate)
        return behind_the_pin.located(self.job, name, search, rise) if rise else None

    def _pinned(self, outer: Target, pins: Mapping[str, str], name: str, version: str) -> TargetId:
        return self.job.journal.derive(outer.id, "pins", pins={**pins, name: version})


def _is_possible(pins: Mapping[str, str], needs: Needs) -> bool:
    for package in pins.items():
        for need in needs.get(package, ()):
            version = pins.get(canonicalize_name(need.name))
            if version and not need.specifier.contains(version, prereleases=True):
                return False
    return True


def _only_moves(moved: Moved, patch: bytes) -> bool:
    lines = re.findall(r"(?m)^(?:[-+](?![-+]{2} )|GIT binary).*", patch.decode(errors="replace"))
    return all(moved.old.revision in line or moved.new.revision in line for line in lines)
