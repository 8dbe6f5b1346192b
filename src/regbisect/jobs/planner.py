"""What a new job compares first."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from regbisect import axes
from regbisect.artifacts.sources import versions
from regbisect.artifacts.sources.source import Source
from regbisect.domain import settings
from regbisect.domain.caveats import Caveat
from regbisect.domain.events import Planned, Progress
from regbisect.domain.journal import Journal, Line, Plan
from regbisect.domain.launch import Stage
from regbisect.domain.spec import Spec
from regbisect.domain.target import Configuration, Revision
from regbisect.errors import InputError


@dataclass(frozen=True)
class Planner:
    spec: Spec
    source: Source
    journal: Journal
    check: Callable[[Sequence[Revision]], None]
    progress: Progress

    def plan(self, setups: Sequence[Configuration]) -> list[Caveat]:
        wanted = versions.wanted(self.spec.sources)
        if self.spec.kind == "investigate":
            return self._investigation(wanted, setups)
        if self.spec.kind != "bisect":
            return self._versions(wanted, setups)
        if len(setups) == 2 and len(versions.ends_of(wanted)) == 1:
            return self._configurations(wanted, *setups)
        return self._ends(wanted, setups)

    def ignored(self) -> Iterator[Caveat]:
        """These are no errors, since scripts may pass them."""
        sources, launch, is_local = self.spec.sources, self.spec.launch, self.source.name == "local"
        files = [Path(name) for name in versions.ends_of(versions.wanted(sources)) if is_local]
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
                "--higher-is-better": launch.higher_is_better and not launch.command
            },
        }
        for when, options in unused.items():
            yield from (
                Caveat("ignored", (name,), terms=(when,)) for name in options if options[name]
            )

    def _versions(self, wanted: versions.Wanted, setups: Sequence[Configuration]) -> list[Caveat]:
        """Versions are compared within each configuration; with one version, those are compared."""
        revisions = self.source.resolve(wanted)
        if len(revisions) == 1 and (len(setups) == 1 or any(setup.scenario for setup in setups)):
            hint = "Name two, name it twice for a control, or add --vary or --config."
            raise InputError("One version gives nothing to compare.", hint)
        self.check(revisions)
        names = [revision.name for revision in revisions]
        copies = [
            (revision, names[:at].count(revision.name)) for at, revision in enumerate(revisions)
        ]
        groups = [
            [self.journal.identify(revision, setup, copy) for revision, copy in copies]
            for setup in setups
        ]
        if len(revisions) == 1:
            groups = [[target for (target,) in groups]]
        self.journal.append(Plan(Stage("versions", "run"), tuple(map(tuple, groups))))
        return self.source.doubts(wanted)

    def _ends(self, wanted: versions.Wanted, setups: Sequence[Configuration]) -> list[Caveat]:
        if len(setups) > 1:
            hint = "Give one --config, or one version and two. `regbisect run` compares several."
            raise InputError("A bisection follows one configuration.", hint)
        revisions, names, caveats = axes.of(self.source.name).survey(
            self.source, wanted, self.spec.search
        )
        self.check([revisions[0], revisions[-1]])
        old, *_, new = (self.journal.identify(revision, setups[0]) for revision in revisions)
        self.journal.append(Line(tuple(names)))
        self.journal.append(Plan(Stage("ends", "ends", (old, new)), ((old, new),)))
        return caveats

    def _configurations(self, wanted: versions.Wanted, *setups: Configuration) -> list[Caveat]:
        if setups[0].scenario != setups[1].scenario or not settings.differences(*setups):
            raise InputError(
                "The two configurations must differ, and in their settings alone.",
                "Check both --config.",
            )
        self.check(revisions := self.source.resolve(wanted)[:1])
        ends = tuple(self.journal.identify(revisions[0], setup) for setup in setups)
        self.journal.append(Plan(Stage("ends", "ends", ends), (ends,)))
        return []

    def _releases(self, wanted: versions.Wanted) -> Sequence[Revision]:
        """Of an investigation. Two that are named stand for all between them."""
        revisions, named = self.source.resolve(wanted), self.spec.sources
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
        return self.source.resolve((versions.Span(old, new),)) if is_pair else revisions

    def _investigation(
        self, wanted: versions.Wanted, setups: Sequence[Configuration]
    ) -> list[Caveat]:
        revisions = self._releases(wanted)
        first, last = revisions[0], revisions[-1]
        self.check([first, last])
        copy = int(first.name == last.name)
        groups = tuple(
            (self.journal.identify(first, one), self.journal.identify(last, one, copy))
            for one in setups
        )
        names = (*dict.fromkeys(one.name for one in revisions if one.name != last.name), last.name)
        self.journal.append(Line(names))
        self.journal.append(Plan(Stage("ends", "ends", () if setups[1:] else groups[0]), groups))
        halvings = math.ceil(math.log2(len(names)))
        missing = [name for name in names if not self.source.has(name)]
        downloads = (
            min(len(missing), halvings + 3)
            if self.source.download_size(missing[-1:] or names[-1:])
            else 0
        )
        size = downloads and downloads * self.source.download_size(missing[-1:])
        launches = 10 * len(setups) + 2 * halvings + 50 + 40 * bool(self.spec.sources.repo)
        self.progress.tell(
            Planned(
                len(setups), len(names), bool(self.spec.sources.repo), downloads, size, launches
            )
        )
        return self.source.doubts(wanted)
