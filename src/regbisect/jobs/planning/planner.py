"""What a new job compares first."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from regbisect import axes
from regbisect.artifacts.sources import versions
from regbisect.domain import settings
from regbisect.domain.events import Planned
from regbisect.domain.journal import Journal
from regbisect.domain.launch import Stage
from regbisect.domain.messages import Message
from regbisect.domain.records import Line, Plan
from regbisect.domain.target import Configuration, Revision, Target, TargetId
from regbisect.domain.text import listing
from regbisect.errors import InputError
from regbisect.jobs.kit import Kit
from regbisect.jobs.planning import workloads
from regbisect.servers import profile as profiles


class Planner:
    def __init__(self, kit: Kit, journal: Journal) -> None:
        self.kit, self.journal = kit, journal
        self.spec, self.source = kit.spec, kit.source

    def plan(self, setups: Sequence[Configuration]) -> list[Message]:
        if self.kit.own_sources:
            return self._programs(setups)
        wanted = versions.wanted(self.spec.sources)
        if self.spec.kind == "investigate":
            return self._investigation(wanted, setups)
        if self.spec.kind == "diagnose":
            return self._one_version(wanted, setups)
        if self.spec.kind != "bisect":
            return self._versions(wanted, setups)
        if len(setups) == 2 and len(versions.ends_of(wanted)) == 1:
            return self._configurations(wanted, *setups)
        return self._ends(wanted, setups)

    def plan_sides(self, setups: Sequence[Configuration]) -> None:
        """Plans the two sides of another job's finding."""
        revisions = self.source.revisions(versions.wanted(self.spec.sources))
        if len(revisions) != 2:
            raise InputError("A finding has two sides.", "Write --versions OLD,NEW.")
        self.kit.check(revisions)
        old, new = zip(revisions, setups, strict=True)
        self._pair("ends", self._target(*old), self._target(*new, copy=int(old == new)))

    def plan_night(self, revisions: Sequence[Revision], setup: Configuration) -> None:
        self.kit.check(revisions)
        group = tuple(self._target(revision, setup) for revision in revisions)
        self.journal.append(Plan(Stage("versions", "run"), (group,)))

    def ignored(self) -> Iterator[Message]:
        """An option that has no effect is no error, since scripts may pass it."""
        sources, launch, is_local = self.spec.sources, self.spec.launch, self.source.name == "local"
        files = [Path(target.revision.name) for target in self.journal.planned if is_local]
        unused: dict[str, dict[str, object]] = {
            "with local binaries": {
                "--build": sources.build and is_local,
                "--image": sources.image and is_local,
                "--binary": sources.binary and files and not any(map(Path.is_dir, files)),
            },
            "where no recipe builds": {
                "--build-args": sources.build_args
                and (sources.build or sources.source == "docker" or not sources.repo)
            },
            "with `--command`": {"--model": launch.command and launch.model},
            "without `--command`": {
                "--higher-is-better": launch.higher_is_better and not launch.command,
                "--better": launch.better and not launch.command,
            },
        }
        for when, options in unused.items():
            for name in filter(options.get, options):
                yield Message("ignored", (name,), terms=(when,))

    def _target(self, revision: Revision, setup: Configuration, copy: int = 0) -> TargetId:
        server = profiles.load(setup.server) if setup.server else self.journal.start.server
        workload = workloads.numbered(self.kit.drafts)[setup.name]
        target = Target(TargetId(0), revision, setup, {}, copy, server.name, workload)
        return self.journal.identify(target)

    def _pair(self, phase: str, *ends: TargetId) -> None:
        self.journal.append(Plan(Stage(phase, "ends", ends), (ends,)))

    def _versions(self, wanted: versions.Wanted, setups: Sequence[Configuration]) -> list[Message]:
        revisions = self.source.revisions(wanted)
        self.kit.check(revisions)
        self._table(setups, [revisions] * len(setups))
        return self._doubts(wanted)

    def _doubts(self, wanted: versions.Wanted) -> list[Message]:
        doubts = self.source.doubts(wanted)
        if self.spec.verdicts.check and doubts:
            raise InputError(
                f"{listing(doubts[0].names)} are one commit, so --check has nothing to compare.",
                "To measure uncommitted work, make a change and write --versions HEAD,worktree.",
            )
        return doubts

    def _one_version(
        self, wanted: versions.Wanted, setups: Sequence[Configuration]
    ) -> list[Message]:
        revisions = self.source.revisions(wanted)
        if len(revisions) > 1:
            hint = "Name one. `regbisect investigate` compares several, and diagnoses the last."
            raise InputError("`diagnose` examines one version.", hint)
        self.kit.check(revisions)
        groups = tuple((self._target(revisions[0], setup),) for setup in setups)
        self.journal.append(Plan(Stage("versions", "run"), groups))
        if self.kit.fresh:
            theirs = groups[0][0]
            self._pair("install", self.journal.at(self.kit.fresh, theirs), theirs)
        return []

    def _programs(self, setups: Sequence[Configuration]) -> list[Message]:
        revisions = []
        for setup in setups:
            source, wanted = self.kit.own_sources[setup.name]
            revisions.append(source.revisions(wanted))
            self.kit.check(revisions[-1], setup)
        self._table(setups, revisions)
        return []

    def _table(
        self, setups: Sequence[Configuration], revisions: Sequence[Sequence[Revision]]
    ) -> None:
        """Versions are compared within each configuration; with one version, those are compared."""
        groups = []
        for setup, own in zip(setups, revisions, strict=True):
            names = [revision.name for revision in own]
            copies = [names[:place].count(name) for place, name in enumerate(names)]
            pairs = zip(own, copies, strict=True)
            groups.append(tuple(self._target(revision, setup, copy) for revision, copy in pairs))
        if all(len(group) == 1 for group in groups) and not self.spec.sweep.survey:
            groups = [tuple(target for (target,) in groups)]
        if any(len(group) == 1 for group in groups):
            hint = "Name two, name it twice for a control, or add --vary or --config."
            raise InputError("One version gives nothing to compare.", hint)
        self.journal.append(Plan(Stage("versions", "run"), tuple(groups)))

    def _ends(self, wanted: versions.Wanted, setups: Sequence[Configuration]) -> list[Message]:
        if len(setups) > 1:
            hint = "Give one --config, or one version and two. `regbisect run` compares several."
            raise InputError("A bisection follows one configuration.", hint)
        axis = axes.of(self.source.name)
        revisions, names, caveats = axis.extent(self.source, wanted, self.spec.search)
        self.kit.check([revisions[0], revisions[-1]])
        self._check_search(names)
        old, *_, new = (self._target(revision, setups[0]) for revision in revisions)
        self.journal.append(Line("search", tuple(names)))
        self._pair("ends", old, new)
        return caveats

    def _configurations(self, wanted: versions.Wanted, *setups: Configuration) -> list[Message]:
        if setups[0].work != setups[1].work or not settings.differences(*setups):
            raise InputError(
                "The two configurations must differ, and in their settings alone.",
                "Check both --config. `regbisect run` compares models and scenarios.",
            )
        revision = self.source.revisions(wanted)[0]
        self.kit.check([revision])
        self._pair("ends", *(self._target(revision, setup) for setup in setups))
        return []

    def _releases(self, wanted: versions.Wanted) -> Sequence[Revision]:
        """In an investigation, two named releases stand for all the releases between them."""
        revisions, named = self.source.revisions(wanted), self.spec.sources
        old, new = revisions[0].name, revisions[-1].name
        if len(revisions) == 1 and not (named.good or ".." in (named.versions or "")):
            raise InputError(
                f"{old} alone gives nothing to compare.",
                "Name an older version too: --versions OLD..NEW. `bisect` compares two --config.",
            )
        is_numbered = all(re.fullmatch(r"\d+(\.\d+)*", name) for name in (old, new))
        if self.source.name == "local" or not (is_numbered and versions.comparable(old, new)):
            return revisions
        if versions.order(old) > versions.order(new):
            raise InputError(f"{old} is newer than {new}.", "Name the older one first.")
        is_pair = len(wanted) == len(revisions) == 2 and old != new
        return self.source.revisions((versions.Span(old, new),)) if is_pair else revisions

    def _investigation(
        self, wanted: versions.Wanted, setups: Sequence[Configuration]
    ) -> list[Message]:
        revisions, caveats = self._able_to_load(self._releases(wanted))
        first, last = revisions[0], revisions[-1]
        if first.source == "git" and not self.spec.search.builds:
            cause = "--no-build needs ready-made releases, and these would come from --repo."
            raise InputError(cause, "Name releases that --from has, or leave out --no-build.")
        self.kit.check([first, last])
        copy = int(first.name == last.name)
        groups = tuple(
            (self._target(first, setup), self._target(last, setup, copy)) for setup in setups
        )
        earlier = (revision.name for revision in revisions if revision.name != last.name)
        names = (*dict.fromkeys(earlier), last.name)
        if (first.is_bare_commit or last.is_bare_commit) and not copy:
            extent = axes.of(self.source.name).extent(self.source, wanted, self.spec.search)
            names, caveats = tuple(extent.names), [*caveats, *extent.caveats]
        self.journal.append(Line("search", names))
        between = groups[0] if len(groups) == 1 else ()
        self.journal.append(Plan(Stage("ends", "ends", between), groups))
        self._check_search(names)
        self.kit.teller.tell(Planned(first, last, self.journal.start.installation, len(setups)))
        return [*caveats, *self._doubts(wanted)]

    def _able_to_load(
        self, releases: Sequence[Revision]
    ) -> tuple[Sequence[Revision], list[Message]]:
        oldest = self.kit.launcher.oldest_release(self.kit.drafts)
        if not (oldest and all(versions.is_stable(release.name) for release in releases)):
            return releases, []
        model, needed = oldest
        least = versions.order(needed)
        able = [release for release in releases if versions.order(release.name) >= least]
        if len(able) == len(releases):
            return releases, []
        if len(able) < 2:
            raise InputError(
                f"{model} needs release {needed} or later, so {releases[-1].name} has no older"
                " release here to be compared with.",
                "Name an older model with --model, or newer --versions.",
            )
        return able, [Message("too_old", (model, needed, able[0].name, releases[0].name))]

    def _check_search(self, names: Sequence[str]) -> None:
        if not self.spec.launch.cluster:  # The workers download to their own disks.
            self.source.check_search(names)
