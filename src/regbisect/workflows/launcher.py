"""Puts an artifact and a workload together, and launches them."""

import os
import shutil
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from pathlib import Path

import httpx

from regbisect.domain.launch import Outcome
from regbisect.domain.target import Artifact, Program
from regbisect.domain.workload import Workload
from regbisect.errors import InputError
from regbisect.measure import command
from regbisect.measure.launch import launch
from regbisect.measure.requests import start_flags
from regbisect.measure.serving import Server
from regbisect.models.library import ModelFiles
from regbisect.runtimes import Runtime
from regbisect.runtimes.ownership import scratch_folder
from regbisect.runtimes.process import ProcessRuntime
from regbisect.workflows.equipment import Equipment
from regbisect.workflows.workloads import Draft


class Launcher:
    """Private model stores last until `cleanup` closes."""

    def __init__(self, equipment: Equipment, tuning: Mapping[str, str], cleanup: ExitStack) -> None:
        self.workloads: dict[str | None, Workload] = {}
        self._equipment = equipment
        self._env = {**tuning, **equipment.settings.env}
        self._cleanup = cleanup
        self._models: dict[str | None, tuple[ModelFiles, Path]] = {}

    def equip(self, draft: Draft, helper: Callable[[], Artifact], log: Path) -> Workload:
        """Fetch the model. Ollama does its own pulls and imports, so `helper` gives one."""
        equipment, workload = self._equipment, draft.workload

        def serve(store: Path) -> AbstractContextManager[httpx.Client]:
            proxies = {
                name: each for name, each in os.environ.items() if name.lower().endswith("_proxy")
            }
            runtime = self._runtime(helper(), store, writable=True)
            return Server(equipment.profile, runtime, 3600, proxies).serving(log)

        if draft.model is not None:
            model = self._placed(
                equipment.library.obtain(draft.model, serve), workload.variant.model_dir
            )
            store = self._cleanup.enter_context(scratch_folder(equipment.cache.root))
            self._models[workload.variant.name] = (model, store)
            workload = replace(workload, model=model.model)
        self.workloads[workload.variant.name] = workload
        return workload

    def launch(self, artifact: Artifact, variant: str | None, log: Path) -> Outcome:
        workload, settings = self.workloads[variant], self._equipment.settings
        env = self._env | workload.variant.env
        if workload.scenario is None:
            if not isinstance(artifact, Program):
                raise InputError("--command cannot run in an image.", "Leave out --from docker.")
            return command.run(settings.command or "", artifact, env, settings.timeout, log)
        profile = self._equipment.profile
        model, store = self._models[variant]
        flags = start_flags(profile, workload.scenario, workload.variant)
        server = Server(
            profile, self._runtime(artifact, store), settings.timeout, env, model, flags
        )
        return launch(server, workload, self._equipment.probes, log)

    def _runtime(self, artifact: Artifact, store: Path, *, writable: bool = False) -> Runtime:
        downloads = self._equipment.cache.workspace("downloads", "by-servers")
        if isinstance(artifact, Program):
            return ProcessRuntime(artifact, store, downloads)
        from regbisect.runtimes.container import ContainerRuntime

        return ContainerRuntime(artifact, downloads, store if writable else None)

    def _placed(self, model: ModelFiles, folder: str | None) -> ModelFiles:
        if folder is None:
            return model
        self._equipment.progress.activity(f"Copying the model to {folder}")
        copy = self._cleanup.enter_context(scratch_folder(Path(folder)))
        files = {name: copy / str(number) for number, name in enumerate(model.files)}
        for name, source in model.files.items():
            (shutil.copytree if source.is_dir() else shutil.copyfile)(source, files[name])
        return replace(model, files=files)
