"""What one job works with: its server, its launcher, its machine, its work and its source."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from regbisect.artifacts import sources
from regbisect.artifacts.cache import Cache, key_of
from regbisect.artifacts.sources import aliases, choice, installation, versions
from regbisect.artifacts.sources.git.recipes import TOOLCHAIN
from regbisect.artifacts.sources.git.repository import Repository
from regbisect.artifacts.sources.local import Local
from regbisect.artifacts.sources.source import Context, Source
from regbisect.artifacts.sources.versions import INSTALLED, RECENT, SINCE, Span
from regbisect.domain.events import Progress
from regbisect.domain.messages import Message
from regbisect.domain.result import Machine
from regbisect.domain.spec import Spec
from regbisect.domain.target import Configuration, Revision
from regbisect.domain.workload import Workload
from regbisect.errors import InputError, RegbisectError
from regbisect.execute.probes import machine
from regbisect.jobs.cluster.workers import Workers
from regbisect.jobs.job import Teller
from regbisect.jobs.lab.launcher import launcher_for
from regbisect.jobs.lab.room import Room
from regbisect.jobs.planning import configurations, defaults, workloads
from regbisect.servers import own
from regbisect.servers import profile as profiles
from regbisect.servers.own.server import OwnServer


class Kit:
    """A job picks the parts in this order: the workers, the drafts and then the source."""

    source: Source

    def __init__(self, spec: Spec, terminal: Progress, *, is_new: bool = False) -> None:
        """Only a job that `is_new` takes its kind of server from what runs now."""
        self.teller = teller = Teller(terminal)
        cache = Cache(on_damage=lambda label: teller.tell(Message("damaged", (label,))))
        repository = Repository(spec.sources.repo, cache) if spec.sources.repo else None
        own.settle(spec.launch.url)
        named = spec.launch.server or configurations.first_server(spec.sweep)
        server = named or profiles.detect(repository.read_head if repository else None)
        if not server:
            server = defaults.kind(spec, teller) if is_new else profiles.DEFAULT
            spec = defaults.with_kind(spec, server)
        self.spec, self.profile = spec, profiles.load(server)
        self.is_built_in = server in profiles.built_in()
        self.launcher = launcher = launcher_for(spec, self.profile, cache, teller)
        self.machine = machine.describe(launcher.probes)
        self.context = Context(
            launcher.profile, cache, teller, launcher.gpu, spec.sources, repository
        )
        self.workers = Workers(spec.launch.cluster, teller.tell) if spec.launch.cluster else None
        self.builders = 1
        self.drafts: list[Workload] = []
        self.room: Room | None = None
        # A configuration may name its own source. The keys are the names of such configurations.
        self.own_sources: dict[str | None, tuple[Source, versions.Wanted]] = {}
        # If the old end proves no faster, an investigation goes back to this release.
        self.look_back: str | None = None
        # `diagnose` holds the user's own program against a fresh copy of this release.
        self.fresh: Revision | None = None

    def take_settings_of(self, server: OwnServer) -> None:
        self.spec = defaults.with_own(self.spec, self.profile, server)
        self.context = replace(self.context, spec=self.spec.sources)
        self.launcher = launcher_for(self.spec, self.profile, self.context.cache, self.teller)

    def take_workers(self, like: Machine | None = None) -> None:
        """On a cluster, the machine and the GPU that count are those of the workers."""
        if not self.workers:
            return
        home = self.workers.measurers(like)[0]
        self.machine = home.about.machine
        self.launcher.has_gpu = bool(home.about.gpu)
        self.context = replace(self.context, gpu=home.about.gpu)
        if self.spec.sources.repo:
            self.builders = len(self.workers.builders(home))

    def draft(self, setups: Sequence[Configuration], recorded: Iterable[Workload] = ()) -> None:
        by_name = {workload.configuration.name: workload for workload in recorded}
        self.drafts = self.launcher.draft(setups, by_name)
        self.context = replace(self.context, features=self.launcher.features(self.drafts))

    def spell_out_request(self) -> None:
        named, scenario = self.spec.verdicts.request, self.drafts[0].scenario
        if named and scenario:
            verdicts = replace(self.spec.verdicts, request=workloads.label_of(named, scenario))
            self.spec = replace(self.spec, verdicts=verdicts)

    def leave_out_unsuited(self) -> list[Message]:
        kept, left_out = [], defaultdict(list)
        for draft in self.drafts:
            if reason := self.launcher.why_unsuited(draft):
                left_out[reason].append(str(draft.configuration.scenario))
            else:
                kept.append(draft)
        self.drafts = kept
        return [
            Message("left_out", tuple(dict.fromkeys(names)), terms=(why,))
            for why, names in left_out.items()
        ]

    def check_room(self) -> None:
        """A command may well measure a server that runs, and a cluster measures elsewhere."""
        launch = self.spec.launch
        if self.drafts and not (self.room or launch.command or launch.cluster):
            self.room = Room(launch, self.launcher, self.teller, self.drafts)
            self.room.check()

    def open_source(self) -> None:
        """From here on the versions have their numbers, so that a repeated job gets the same."""
        choose = choice.choose_releases if self.spec.kind == "investigate" else choice.choose
        self.source = choose(self.context)
        wanted = versions.wanted(self.spec.sources)
        exact = self.source.spelt_out(wanted)
        if exact != wanted:
            if aliases.ends_on_own(wanted):
                self.look_back = self._six_months_before(exact[0])
            spans = ",".join("..".join(dict.fromkeys([span.first, span.last])) for span in exact)
            named = replace(self.spec.sources, versions=spans, good=None, bad=None, since=None)
            self.spec = replace(self.spec, sources=named)
            self.context = replace(self.context, spec=named)
            # These two jobs say what they compare in words of their own.
            if self.spec.kind not in ("investigate", "watch"):
                self.teller.tell(Message("stands_for", terms=(spans,)))
            self.source = sources.named(self.source.name)(self.context)
        if lacking := self.source.lacks_installed(wanted):
            self.teller.tell(Message("not_offered", (lacking,), terms=(self.source.name,)))

    def _six_months_before(self, span: Span) -> str | None:
        """The release that the user had before may be days old, and already slow."""
        with suppress(InputError):
            (wider,) = self.source.spelt_out((Span(SINCE + RECENT, span.last),))
            return wider.first if versions.order(wider.first) < versions.order(span.first) else None
        return None

    def open_source_of_fresh_copy(self) -> list[Message]:
        """Where no source has a fresh copy, the diagnosis goes on without one."""
        installation.program(self.profile)
        context = replace(self.context, spec=replace(self.spec.sources, versions=INSTALLED))
        try:
            self.source = choice.choose(context)
            (fresh,) = self.source.resolve(self.source.spelt_out(versions.wanted(context.spec)))
            self.check([fresh])
        except RegbisectError as error:
            self.source = Local(self.context)
            return [Message("no_fresh_copy", errors=(error.cause,))]
        self.fresh = fresh
        return []

    def open_own_sources(self, setups: Sequence[Configuration]) -> None:
        """Opens a source for each configuration, as some name their server, version or source."""
        if self.spec.kind != "run" or self.workers:
            raise InputError(
                "server=, version= and from= work only in `regbisect run`, and on this machine.",
                "Here, give --server, --versions and --from.",
            )
        for setup in setups:
            spec = configurations.sources_for(setup, self.spec.sources)
            context = replace(self.context, profile=self.launcher.profile_for(setup), spec=spec)
            if not spec.repo:
                context = replace(context, repository=None)
            source = choice.choose(context)
            self.own_sources[setup.name] = source, source.spelt_out(versions.wanted(spec))
        self.source, _ = self.own_sources[setups[0].name]

    def check(self, revisions: Sequence[Revision], setup: Configuration | None = None) -> None:
        """With `setup`, the revisions are those of that configuration's own source."""
        source = self.own_sources[setup.name][0] if setup else self.source
        drafts = [draft for draft in self.drafts if setup in (None, draft.configuration)]
        self.launcher.check(drafts, revisions)
        if not self.workers:  # On a cluster, only the workers' disks and tools count.
            source.check([revision for revision in revisions if revision.source == source.name])
        elif any(draft.configuration.model_dir for draft in self.drafts):
            raise InputError("model_dir names a folder of this machine.", "Leave out --cluster.")

    def fingerprints(self) -> dict[str, str]:
        """Digests what must still be the same when the job is resumed."""
        profile = None if self.is_built_in else self.profile.model_dump(exclude_unset=True)
        built = {what: key_of(value) for what, value in self.source.conditions().items()}
        if self.workers:
            built = {TOOLCHAIN: self.workers.toolchain} if self.workers.toolchain else {}
        return {"server profile": key_of(profile), **built}
