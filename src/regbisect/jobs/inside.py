"""Goes on from a culprit into the dependency that it moved."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

from regbisect.artifacts.cache import key_of
from regbisect.artifacts.sources.git.builds import Builds
from regbisect.artifacts.sources.git.dependencies import Moved
from regbisect.artifacts.sources.git.history import History
from regbisect.artifacts.sources.pypi import PyPI
from regbisect.axes.pinned import Pinned
from regbisect.domain.caveats import Caveat
from regbisect.domain.result import Inside
from regbisect.domain.target import Revision, Target, TargetId, short
from regbisect.findings import verdicts
from regbisect.jobs.lab import JournalledLab
from regbisect.search.line import LineSearch, Step
from regbisect.search.minimise import Minimiser
from regbisect.search.rounds import Rounds
from regbisect.stats.contrast import Contrast

_MOST_OF_IT = 0.6
_MOST_PINS = 4


@dataclass(frozen=True)
class Descent:
    lab: JournalledLab
    rounds: Rounds
    step: Contrast  # from the culprit's predecessor to it

    def inside(self) -> Inside | None:
        old, new = (self.lab.journal.targets[side] for side in (self.step.old, self.step.new))
        source = self.lab.supply.source(new.revision.source)
        if isinstance(source, PyPI):
            return self._in_packages(source, old, new)
        if (
            isinstance(source, Builds)
            and source.builds_here
            and not self.lab.journal.start.spec.launch.cluster
        ):
            moved = source.moved(str(old.revision.commit), str(new.revision.commit))[:_MOST_PINS]
            change = (
                source.tree.diff(str(old.revision.commit), str(new.revision.commit))
                if moved
                else b""
            )
            is_all = len(moved) == 1 and _only_moves(moved[0], change.decode(errors="replace"))
            return next(
                filter(None, (self._in_history(one, old, new, is_all=is_all) for one in moved)),
                None,
            )
        return None

    def _in_history(self, moved: Moved, old: Target, new: Target, *, is_all: bool) -> Inside | None:
        """The range is all that is known where the pieces do not build together, or where there
        is no clone and the commit `is_all` that pin.
        """
        name, commits = moved.new.name, moved.commits
        whole = Inside(
            name,
            None,
            *((commits[0], commits[-1]) if commits else (moved.old.revision, moved.new.revision)),
        )
        if not moved.clone:
            self.lab.tell(Caveat("no_clone", (name,)))
            return whole if is_all else None
        for outer, end in ((new, commits[0]), (old, commits[-1])):
            pinned_at = partial(self._pinned, outer, {}, name)
            self.lab.prepare([pinned_at(end)])
            if self.lab.testable(pinned_at(end)):
                if not (found := self._along(name, Pinned(commits, pinned_at, True, "commit"))):
                    return None
                described = History(moved.clone).describe(found.last)
                return (
                    replace(found, subject=described.subject, url=described.url)
                    if found.target
                    else found
                )
        return whole

    def _in_packages(self, source: PyPI, old: Target, new: Target) -> Inside | None:
        before, after = (self.lab.supply.obtain(side).packages for side in (old, new))
        changed = sorted(name for name in before if after.get(name, before[name]) != before[name])
        if changed in ([], [source.package]):
            return None

        def mixed(subset: frozenset[int]) -> dict[str, str]:
            return after | before | {changed[at]: after[changed[at]] for at in subset}

        def target(subset: frozenset[int]) -> TargetId:
            """Every side has the packages that came or went, so that none is blamed for them."""
            pins = mixed(subset)
            return (
                old.id if pins == before else new.id if pins == after else self._pinned(old, pins)
            )

        weights = [3 if name == source.package else 1 for name in changed]
        found = Minimiser(
            self.rounds,
            target,
            weights,
            self.step.scale,
            self.step.estimate,
            cost=self.lab.build_cost,
        ).smallest()
        guilty = [changed[at] for at in sorted(found.subset)] if found and found.is_smallest else []
        if not (found and (others := [name for name in guilty if name != source.package])):
            self.lab.tell(
                Caveat("own_package", tuple(guilty))
                if guilty
                else Caveat("no_subset", terms=("packages",))
            )
            return None
        name = others[0]
        releases = source.releases_of(name, before[name], after[name])
        whole = Inside(
            name,
            None if releases[2:] else after[name],
            before[name],
            after[name],
            verdicts.row(self.lab.journal, found.proof),
        )
        axis = Pinned(
            releases, partial(self._pinned, old, mixed(found.subset), name), False, "release"
        )
        narrowed = self._along(name, axis) if releases[2:] else None
        return replace(narrowed or whole, together=tuple(one for one in guilty if one != name))

    def _along(self, name: str, axis: Pinned) -> Inside | None:
        """Nothing, unless the pin alone makes most of the step."""
        search, size = LineSearch(self.rounds, axis, self.step.scale), self.step.estimate
        if (
            not (rise := search.rise((0, len(axis.names) - 1), size))
            or rise[1] < _MOST_OF_IT * size
        ):
            return None
        step: Step | None = search.locate(*rise)
        first, last = (axis.names[at] for at in (step.gap if step else rise[0]))
        row = verdicts.row(self.lab.journal, step.proof) if step else None
        return Inside(name, last if step and step.is_single else None, first, last, row)

    def _pinned(
        self, outer: Target, pins: Mapping[str, str], name: str = "", version: str = ""
    ) -> TargetId:
        pins, base = {**pins, **({name: version} if name else {})}, outer.revision
        key = key_of(sorted(pins.items()))
        label = f"{name} {short(version)}" if name else f"{base.label}+packages-{key[:6]}"
        revision = Revision(
            base.source, f"{base.name}+pins-{key}", label, base.commit, is_trial=True
        )
        return self.lab.journal.identify(revision, outer.configuration, pins=pins)


def _only_moves(moved: Moved, patch: str) -> bool:
    lines = re.findall(r"(?m)^(?:[-+](?![-+]{2} )|GIT binary).*", patch)
    return all(moved.old.revision in line or moved.new.revision in line for line in lines)
