"""Puts an artifact and a workload together, and launches them: as a server, or with a command."""

import os
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path

import httpx

from regbisect.artifacts.cache import Cache, key_of
from regbisect.artifacts.models.library import LIBRARIES, Library
from regbisect.artifacts.sources.versions import comparable, names_files, order
from regbisect.domain import settings
from regbisect.domain.events import Progress
from regbisect.domain.launch import Served, Terms, Trace, TracerName
from regbisect.domain.metrics import GPU_METRICS, GPU_ONSET
from regbisect.domain.spec import LaunchSpec, Spec
from regbisect.domain.target import Artifact, Configuration, Program, Revision, Target
from regbisect.domain.workload import KEEP_ALIVE, ModelFiles, Workload
from regbisect.errors import InputError, LaunchFailed, NoProfiler
from regbisect.execute import command, probes, tracers
from regbisect.execute.launch import Work, launch
from regbisect.execute.probes import vulkan
from regbisect.execute.probes.vulkan import Layer
from regbisect.execute.runtimes import Runtime
from regbisect.execute.runtimes.ownership import scratch_folder
from regbisect.execute.serving import Server
from regbisect.files import logs
from regbisect.jobs.lab import layer as layers
from regbisect.jobs.lab.homes import Home, Homes
from regbisect.jobs.planning import workloads
from regbisect.scenario import DEEP
from regbisect.servers import environment
from regbisect.servers import profile as profiles
from regbisect.servers.profile import Change, Profile

Recorded = Mapping[str | None, Workload]
ModelKey = tuple[str | None, ...]


class Launcher(ExitStack, ABC):
    """What a launcher keeps, such as homes and model stores, lasts until it closes."""

    def __init__(self, spec: Spec, profile: Profile, cache: Cache, progress: Progress) -> None:
        super().__init__()
        self.name, self.profile = profile.name, profile
        self.probes = [] if spec.launch.command else probes.detect()
        self.gpu = self.probes[0].vendor if self.probes else None
        self.has_gpu = bool(self.probes)  # On a cluster, this says whether the workers have one.
        self.models: dict[ModelKey, ModelFiles] = {}
        self.compiled: set[Path] = set()
        self._spec, self._cache, self._progress = spec, cache, progress
        self._load_profile = lru_cache(profiles.load)

    @abstractmethod
    def draft(
        self, configurations: Sequence[Configuration], recorded: Recorded
    ) -> list[Workload]: ...

    @abstractmethod
    def launch(
        self, artifact: Artifact, target: Target, workloads: Sequence[Workload], terms: Terms
    ) -> list[Served]: ...

    def equip(self, draft: Workload, helper: Callable[[], Artifact], log: Path) -> Workload:
        return draft

    def profile_for(self, configuration: Configuration) -> Profile:
        if not configuration.server:
            return self.profile
        return self._load_profile(configuration.server)

    def _library(self, configuration: Configuration) -> Library:
        profile = self.profile_for(configuration)
        return LIBRARIES[profile.model_store](profile, self._cache, self._progress)

    def features(self, drafts: Sequence[Workload]) -> tuple[str, ...]:
        """Returns what these models need of the server."""
        needs = (library.needs(model) for library, model in self._named_models(drafts))
        return tuple(sorted(set(filter(None, needs))))

    def check(self, drafts: Sequence[Workload], revisions: Sequence[Revision]) -> None:
        for library, model in self._named_models(drafts):
            if not library.is_gguf(model):
                continue
            for revision in revisions:
                if not all(change.gguf for change in _changes(library.profile, revision)):
                    raise InputError(
                        f"{library.profile.name} {revision.label} cannot load {model}, which is a"
                        " GGUF model.",
                        "Give --model a Hugging Face name or a folder, or leave it out.",
                    )

    def _named_models(self, drafts: Sequence[Workload]) -> list[tuple[Library, str]]:
        return [
            (self._library(draft.configuration), draft.model.name)
            for draft in drafts
            if draft.model
        ]

    def why_unsuited(self, draft: Workload) -> str | None:
        """Says why a survey leaves out this kind of work, if it does."""
        assert draft.scenario and draft.model
        has_tools = any(request.body.get("tools") for request in draft.scenario.requests)
        library = self._library(draft.configuration)
        needs_tools = has_tools and draft.scenario.name not in DEEP
        if needs_tools and library.lacks_tools(draft.model.name):
            return "your model takes no tools"
        return library.profile.not_surveyed.get(draft.scenario.name)

    def oldest_release(self, drafts: Sequence[Workload]) -> tuple[str, str] | None:
        """Returns a model that older releases cannot load, and the first release that can."""
        models = self._named_models(drafts)
        needs = [(name, library.oldest_release(name)) for library, name in models]
        known = [(name, release) for name, release in needs if release]
        return max(known, key=lambda need: order(need[1]), default=None)


class ServerLauncher(Launcher):
    def __init__(self, spec: Spec, profile: Profile, cache: Cache, progress: Progress) -> None:
        super().__init__(spec, profile, cache, progress)
        self.homes = Homes(self, cache, progress)
        self._settings: set[str] = set()  # Some configuration has each such variable or flag.
        self._launched: set[tuple[Path, ModelKey]] = set()  # Each home is noted with its work.
        self._refused_tracers: Counter[object] = Counter()  # The keys are artifacts.

    def draft(self, configurations: Sequence[Configuration], recorded: Recorded) -> list[Workload]:
        spec, lacking = self._spec, self.lacking_metrics(configurations)
        drafts = [*workloads.draft(spec, configurations, self._library, recorded, lacking)]
        keep_alive = (environment.pinned_over(self.profile) | spec.launch.env).get(KEEP_ALIVE)
        drafts = [replace(draft, keep_alive=keep_alive) for draft in drafts]
        if self.probes and self.probes[0].is_coarse and not spec.verdicts.metrics:
            drafts = [*map(workloads.without_onset, drafts)]
        flags, variables = [*spec.launch.server_args], [*spec.launch.env]
        for setup in configurations:
            flags += setup.flags
            variables += [*setup.env, *environment.tuning(self.profile_for(setup))]
        self._settings = {*variables, *(flag.partition("=")[0] for flag in flags)}
        for workload in drafts:
            workloads.check_fit(
                workload, self.profile_for(workload.configuration), spec.verdicts.request
            )
        return drafts

    def lacking_metrics(self, configurations: Sequence[Configuration] = ()) -> set[str]:
        """Where no probe finds a GPU, the Vulkan layer may still time one that is asked for."""
        if self.has_gpu:
            return set()
        env = os.environ | self._spec.launch.env
        is_named = GPU_ONSET in self._spec.verdicts.metrics and vulkan.has_driver(env)
        variables = [env, *(env | configuration.env for configuration in configurations)]
        if is_named or any(map(vulkan.is_chosen, variables)):
            return set(GPU_METRICS) - {GPU_ONSET}
        return set(GPU_METRICS)

    def equip(self, draft: Workload, helper: Callable[[], Artifact], log: Path) -> Workload:
        """Fetches the model. Where a server does its own pulls and imports, `helper` gives one."""
        profile, library = self.profile_for(draft.configuration), self._library(draft.configuration)

        @contextmanager
        def serve(store: Path) -> Iterator[httpx.Client]:
            runtime = self.homes.for_fetching(store, helper(), profile)
            server = Server(profile, runtime, 3600, environment.for_downloads(profile))
            with server.running(log) as live:
                yield live.client

        assert draft.model and draft.scenario
        model = library.obtain(draft.model.name, serve)
        others = [library.obtain(other.name, serve) for other in draft.others]
        model = library.together(model, dict(zip(draft.scenario.other_models, others, strict=True)))
        if folder := draft.configuration.model_dir:
            model = self.homes.copied(model, Path(folder))
        self.models[model_key(draft)] = model
        workload = replace(draft, model=model.model, others=tuple(one.model for one in others))
        return workloads.settle(workload, profile, model.options, self._settings)

    def launch(
        self, artifact: Artifact, target: Target, workloads: Sequence[Workload], terms: Terms
    ) -> list[Served]:
        """Returns no samples for a warm-up launch, which filled the caches of a new home."""
        sent = [*map(self._as_sent, workloads)]
        server = self.server(artifact, target, sent[0], terms.env, home_like=workloads[0])
        works = [
            Work(workload, self.models[model_key(workload)], passes)
            for workload, passes in zip(sent, terms.passes, strict=True)
        ]
        home, _ = self._home_of(artifact, target, workloads[0])
        used = {(home.home, model_key(workload)) for workload in workloads}
        layer = self._layer_for(artifact, workloads, terms)
        if used <= self._launched:
            served = launch(server, works, self.probes, terms, layer)
            growth = {"store_growth_mb": grown} if (grown := home.store_growth()) > 1 else {}
            return [
                Served(replace(outcome, gauges=outcome.gauges | growth), seconds)
                for outcome, seconds in served
            ]
        self._launched |= used
        before = home.files()
        server = replace(server, linger=lambda: home.wait_for_store(self._spec.launch.timeout))
        served = launch(server, works, self.probes, terms, layer)
        return served if isinstance(artifact, Program) and home.files() == before else []

    def trace(
        self, artifact: Artifact, target: Target, workload: Workload, terms: Terms, name: TracerName
    ) -> Trace:
        if name == "nsys" and not isinstance(artifact, Program):
            raise NoProfiler("nsys cannot trace a container", "Use a source other than images.")
        server = self.server(artifact, target, workload, terms.env)
        work = Work(workload, self.models[model_key(workload)])
        home, _ = self._home_of(artifact, target, workload)
        with scratch_folder(home.downloads) as folder:
            ways = list(tracers.ways(name, server.profile, folder, terms.log))
            while True:
                refused = self._refused_tracers[target.artifact_key]
                try:
                    return tracers.trace(server, work, ways[refused], terms)
                except LaunchFailed as error:
                    is_refusal = re.search(logs.REFUSAL, error.cause, re.IGNORECASE)
                    if not is_refusal or refused == len(ways) - 1:
                        raise
                self._refused_tracers[target.artifact_key] += 1

    def process_key(self, target: Target, workload: Workload) -> str:
        """Targets that one process can serve have the same key."""
        flags = self.profile_for(workload.configuration).flags(workload)
        return key_of(self._home_key(target, workload), flags)

    def server(
        self,
        artifact: Artifact,
        target: Target,
        workload: Workload,
        env: Mapping[str, str],
        home_like: Workload | None = None,
    ) -> Server:
        spec, configuration = self._spec.launch, workload.configuration
        profile = self.profile_for(configuration)
        flags = [flag for change in _changes(profile, target.revision) for flag in change.flags]
        flags += profile.flags(workload)
        flags += settings.without(spec.server_args, configuration.unset)
        flags += configuration.flags
        env = {**(environment.for_downloads(profile) if profile.downloads_models else {}), **env}
        _, runtime = self._home_of(artifact, target, home_like or workload)
        startup = profile.startup if spec.timeout == LaunchSpec.timeout else 0
        return Server(profile, runtime, spec.timeout, env, self._stocked(workload), flags, startup)

    def help(self, artifact: Artifact, target: Target, workload: Workload, log: Path) -> str:
        """Returns the server's longest help. A server that starts instead is soon ended."""
        server = replace(self.server(artifact, target, workload, {}), timeout=60, startup=0)
        texts = []
        for flag in server.profile.help:
            with suppress(LaunchFailed), replace(server, flags=[flag]).running(log):
                continue
            texts.append(logs.trim(log))
        return max(texts, key=len, default="")

    def _as_sent(self, workload: Workload) -> Workload:
        """An embedding must fit in one batch, so its control keeps the batch size."""
        if not (workload.is_control and workload.scenario) or workload.scenario.embeds_only:
            return workload
        own = workload.configuration
        options = self.profile_for(own).harmless | own.options
        return replace(workload, configuration=replace(own, options=options))

    def _layer_for(
        self, artifact: Artifact, workloads: Sequence[Workload], terms: Terms
    ) -> Layer | None:
        is_wanted = any(GPU_ONSET in workload.primary for workload in workloads)
        if not (is_wanted and vulkan.has_driver(os.environ | terms.env)):
            return None
        return self._layer if isinstance(artifact, Program) else layers.IN_A_CONTAINER

    @cached_property
    def _layer(self) -> Layer:
        return layers.built(self._cache)

    def _home_of(
        self, artifact: Artifact, target: Target, workload: Workload
    ) -> tuple[Home, Runtime]:
        """Targets that differ only in their requests share a home, so kernels are compiled once."""
        key, profile = self._home_key(target, workload), self.profile_for(workload.configuration)
        return self.homes.get(key, artifact, profile, self._stocked(workload))

    def _home_key(self, target: Target, workload: Workload) -> str:
        own, model = workload.configuration, self._stocked(workload)
        started_on = model.model.name if self.profile_for(own).model_store == "file" else None
        chosen = own.env, own.flags, own.options, own.unset
        return key_of(target.artifact_key, target.copy, model.files, started_on, chosen)

    def _stocked(self, workload: Workload) -> ModelFiles:
        """Where requests choose the model, a launch that is shared gets all the job's models."""
        model, key = self.models[model_key(workload)], model_key(workload)
        store = self.profile_for(workload.configuration).model_store
        if not (self._spec.shares_launches and store == "ollama"):
            return model
        files: dict[str, Path] = {}
        for other_key, other in self.models.items():
            if other_key[1:] == key[1:]:
                files |= other.files
        return replace(model, files=files)


def model_key(workload: Workload) -> ModelKey:
    """The key's first element is the scenario."""
    return *workload.configuration.work, workload.configuration.model_dir


def _changes(profile: Profile, revision: Revision) -> list[Change]:
    """Returns the changes that hold for a release. A commit or a binary has no version to go by."""
    name = revision.name
    if not name[:1].isdigit() or revision.is_bare_commit:
        return []
    known = [change for change in profile.changes if comparable(name, change.since)]
    return [change for change in known if order(name) >= order(change.since)]


class CommandLauncher(Launcher):
    def __init__(self, spec: Spec, profile: Profile, cache: Cache, progress: Progress) -> None:
        super().__init__(spec, profile, cache, progress)
        self.name, sources = "command", spec.sources
        self.inherited: Mapping[str, str] = os.environ
        has_files = sources.repo or sources.package or names_files(sources)
        if not has_files and sources.source in ("auto", "docker"):
            raise InputError("--command needs files to run in.", "Add --repo PATH.")
        # The profile still says where releases are, but no server need be found or built.
        self.profile = profile.model_copy(update={"start": [], "cmake_target": None})

    def draft(self, configurations: Sequence[Configuration], recorded: Recorded) -> list[Workload]:
        launch, verdicts = self._spec.launch, self._spec.verdicts
        varied = (
            setup.options or setup.flags or setup.model_dir or any(setup.work)
            for setup in configurations
        )
        if verdicts.answers:
            raise InputError("--answers compares a server's replies.", "Leave out --command.")
        if launch.scenario or launch.server_args or any(varied):
            cause = "--command starts no server and replays no scenario."
            raise InputError(cause, "With it, vary only environment variables.")
        return [
            Workload(
                setup,
                verdicts.metrics,
                higher_is_better=launch.higher_is_better,
                better=launch.better,
            )
            for setup in configurations
        ]

    def launch(
        self, artifact: Artifact, target: Target, workloads: Sequence[Workload], terms: Terms
    ) -> list[Served]:
        if not isinstance(artifact, Program):
            raise InputError("--command cannot run in an image.", "Leave out --from docker.")
        run = command.profile if terms.profiled else command.run
        return [Served(run(self._spec, artifact, self.inherited, terms))]


def launcher_for(spec: Spec, profile: Profile, cache: Cache, progress: Progress) -> Launcher:
    kind = CommandLauncher if spec.launch.command else ServerLauncher
    return kind(spec, profile, cache, progress)
