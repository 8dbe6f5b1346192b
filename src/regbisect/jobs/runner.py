"""Begins a job in a results folder, and carries it on from whatever its journal holds."""

import math
import uuid
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from regbisect import __version__
from regbisect.artifacts import sources
from regbisect.artifacts.cache import Cache, key_of
from regbisect.artifacts.sources import aliases, choice, installation, versions
from regbisect.artifacts.sources.catalogue import Catalogue
from regbisect.artifacts.sources.git.recipes import TOOLCHAIN
from regbisect.artifacts.sources.git.repository import Repository
from regbisect.artifacts.sources.local import Local
from regbisect.artifacts.sources.source import Context, Source
from regbisect.artifacts.sources.versions import AS_INSTALLED, INSTALLED, RECENT, SINCE, Span
from regbisect.domain.events import Progress
from regbisect.domain.journal import (
    FORMAT,
    Diagnosed,
    End,
    Extended,
    Journal,
    Plan,
    ServerInfo,
    Start,
)
from regbisect.domain.launch import Stage
from regbisect.domain.messages import Message
from regbisect.domain.result import Installation, Machine
from regbisect.domain.spec import Spec
from regbisect.domain.target import Artifact, Configuration, Revision
from regbisect.domain.text import count, duration, listing
from regbisect.domain.workload import Workload
from regbisect.errors import Changed, InputError, RegbisectError, Untestable
from regbisect.execute.probes import machine
from regbisect.jobs import kinds
from regbisect.jobs.cluster import variables
from regbisect.jobs.cluster.remote import Remote, RemoteSupply
from regbisect.jobs.cluster.tasks import Brief
from regbisect.jobs.cluster.workers import Workers
from regbisect.jobs.job import Job, Teller
from regbisect.jobs.lab.bench import LocalBench
from regbisect.jobs.lab.journalled import JournalledLab
from regbisect.jobs.lab.launcher import CommandLauncher, Launcher, Recorded, ServerLauncher
from regbisect.jobs.lab.room import Room
from regbisect.jobs.lab.supply import Supply
from regbisect.jobs.lab.turns import Turns
from regbisect.jobs.planning import configurations, defaults, workloads
from regbisect.jobs.planning import nights as night_planning
from regbisect.jobs.planning.inherit import Inherited
from regbisect.jobs.planning.planner import OwnSources, Planner
from regbisect.jobs.steps import live
from regbisect.jobs.storage import folders, journals
from regbisect.jobs.storage.journals import OpenJournal, locked
from regbisect.servers import own
from regbisect.servers import profile as profiles
from regbisect.servers.profile import Profile


class Runner:
    folder: Path
    _source: Source
    _drafts: list[Workload]
    _extension: Extended | None = None
    _builders = 1
    _room: Room | None = None
    _look_back: str | None = None
    _fresh: Revision | None = None  # This is the release of the user's own program.

    def __init__(self, spec: Spec, terminal: Progress, *, is_new: bool = False) -> None:
        """Only a job that `is_new` takes its kind of server from what runs now."""
        self._teller = progress = Teller(terminal)
        cache = Cache(on_damage=lambda label: progress.tell(Message("damaged", (label,))))
        repo = spec.sources.repo
        repository = Repository(repo, cache) if repo else None
        own.settle(spec.launch.url)
        named = spec.launch.server or configurations.first_server(spec.sweep)
        server = named or profiles.detect(repository.read_head if repository else None)
        if not server:
            server = defaults.kind(spec, progress) if is_new else profiles.DEFAULT
            spec = defaults.with_kind(spec, server)
        self._spec, self._profile = spec, profiles.load(server)
        self._is_built_in = server in profiles.built_in()
        self._launcher = launcher = _launcher(spec, self._profile, cache, progress)
        gpu = launcher.probes[0].vendor if launcher.probes else None
        self._machine, self._workers = machine.describe(launcher.probes), None
        self._context = Context(launcher.profile, cache, progress, gpu, spec.sources, repository)
        self._own_sources: OwnSources = {}
        if spec.launch.cluster:
            self._workers = Workers(spec.launch.cluster, progress.tell)

    def _take_workers(self, like: Machine | None = None) -> None:
        """On a cluster, the machine and the GPU that count are those of the workers."""
        if self._workers:
            about = (home := self._workers.measurers(like)[0]).about
            self._machine, self._launcher.has_gpu = about.machine, bool(about.gpu)
            self._context = replace(self._context, gpu=about.gpu)
            self._builders = len(self._workers.builders(home)) if self._spec.sources.repo else 1

    def begin(self, out: Path | None, after: Start | None = None) -> "Runner":
        """Checks all that it can before it makes a folder. `after` is the run that this follows."""
        folders.check_vacant(out)
        if self._spec.reads_only_logs:
            return self.begin_idle(out)
        running = None if after else self._start_from_running_server()
        if self._spec.launch.live:
            return self.begin_idle(out, running)
        self._take_workers()
        configurations.check(self._spec.sweep, self._profile)
        self._draft(configurations.of(self._spec), {})
        self._check_room()
        self._spell_out_request()
        left_out = self._leave_out_unsuited() if self._spec.sweep.survey else []
        expanded = [draft.configuration for draft in self._drafts]
        if any(configuration.names_its_program for configuration in expanded):
            self._open_own_sources(expanded)
        elif self._spec.kind == "diagnose":
            left_out += self._open_source_of_fresh_copy()
        else:
            self._open_source()
        journal = Journal([self._start(after), *filter(None, [running])])
        planner = self._planner(journal)
        caveats = [
            *left_out,
            *planner.plan(expanded),
            *planner.ignored(),
            *configurations.dropped(self._spec.sweep),
        ]
        if self._fresh:
            theirs = journal.plan.groups[0][0]
            sides = journal.at(self._fresh, theirs), theirs
            journal.append(Plan(Stage("install", "ends", sides), (sides,)))
        varied = {name for configuration in expanded for name in configuration.env}
        if only_built := sorted(filter(self._source.only_builds_read, varied)):
            raise InputError(
                f"Only a build reads {listing(only_built)}, and each revision is built once.",
                "Build with each value yourself, and compare the two with --versions ./A,./B.",
            )
        if unbuilt := sorted(filter(self._source.is_shaped_by, varied)):
            caveats.append(Message("env_not_in_build", tuple(unbuilt)))
        return self._write(out, journal, caveats)

    def _start_from_running_server(self) -> Diagnosed | None:
        """Its settings become the job's. A bare job also begins with a look at it."""
        spec, context, tell = self._spec, self._context, self._teller.tell
        server = None if spec.launch.command else defaults.server(spec, self._profile)
        if not server:
            return None
        spec = defaults.with_own(spec, self._profile, server)
        self._spec, self._context = spec, replace(context, spec=spec.sources)
        self._launcher = _launcher(spec, self._profile, context.cache, self._teller)
        for remark in defaults.remarks(spec, self._profile, server):
            tell(remark)
        if not (spec.launch.live or (defaults.is_bare(spec) and server.url)):
            return None
        model = spec.launch.model if spec.launch.live else None
        examination = live.Examination(server, self._profile, model, context.gpu, self._teller)
        if spec.launch.live:
            return examination.run()
        if not examination.is_possible():
            return None
        seen = examination.run()
        examination.tell(seen)
        return seen

    def _check_room(self) -> None:
        """A command may well measure a server that runs, and a cluster measures elsewhere."""
        launch = self._spec.launch
        if self._drafts and not (launch.command or launch.cluster):
            self._room = Room(launch, self._launcher, self._teller, self._drafts)
            self._room.check()

    def begin_night(self, out: Path | None, past: night_planning.Past) -> "Runner | None":
        """Returns None if the head, the machine and the options are all as they were."""
        configurations.check(self._spec.sweep, self._profile)
        setups = configurations.expand(self._spec.sweep, Path.cwd())
        if len(setups) > 1:
            raise InputError("A history follows one configuration.", "Keep one for each.")
        self._take_workers()
        self._draft(setups, {})
        self._spell_out_request()
        self._open_source()
        conditions = machine.conditions(self._launcher.probes)
        if self._workers:
            conditions = {"workers": str(self._machine)}
        wanted = versions.wanted(self._spec.sources)
        if not (tonight := night_planning.tonight(self._source, wanted, past, conditions)):
            return None
        folders.check_vacant(out)
        journal = Journal([self._start(None), tonight.watching])
        self._planner(journal).plan_night(tonight.revisions, setups[0])
        return self._write(out, journal, [])

    def begin_idle(self, out: Path | None, seen: Diagnosed | None = None) -> "Runner":
        """Begins a job that launches nothing."""
        self._drafts, self._source = [], Local(self._context)
        journal = Journal([self._start(None), Plan(Stage("versions", "run"), ())])
        if seen:
            journal.append(seen)
        return self._write(out, journal, [])

    def begin_from(self, out: Path | None, earlier: Inherited) -> "Runner":
        """On the two sides of another job's finding."""
        folders.check_vacant(out)
        self._take_workers()
        setups = [side.configuration for side in earlier.sides]
        distinct = {setup.name: setup for setup in setups}
        self._draft(list(distinct.values()), _by_name(earlier.workloads))
        self._open_source()
        start = replace(
            self._start(None),
            claim=earlier.claim,
            inherited=earlier.workloads,
            environment=earlier.environment,
            has_look_alikes=earlier.has_look_alikes,
        )
        journal = Journal([start])
        self._planner(journal).plan_sides(setups)
        return self._write(out, journal, earlier.caveats)

    def _planner(self, journal: Journal) -> Planner:
        progress = self._context.progress
        oldest = self._launcher.oldest_release(self._drafts)
        sources = self._own_sources
        return Planner(
            self._spec, self._source, journal, self._drafts, self._check, progress, oldest, sources
        )

    def _spell_out_request(self) -> None:
        named, scenario = self._spec.verdicts.request, self._drafts[0].scenario
        if named and scenario:
            verdicts = replace(self._spec.verdicts, request=workloads.label_of(named, scenario))
            self._spec = replace(self._spec, verdicts=verdicts)

    def _leave_out_unsuited(self) -> list[Message]:
        kept, left_out = [], defaultdict(list)
        for draft in self._drafts:
            if reason := self._launcher.why_unsuited(draft):
                left_out[reason].append(str(draft.configuration.scenario))
            else:
                kept.append(draft)
        self._drafts = kept
        return [
            Message("left_out", tuple(dict.fromkeys(names)), terms=(why,))
            for why, names in left_out.items()
        ]

    def _write(self, out: Path | None, journal: Journal, caveats: Sequence[Message]) -> "Runner":
        self._teller.keep_in(journal)
        for caveat in caveats:
            self._teller.tell(caveat)
        self.folder = folders.create(out, self._spec.kind)
        with locked(self.folder):
            folders.check_vacant(self.folder)
            journals.write(self.folder, journal)
        return self

    def resume(self, folder: Path, journal: Journal, extension: Extended | None) -> "Runner":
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
        if start.checks_scenario and not start.inherited:
            for recorded in journal.variants.values():
                workloads.require_same_scenario(self._spec, recorded)
        planned = {target.variant: target.configuration for target in journal.planned}
        self._draft(list(planned.values()), _by_name(start.inherited) | journal.variants)
        self.folder, self._source = folder, sources.named(start.source)(self._context)
        for what, fingerprint in self._fingerprints().items():
            if start.fingerprints.get(what, fingerprint) != fingerprint:
                raise Changed(f"The {what}")
        return self

    def work(
        self,
        bench: type[LocalBench] = LocalBench,
        time_left: Callable[[], float] = lambda: math.inf,
    ) -> None:
        if not self._room:
            self._check_room()
        room, workers = self._room or nullcontext(), self._workers or nullcontext()
        with locked(self.folder), room, self._launcher, workers:
            journal, tell = OpenJournal(self.folder), self._teller.tell
            self._teller.keep_in(journal)
            supply = Supply(journal, self._context, Turns(tell), {})
            if not any(draft.configuration.names_its_program for draft in self._drafts):
                supply.opened[self._source.name, None] = self._source
            if self._spec.kind == "investigate" and not self._workers:
                supply.fetch_ahead(journal.planned)
            log = self.folder / "logs/model.log"
            equipped = [
                self._launcher.equip(draft, partial(self._helper, supply, draft), log)
                for draft in self._drafts
            ]
            workloads.record(journal, equipped)
            supply.wait_for_downloads()
            if self._extension:  # The extension comes only now, as it takes back conclusions.
                journal.append(self._extension)
            if self._workers:
                lab = self._remote_lab(self._workers, supply)
            else:
                lab = self._local_lab(bench, supply)
            kinds.BY_NAME[self._spec.kind](Job(lab, self._profile, tell, time_left))
            journal.append_once(End())

    def _local_lab(self, kind: type[LocalBench], supply: Supply) -> JournalledLab:
        tell = self._teller.tell
        bench = kind(self._launcher, supply.artifact, self.folder, supply.turns, tell)
        if self._drafts and self._drafts[0].scenario:
            bench.look_for_other_load(self._drafts[0])
        lab = JournalledLab(supply.journal, supply, bench, tell)
        if self._room:
            lab.make_room = self._room.make
        return lab

    def _remote_lab(self, workers: Workers, local: Supply) -> JournalledLab:
        tell, context = self._teller.tell, self._context
        brief = Brief(uuid.uuid4().hex, self._spec, self._profile, context.gpu, context.features)
        if self._spec.launch.command:
            start, worker = local.journal.start, workers.measurers(self._machine)[0]
            passed = [*start.environment, *start.spec.launch.env]
            if names := variables.differing(worker.about.variables, passed):
                tell(Message("worker_variables", names))
        supply = RemoteSupply(local.journal, local.context, local.turns, local.opened)
        supply.remote = Remote(workers, brief, local, self._launcher)
        return JournalledLab(local.journal, supply, supply.remote, tell)

    def _helper(self, supply: Supply, draft: Workload) -> Artifact:
        """The version to fetch a model with: registries turn old clients away."""
        for target in reversed(supply.journal.planned):
            if target.configuration.server != draft.configuration.server:
                continue
            if self._workers:  # The workers' copies are the ones on record.
                log = self.folder / "logs/helper.log"
                return self._source.obtain(target.revision, None, log).artifact
            if not supply.obtain(target).failure:
                return supply.artifact(target)
        raise Untestable("No version could be obtained to fetch the model with.", "See the logs.")

    def _open_source(self) -> None:
        """From here on the versions have their numbers, so that a repeated job gets the same."""
        choose = choice.choose_releases if self._spec.kind == "investigate" else choice.choose
        self._source, given = choose(self._context), self._spec.sources
        if (exact := self._source.spelt_out(wanted := versions.wanted(given))) != wanted:
            if aliases.ends_on_own(wanted):
                self._look_back = self._six_months_before(exact[0])
            spans = ("..".join(dict.fromkeys([span.first, span.last])) for span in exact)
            given = replace(given, versions=",".join(spans), good=None, bad=None, since=None)
            self._spec = replace(self._spec, sources=given)
            self._context = replace(self._context, spec=given)
            if self._spec.kind not in ("investigate", "watch"):  # They say what is compared.
                self._context.progress.tell(Message("stands_for", terms=(str(given.versions),)))
            self._source = sources.named(self._source.name)(self._context)
        if lacking := self._source.lacks_installed(wanted):
            self._teller.tell(Message("not_offered", (lacking,), terms=(self._source.name,)))

    def _six_months_before(self, span: Span) -> str | None:
        """The release that the user had before may be days old, and already slow."""
        with suppress(InputError):
            (wider,) = self._source.spelt_out((Span(SINCE + RECENT, span.last),))
            return wider.first if versions.order(wider.first) < versions.order(span.first) else None
        return None

    def _open_source_of_fresh_copy(self) -> list[Message]:
        """A diagnosis of the user's own program goes on without one."""
        given = self._spec.sources
        if given.versions != AS_INSTALLED:
            self._open_source()
            return []
        installation.program(self._profile)
        fresh = replace(self._context, spec=replace(given, versions=INSTALLED))
        try:
            self._source = choice.choose(fresh)
            wanted = self._source.spelt_out(versions.wanted(fresh.spec))
            (self._fresh,) = self._source.resolve(wanted)
            self._check([self._fresh])
        except RegbisectError as error:
            self._source, self._fresh = Local(self._context), None
            return [Message("no_fresh_copy", errors=(error.cause,))]
        return []

    def _open_own_sources(self, setups: Sequence[Configuration]) -> None:
        """For configurations that name their own server, version or source."""
        if self._spec.kind != "run" or self._workers:
            raise InputError(
                "server=, version= and from= work only in `regbisect run`, and on this machine.",
                "Here, give --server, --versions and --from.",
            )
        for setup in setups:
            spec = configurations.sources_for(setup, self._spec.sources)
            context = replace(self._context, profile=self._launcher.profile_for(setup), spec=spec)
            if not spec.repo:
                context = replace(context, repository=None)
            source = choice.choose(context)
            self._own_sources[setup.name] = source, source.spelt_out(versions.wanted(spec))
        self._source, _ = self._own_sources[setups[0].name]

    def _draft(self, configurations: Sequence[Configuration], recorded: Recorded) -> None:
        self._drafts = self._launcher.draft(configurations, recorded)
        self._context = replace(self._context, features=self._launcher.features(self._drafts))

    def _check(self, revisions: Sequence[Revision], setup: Configuration | None = None) -> None:
        """With `setup`, they are those of that configuration's own source."""
        source = self._own_sources[setup.name][0] if setup else self._source
        drafts = [draft for draft in self._drafts if setup in (None, draft.configuration)]
        self._launcher.check(drafts, revisions)
        if not self._workers:  # theirs are the disks and the tools that count
            source.check([revision for revision in revisions if revision.source == source.name])
        elif any(draft.configuration.model_dir for draft in self._drafts):
            raise InputError("model_dir names a folder of this machine.", "Leave out --cluster.")

    def _start(self, after: Start | None) -> Start:
        spec, profile, source = self._spec, self._profile, self._source
        if isinstance(source, Catalogue) and not self._own_sources:
            spec = replace(spec, sources=replace(spec.sources, source=source.name))
        pins = {name: fact.pin for name, fact in profile.facts.items() if fact.pin}
        tuning = {} if spec.reads_only_logs else profile.tuning()
        if spec.kind == "diagnose" and not spec.reads_only_logs:
            tuning |= profile.pinned_over()
        for draft in self._drafts:
            tuning |= self._launcher.profile_for(draft.configuration).tuning()
        if self._workers:  # A worker has devices of its own.
            tuning = {name: tuning[name] for name in tuning if not variables.is_device(name)}
        own_profile = profile.model_dump(mode="json", exclude_unset=True)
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
                profile.usual_port,
                pins,
                profile.setters,
            ),
            source=source.name,
            environment=(after.environment if after else {}) | tuning,
            fingerprints=self._fingerprints(),
            installation=self._installation(),
            earlier=after.earlier if after else None,
            look_back=self._look_back,
            profile=None if self._is_built_in else own_profile,
        )

    def _installation(self) -> Installation | None:
        """Whoever measures images, and has no binary, runs the server in a container."""
        spec = self._spec
        has_no_server = spec.launch.command or spec.reads_only_logs
        if has_no_server or not (
            spec.kind in ("investigate", "diagnose") or own.find(self._profile)
        ):
            return None
        cuda_12 = self._profile.cuda_12
        has_cuda_12 = bool(cuda_12 and self._context.for_older_driver(cuda_12.since))
        found = replace(
            installation.of(self._profile), gpu=self._context.gpu, has_cuda_12=has_cuda_12
        )
        is_contained = not found.version and self._source.name == "docker"
        return replace(found, way="docker") if is_contained else found

    def _fingerprints(self) -> dict[str, str]:
        profile = None if self._is_built_in else self._profile.model_dump(exclude_unset=True)
        built = {what: key_of(value) for what, value in self._source.conditions().items()}
        if self._workers:
            built = {TOOLCHAIN: self._workers.toolchain} if self._workers.toolchain else {}
        return {"server profile": key_of(profile), **built}


def _launcher(spec: Spec, profile: Profile, cache: Cache, progress: Progress) -> Launcher:
    kind = CommandLauncher if spec.launch.command else ServerLauncher
    return kind(spec, profile, cache, progress)


def _by_name(workloads: Sequence[Workload]) -> dict[str | None, Workload]:
    return {workload.configuration.name: workload for workload in workloads}


def _require_more(journal: Journal, extension: Extended) -> None:
    """Limits count what has been measured already, so a lower one would lose findings."""
    if extension == Extended(*journal.limits):
        return
    rounds, seconds = journal.longest_comparison
    if rounds > (extension.max_rounds or rounds) or seconds > (extension.max_time or seconds):
        cause = f"A comparison has had {count(rounds, 'round')} in {duration(seconds)} already."
        raise InputError(cause, "Name a limit beyond that: it counts the launches so far.")
