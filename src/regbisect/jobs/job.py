"""Begins a job in a results folder, and carries it on from whatever its journal holds."""

import threading
import uuid
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from regbisect import __version__
from regbisect.artifacts import sources
from regbisect.artifacts.cache import Cache, key_of
from regbisect.artifacts.sources import choice, versions
from regbisect.artifacts.sources.catalogue import Catalogue
from regbisect.artifacts.sources.git.recipes import TOOLCHAIN
from regbisect.artifacts.sources.git.repository import Repository
from regbisect.artifacts.sources.source import Context, Source
from regbisect.domain.caveats import Caveat
from regbisect.domain.events import Event, Notice, Progress
from regbisect.domain.journal import (
    FILE_NAME,
    FORMAT,
    End,
    Extended,
    Journal,
    Note,
    Plan,
    ServerInfo,
    Start,
    encode,
)
from regbisect.domain.launch import Launch, Stage
from regbisect.domain.result import Machine
from regbisect.domain.spec import Spec
from regbisect.domain.target import Artifact, Configuration, Revision
from regbisect.domain.text import count, duration
from regbisect.domain.workload import Workload
from regbisect.errors import Changed, InputError, Untestable
from regbisect.execute.probes import machine
from regbisect.files import write_atomically
from regbisect.jobs import configurations, explain, folders
from regbisect.jobs.bench import LocalBench
from regbisect.jobs.cluster.remote import Remote, RemoteSupply
from regbisect.jobs.cluster.tasks import Brief
from regbisect.jobs.cluster.workers import Workers
from regbisect.jobs.inherit import Inherited
from regbisect.jobs.investigate import Investigator
from regbisect.jobs.lab import JournalledLab
from regbisect.jobs.launcher import CommandLauncher, Launcher, Recorded, ServerLauncher
from regbisect.jobs.phases import Phases
from regbisect.jobs.planner import Planner
from regbisect.jobs.storage import OpenJournal, locked
from regbisect.jobs.supply import Supply
from regbisect.jobs.turns import Turns
from regbisect.search import bisection
from regbisect.search.rounds import Budget
from regbisect.servers import profile as profiles
from regbisect.servers.profile import Profile
from regbisect.servers.protocols import PROTOCOLS


class Job:
    folder: Path
    _source: Source
    _drafts: list[Workload]
    _extension: Extended | None = None
    _builders = 1

    def __init__(self, spec: Spec, progress: Progress) -> None:
        cache, repo = Cache(), spec.sources.repo
        repository = Repository(repo, cache) if repo else None
        server = spec.launch.server or profiles.detect(repository.read_head if repository else None)
        self._spec, self._profile = spec, profiles.load(server)
        self._is_built_in = server in profiles.built_in()
        kind: type[Launcher] = CommandLauncher if spec.launch.command else ServerLauncher
        self._launcher = launcher = kind(spec, self._profile, cache, progress)
        gpu = launcher.probes[0].vendor if launcher.probes else None
        self._machine, self._workers = machine.describe(launcher.probes), None
        self._context = Context(launcher.profile, cache, progress, gpu, spec.sources, repository)
        if spec.launch.cluster:
            self._workers = Workers(spec.launch.cluster, progress.tell)

    def _take_workers(self, like: Machine | None = None) -> None:
        """On a cluster, the machine and the GPU that count are those of the workers."""
        if self._workers:
            about = (home := self._workers.measurers(like)[0]).about
            self._machine, self._launcher.has_gpu = about.machine, bool(about.gpu)
            self._context = replace(self._context, gpu=about.gpu)
            self._builders = len(self._workers.builders(home)) if self._spec.sources.repo else 1

    def begin(self, out: Path | None, after: Start | None = None) -> "Job":
        """Checks all that it can before it makes a folder. `after` is the run that this follows."""
        if out:
            folders.check_vacant(out)
        self._take_workers()
        configurations.check(self._spec.sweep, self._profile)
        expanded = configurations.expand(self._spec.sweep, Path.cwd())
        self._draft(expanded, {})
        self._open_source()
        journal = Journal([self._start(after)])
        planner = Planner(self._spec, self._source, journal, self._check, self._context.progress)
        caveats = [
            *planner.plan(expanded),
            *planner.ignored(),
            *configurations.dropped(self._spec.sweep),
        ]
        varied = {name for configuration in expanded for name in configuration.env}
        if unbuilt := sorted(filter(self._source.is_shaped_by, varied)):
            caveats.append(Caveat("env_not_in_build", tuple(unbuilt)))
        return self._write(out, journal, caveats)

    def begin_from(self, out: Path | None, earlier: Inherited) -> "Job":
        """On the two sides of another job's finding."""
        if out:
            folders.check_vacant(out)
        self._take_workers()
        setups = [side.configuration for side in earlier.sides]
        self._draft([*{one.name: one for one in setups}.values()], _by_name(earlier.workloads))
        self._open_source()
        if len(revisions := self._source.resolve(versions.wanted(self._spec.sources))) != 2:
            raise InputError("A finding has two sides.", "Write --versions OLD,NEW.")
        self._check(revisions)
        start = replace(self._start(None), claim=earlier.claim, inherited=earlier.workloads)
        journal = Journal([replace(start, environment=earlier.environment)])
        old = journal.identify(revisions[0], setups[0])
        new = journal.identify(
            revisions[1], setups[1], int((revisions[0], setups[0]) == (revisions[1], setups[1]))
        )
        journal.append(Plan(Stage("ends", "ends", (old, new)), ((old, new),)))
        return self._write(out, journal, earlier.caveats)

    def _write(self, out: Path | None, journal: Journal, caveats: Sequence[Caveat]) -> "Job":
        self.folder = folders.create(out, self._spec.kind)
        with locked(self.folder):
            folders.check_vacant(self.folder)
            write_atomically(
                self.folder / FILE_NAME, encode([*journal.records, *map(Note, caveats)])
            )
        for caveat in caveats:
            self._context.progress.tell(caveat)
        return self

    def resume(self, folder: Path, journal: Journal, extension: Extended | None) -> "Job":
        if extension:
            _require_more(journal, extension)
        self._extension = extension
        start = journal.start
        if self._workers:
            self._workers.toolchain = start.fingerprints.get(TOOLCHAIN)
        self._take_workers(start.machine)
        for name, before in vars(start.machine).items():
            if before != (after := getattr(self._machine, name)):
                raise Changed(f"The machine ({name} was {before}, and is {after})")
        known = {
            one.configuration.name: one.configuration
            for one in journal.targets.values()
            if not one.configuration.is_trial
        }
        self._draft([*known.values()], _by_name(start.inherited) | journal.workloads)
        self.folder, self._source = folder, sources.named(start.source)(self._context)
        for what, fingerprint in self._fingerprints().items():
            if start.fingerprints.get(what, fingerprint) != fingerprint:
                raise Changed(f"The {what}")
        return self

    def work(self) -> None:
        with locked(self.folder), self._launcher, self._workers or nullcontext():
            journal, progress = OpenJournal(self.folder), self._context.progress
            telling = threading.Lock()

            def tell(event: Event) -> None:
                with telling:  # a cluster's threads do so too
                    if not isinstance(event, Caveat) or journal.append_once(Note(event)):
                        progress.tell(event)

            turns = Turns(tell)
            supply = Supply(journal, self._context, turns, {self._source.name: self._source})
            for draft in self._drafts:
                log = self.folder / "logs/model.log"
                _record(journal, self._launcher.equip(draft, lambda: self._helper(supply), log))
            if self._extension:  # only now, since it takes back what the job concluded
                journal.append(self._extension)
            lab = (
                self._remote_lab(self._workers, supply, tell)
                if self._workers
                else self._local_lab(supply, tell)
            )
            _run(Phases(journal, lab, tell), self._profile)
            journal.append_once(End())

    def _local_lab(self, supply: Supply, tell: Callable[[Event], None]) -> JournalledLab:
        if self._launcher.probes:
            supply.turns.look_for_other_server()
        if self._drafts[0].scenario:
            supply.turns.look_for_other_load()
        bench = LocalBench(self._launcher, supply.artifact, self.folder, supply.turns, tell)
        return JournalledLab(supply.journal, supply, bench, tell)

    def _remote_lab(
        self, workers: Workers, local: Supply, tell: Callable[[Event], None]
    ) -> JournalledLab:
        brief = Brief(
            uuid.uuid4().hex, self._spec, self._profile, self._context.gpu, self._context.features
        )
        supply, workers.tell = (
            RemoteSupply(local.journal, local.context, local.turns, local.opened),
            tell,
        )
        supply.remote = Remote(workers, brief, local, self._launcher)
        return JournalledLab(local.journal, supply, supply.remote, tell)

    def _helper(self, supply: Supply) -> Artifact:
        """The version to fetch a model with: registries turn old clients away."""
        journal = supply.journal
        for target in map(journal.targets.__getitem__, reversed(journal.plan.groups[0])):
            if self._workers:  # the workers' copies are the ones on record
                return self._source.obtain(
                    target.revision, None, self.folder / "logs/helper.log"
                ).artifact
            if not supply.obtain(target).failure:
                return supply.artifact(target)
        raise Untestable("No version could be obtained to fetch the model with.", "See the logs.")

    def _open_source(self) -> None:
        """From here on the versions have their numbers, so that a repeated job gets the same."""
        choose = choice.choose_releases if self._spec.kind == "investigate" else choice.choose
        self._source, given = choose(self._context), self._spec.sources
        if (exact := self._source.spelt_out(wanted := versions.wanted(given))) != wanted:
            spans = ("..".join(dict.fromkeys([span.first, span.last])) for span in exact)
            given = replace(given, versions=",".join(spans), good=None, bad=None, since=None)
            self._spec, self._context = (
                replace(self._spec, sources=given),
                replace(self._context, spec=given),
            )
            self._context.progress.tell(Notice("stands_for", str(given.versions)))
            self._source = sources.named(self._source.name)(self._context)

    def _draft(self, configurations: Sequence[Configuration], recorded: Recorded) -> None:
        self._drafts = self._launcher.draft(configurations, recorded)
        self._context = replace(self._context, features=self._launcher.features(self._drafts))

    def _check(self, revisions: Sequence[Revision]) -> None:
        self._launcher.check(self._drafts, revisions)
        if not self._workers:  # theirs are the disks and the tools that count
            self._source.check(revisions)
        elif any(draft.configuration.model_dir for draft in self._drafts):
            raise InputError("model_dir names a folder of this machine.", "Leave out --cluster.")

    def _start(self, after: Start | None) -> Start:
        spec, profile, source = self._spec, self._profile, self._source
        if isinstance(source, Catalogue):
            spec = replace(spec, sources=replace(spec.sources, source=source.name))
        pins = {name: fact.pin for name, fact in profile.facts.items() if fact.pin}
        port = profile.port or PROTOCOLS[profile.protocol].port
        return Start(
            format=FORMAT,
            version=__version__,
            started=datetime.now(UTC).isoformat(),
            directory=str(Path.cwd()),
            spec=spec,
            machine=self._machine,
            builders=self._builders,
            server=ServerInfo(
                self._launcher.name,
                profile.protocol,
                profile.model_store,
                port,
                pins,
                profile.setters,
            ),
            source=source.name,
            environment=(after.environment if after else {}) | profile.tuning(),
            fingerprints=self._fingerprints(),
            earlier=after.earlier if after else None,
            profile=None
            if self._is_built_in
            else profile.model_dump(mode="json", exclude_unset=True),
        )

    def _fingerprints(self) -> dict[str, str]:
        own = None if self._is_built_in else self._profile.model_dump(exclude_unset=True)
        built = {what: key_of(one) for what, one in self._source.conditions().items()}
        if self._workers:
            built = {TOOLCHAIN: self._workers.toolchain} if self._workers.toolchain else {}
        return {"server profile": key_of(own), **built}


def _run(phases: Phases, profile: Profile) -> None:
    journal, spec = phases.journal, phases.journal.start.spec
    if spec.kind == "investigate":
        if step := Investigator(phases, profile).run():
            ends = journal.of(Plan)[-1].groups[0]
            explain.explain(
                phases, step.proof, journal.targets[ends[1]].revision.commit, explain.AFTER_A_SEARCH
            )
    elif spec.kind == "explain" and (claim := journal.start.claim):
        if claim.comparison.changed and (found := phases.check_ends(journal.plan)):
            explain.explain(
                phases,
                replace(found, scale=bisection.followed(found)),
                claim.end,
                explain.ALONE,
                spec.search.only,
            )
        elif not claim.comparison.changed:
            phases.compare(Budget(rounds=4, seconds=60, fewest=1, stretch=1), lambda group: False)
    else:
        phases.run(spec.kind)


def _by_name(workloads: Sequence[Workload]) -> dict[str | None, Workload]:
    return {workload.configuration.name: workload for workload in workloads}


def _require_more(journal: Journal, extension: Extended) -> None:
    """Limits count what has been measured already, so a lower one would lose findings."""
    stages = defaultdict(list)
    for launch in (launch for launch in journal.of(Launch) if launch.stage.kind != "search"):
        stages[launch.stage].append(launch)
    for launches in stages.values() if extension != Extended(*journal.limits) else ():
        rounds, seconds = launches[-1].round + 1, sum(launch.seconds for launch in launches)
        if rounds > (extension.max_rounds or rounds) or seconds > (extension.max_time or seconds):
            cause = f"A comparison has had {count(rounds, 'round')} in {duration(seconds)} already."
            raise InputError(cause, "Name a limit beyond that: it counts the launches so far.")


def _record(journal: Journal, workload: Workload) -> None:
    if not (before := journal.workloads.get(workload.configuration.name)):
        journal.append(workload)
    elif workload.model and (before.model, before.others) != (workload.model, workload.others):
        raise Changed(f"The model {workload.model.name}")
