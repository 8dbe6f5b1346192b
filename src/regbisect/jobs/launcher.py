"""Puts an artifact and a workload together, and launches them: as a server, or with a command."""

import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import replace
from pathlib import Path

import httpx

from regbisect.artifacts.cache import Cache
from regbisect.artifacts.models.library import LIBRARIES
from regbisect.artifacts.sources.versions import comparable, names_files, order
from regbisect.domain.events import Activity, Progress
from regbisect.domain.launch import Outcome, Terms
from regbisect.domain.spec import LaunchSpec, Spec
from regbisect.domain.target import Artifact, Configuration, Program, Revision, Target, TargetId
from regbisect.domain.workload import ModelFiles, Workload
from regbisect.errors import InputError, LaunchFailed
from regbisect.execute import command, probes
from regbisect.execute.launch import launch
from regbisect.execute.probes.probe import Probe
from regbisect.execute.runtimes import Runtime
from regbisect.execute.runtimes.ownership import scratch_folder
from regbisect.execute.runtimes.process import ProcessRuntime
from regbisect.execute.serving import Server
from regbisect.files import logs, stock
from regbisect.jobs import workloads
from regbisect.jobs.homes import Home
from regbisect.servers.profile import Change, Profile

Recorded = Mapping[str | None, Workload]


class ServerLauncher(ExitStack):
    """Each target's home and model store last until it closes."""

    def __init__(self, spec: Spec, profile: Profile, cache: Cache, progress: Progress) -> None:
        super().__init__()
        self.name, self.profile, self.probes = profile.name, profile, probes.detect()
        self.has_gpu = bool(self.probes)  # where it measures
        self._spec, self._cache, self._progress = spec, cache, progress
        self._library = LIBRARIES[profile.model_store](profile, cache, progress)
        self.models: dict[object, ModelFiles] = {}
        self._settings: set[str] = set()  # the variables and flags that any configuration has
        self._stocks: dict[tuple[Path, ...], Path] = {}
        self._targets: dict[TargetId, tuple[Home, Runtime]] = {}

    def draft(self, configurations: Sequence[Configuration], recorded: Recorded) -> list[Workload]:
        spec, has_gpu = self._spec, self.has_gpu
        drafts = [*workloads.draft(spec, configurations, self._library, recorded, has_gpu=has_gpu)]
        flags = [*spec.launch.server_args, *(flag for one in configurations for flag in one.flags)]
        variables = [
            *self.profile.tuning(),
            *spec.launch.env,
            *(name for one in configurations for name in one.env),
        ]
        self._settings = {*variables, *(flag.partition("=")[0] for flag in flags)}
        for workload in drafts:
            workloads.check_fit(workload, self.profile, spec.verdicts.request)
        return drafts

    def equip(self, draft: Workload, helper: Callable[[], Artifact], log: Path) -> Workload:
        """Fetch the model. Where the server does its own pulls and imports, `helper` gives one."""

        def serve(store: Path) -> AbstractContextManager[httpx.Client]:
            home = self._home(store)
            runtime = self._runtime(helper(), home, writable=True)
            return Server(self.profile, runtime, 3600, self.profile.for_downloads()).serving(log)

        assert draft.model and draft.scenario
        model = self._library.obtain(draft.model.name, serve)
        others = [self._library.obtain(other.name, serve) for other in draft.others]
        model = self._library.together(
            model, dict(zip(draft.scenario.other_models, others, strict=True))
        )
        if folder := draft.configuration.model_dir:
            model = self._copied(model, folder)
        self.models[model_key(draft)] = model
        workload = replace(draft, model=model.model, others=tuple(one.model for one in others))
        return workloads.settle(workload, self.profile, model.options, self._settings)

    def features(self, drafts: Sequence[Workload]) -> tuple[str, ...]:
        """What these models need of the server."""
        needs = (self._library.needs(draft.model.name) for draft in drafts if draft.model)
        return tuple(sorted(set(filter(None, needs))))

    def check(self, drafts: Sequence[Workload], revisions: Sequence[Revision]) -> None:
        ggufs = [
            one.model.name for one in drafts if one.model and self._library.is_gguf(one.model.name)
        ]
        for revision in revisions:
            if ggufs and not all(change.gguf for change in self._changes(revision)):
                raise InputError(
                    f"{self.name} {revision.label} cannot load {ggufs[0]}, which is a GGUF model.",
                    "Give --model a Hugging Face name or a folder, or leave it out.",
                )

    def launch(
        self, artifact: Artifact, target: Target, workload: Workload, terms: Terms
    ) -> Outcome | None:
        """None, if the launch went into filling the target's caches."""
        is_first, spec = target.id not in self._targets, self._spec.launch
        server = self.server(artifact, target, workload, terms.env)
        home, _ = self._targets[target.id]
        if not is_first:
            outcome = launch(server, workload, self.probes, terms)
            growth = {"store_growth_mb": grown} if (grown := home.store_growth()) > 1 else {}
            return replace(outcome, gauges=outcome.gauges | growth)
        before = home.files()
        server = replace(server, linger=lambda: home.wait_for_store(spec.timeout))
        outcome = launch(server, workload, self.probes, terms)
        return outcome if isinstance(artifact, Program) and home.files() == before else None

    def server(
        self, artifact: Artifact, target: Target, workload: Workload, env: Mapping[str, str]
    ) -> Server:
        spec, configuration = self._spec.launch, workload.configuration
        model, profile = self.models[model_key(workload)], self.profile
        flags = [flag for change in self._changes(target.revision) for flag in change.flags]
        flags += [*profile.flags(workload), *spec.server_args, *configuration.flags]
        env = {**(profile.for_downloads() if profile.downloads_models else {}), **env}
        if target.id not in self._targets:
            home = self._home(self._store(model if isinstance(artifact, Program) else None))
            self._targets[target.id] = home, self._runtime(artifact, home)
        startup = profile.startup if spec.timeout == LaunchSpec.timeout else 0
        return Server(
            profile, self._targets[target.id][1], spec.timeout, env, model, flags, startup
        )

    def help(self, artifact: Artifact, target: Target, workload: Workload, log: Path) -> str:
        """What it prints for --help. One that starts to serve instead is soon ended."""
        server = replace(
            self.server(artifact, target, workload, {}), flags=["--help"], timeout=60, startup=0
        )
        log.unlink(missing_ok=True)
        with suppress(LaunchFailed), server.serving(log):
            return ""
        return logs.trim(log)

    def _changes(self, revision: Revision) -> list[Change]:
        """Those that hold for it. A commit or a local binary has no version to go by."""
        name, known = revision.name, self.profile.changes if revision.name[:1].isdigit() else []
        since = (one for one in known if name != revision.commit and comparable(name, one.since))
        return [change for change in since if order(name) >= order(change.since)]

    def _store(self, model: ModelFiles | None) -> Path:
        """Where links cannot be made, the model is copied once, and linked from there."""
        store = self.enter_context(scratch_folder(self._cache.root))
        if model:
            if (key := (*model.files.values(),)) not in self._stocks:
                self._stocks[key] = self.enter_context(scratch_folder(self._cache.root))
                stock(self._stocks[key], model.files)
            stock(store, {name: self._stocks[key] / name for name in model.files})
        return store

    def _home(self, store: Path) -> Home:
        downloads = self._cache.workspace("downloads", "by-servers")
        home = Home(self.enter_context(scratch_folder()), store, downloads, self.profile.not_caches)
        return replace(home, stocked=home.store_size())

    def _runtime(self, artifact: Artifact, home: Home, *, writable: bool = False) -> Runtime:
        if isinstance(artifact, Program):
            return ProcessRuntime(artifact, home.store, home.downloads, home.home)
        from regbisect.execute.runtimes.container import ContainerRuntime

        store = home.store if writable else None
        return self.enter_context(ContainerRuntime(artifact, home.downloads, store))

    def _copied(self, model: ModelFiles, folder: str) -> ModelFiles:
        self._progress.tell(Activity("copy", folder))
        copy = self.enter_context(scratch_folder(Path(folder)))
        files = {name: copy / str(number) for number, name in enumerate(model.files)}
        for name, source in model.files.items():
            (shutil.copytree if source.is_dir() else shutil.copyfile)(source, files[name])
        return replace(model, files=files)


def model_key(workload: Workload) -> object:
    return workload.configuration.scenario, workload.configuration.model_dir


class CommandLauncher(ExitStack):
    name = "command"
    probes: Sequence[Probe] = ()

    def __init__(self, spec: Spec, profile: Profile, cache: Cache, progress: Progress) -> None:
        super().__init__()
        self.has_gpu, self.models = False, dict[object, ModelFiles]()
        self._spec, sources = spec, spec.sources
        if (
            not (sources.repo or names_files(sources))
            and sources.source in ("auto", "docker")
            and not sources.package
        ):
            raise InputError("--command needs files to run in.", "Add --repo PATH.")
        # The profile still says where releases are, but no server need be found or built.
        self.profile = profile.model_copy(update={"start": [], "cmake_target": None})

    def draft(self, configurations: Sequence[Configuration], recorded: Recorded) -> list[Workload]:
        launch, verdicts = self._spec.launch, self._spec.verdicts
        varied = (
            setup.options or setup.flags or setup.model_dir or setup.scenario
            for setup in configurations
        )
        if launch.scenario or launch.server_args or any(varied):
            cause = "--command starts no server and replays no scenario."
            raise InputError(cause, "With it, vary only environment variables.")
        higher = launch.higher_is_better
        return [
            Workload(setup, verdicts.metrics, higher_is_better=higher) for setup in configurations
        ]

    def equip(self, draft: Workload, helper: Callable[[], Artifact], log: Path) -> Workload:
        return draft

    def features(self, drafts: Sequence[Workload]) -> tuple[str, ...]:
        return ()

    def check(self, drafts: Sequence[Workload], revisions: Sequence[Revision]) -> None:
        """Any revision can run a command."""

    def help(self, artifact: Artifact, target: Target, workload: Workload, log: Path) -> str:
        return ""

    def launch(
        self, artifact: Artifact, target: Target, workload: Workload, terms: Terms
    ) -> Outcome | None:
        if not isinstance(artifact, Program):
            raise InputError("--command cannot run in an image.", "Leave out --from docker.")
        spec = self._spec.launch
        if terms.profiled:
            return command.profile(str(spec.command), artifact, spec.timeout, terms)
        return command.run(
            str(spec.command), artifact, self._spec.verdicts.metrics, spec.timeout, terms
        )


Launcher = ServerLauncher | CommandLauncher
