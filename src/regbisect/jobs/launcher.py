"""Puts an artifact and a workload together, and launches them: as a server, or with a command."""

import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from pathlib import Path

import httpx

from regbisect.artifacts.cache import Cache
from regbisect.artifacts.models.library import LIBRARIES
from regbisect.artifacts.sources.versions import names_files
from regbisect.domain.events import Activity, Progress
from regbisect.domain.launch import Outcome, Terms
from regbisect.domain.spec import Spec
from regbisect.domain.target import Artifact, Configuration, Program
from regbisect.domain.workload import ModelFiles, Workload
from regbisect.errors import InputError
from regbisect.execute import command, probes
from regbisect.execute.launch import launch
from regbisect.execute.probes.probe import Probe
from regbisect.execute.runtimes import Runtime
from regbisect.execute.runtimes.ownership import scratch_folder
from regbisect.execute.runtimes.process import ProcessRuntime
from regbisect.execute.serving import Server
from regbisect.jobs import workloads
from regbisect.servers.profile import Profile

Recorded = Mapping[str | None, Workload]


class ServerLauncher(ExitStack):
    """Private model stores last until it closes."""

    def __init__(self, spec: Spec, profile: Profile, cache: Cache, progress: Progress) -> None:
        super().__init__()
        self.name, self.profile, self.probes = profile.name, profile, probes.detect()
        self._spec, self._cache, self._progress = spec, cache, progress
        self._library = LIBRARIES[profile.model_store](profile.name, cache, progress)
        self._models: dict[str | None, tuple[ModelFiles, Path]] = {}

    def draft(self, configurations: Sequence[Configuration], recorded: Recorded) -> list[Workload]:
        spec, has_gpu = self._spec, bool(self.probes)
        drafts = [*workloads.draft(spec, configurations, self._library, recorded, has_gpu=has_gpu)]
        for workload in drafts:
            workloads.check_fit(workload, self.profile, spec.verdicts.request)
        return drafts

    def equip(self, draft: Workload, helper: Callable[[], Artifact], log: Path) -> Workload:
        """Fetch the model. Where the server does its own pulls and imports, `helper` gives one."""

        def serve(store: Path) -> AbstractContextManager[httpx.Client]:
            names = [name for name in os.environ if name.lower().endswith("_proxy")]
            proxies = {name: os.environ[name] for name in names}
            runtime = self._runtime(helper(), store, writable=True)
            return Server(self.profile, runtime, 3600, proxies).serving(log)

        assert draft.model
        model = self._library.obtain(draft.model.name, serve)
        if folder := draft.configuration.model_dir:
            model = self._copied(model, folder)
        store = self.enter_context(scratch_folder(self._cache.root))
        self._models[draft.configuration.name] = (model, store)
        return replace(draft, model=model.model)

    def launch(self, artifact: Artifact, workload: Workload, terms: Terms) -> Outcome:
        assert workload.scenario
        spec, configuration = self._spec.launch, workload.configuration
        model, store = self._models[configuration.name]
        flags = self.profile.flags(workload.scenario, configuration.options)
        flags += [*spec.server_args, *configuration.flags]
        runtime = self._runtime(artifact, store)
        server = Server(self.profile, runtime, spec.timeout, terms.env, model, flags)
        return launch(server, workload, self.probes, terms)

    def _runtime(self, artifact: Artifact, store: Path, *, writable: bool = False) -> Runtime:
        downloads = self._cache.workspace("downloads", "by-servers")
        if isinstance(artifact, Program):
            return ProcessRuntime(artifact, store, downloads)
        from regbisect.execute.runtimes.container import ContainerRuntime

        return ContainerRuntime(artifact, downloads, store if writable else None)

    def _copied(self, model: ModelFiles, folder: str) -> ModelFiles:
        self._progress.tell(Activity("copy", folder))
        copy = self.enter_context(scratch_folder(Path(folder)))
        files = {name: copy / str(number) for number, name in enumerate(model.files)}
        for name, source in model.files.items():
            (shutil.copytree if source.is_dir() else shutil.copyfile)(source, files[name])
        return replace(model, files=files)


class CommandLauncher(ExitStack):
    name = "command"
    probes: Sequence[Probe] = ()

    def __init__(self, spec: Spec, profile: Profile, cache: Cache, progress: Progress) -> None:
        super().__init__()
        self._spec, sources = spec, spec.sources
        if not (sources.repo or names_files(sources)) and sources.source in ("auto", "docker"):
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

    def launch(self, artifact: Artifact, workload: Workload, terms: Terms) -> Outcome:
        if not isinstance(artifact, Program):
            raise InputError("--command cannot run in an image.", "Leave out --from docker.")
        spec = self._spec.launch
        return command.run(
            str(spec.command), artifact, self._spec.verdicts.metrics, spec.timeout, terms
        )


Launcher = ServerLauncher | CommandLauncher
