"""Sees that no launch has to share the memory that it needs with a model of the user's."""

import re
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from regbisect.artifacts.models import synthetic
from regbisect.domain.events import Progress
from regbisect.domain.messages import Code, Message
from regbisect.domain.spec import LaunchSpec
from regbisect.domain.text import listing
from regbisect.domain.workload import Workload
from regbisect.errors import InputError, LaunchFailed
from regbisect.jobs.lab import memory
from regbisect.jobs.lab.launcher import Launcher
from regbisect.jobs.lab.loaded import AsLoaded
from regbisect.jobs.lab.turns import Turns
from regbisect.jobs.storage import unloaded
from regbisect.servers import own
from regbisect.servers import profile as profiles
from regbisect.servers.own import ollama, processes
from regbisect.servers.own.api import Api, Model

_EXIT_SECONDS = 10  # Ollama's runner may live on this long after its model is unloaded.


class Room(ExitStack):
    """A model that the room unloads is loaded again when the room closes."""

    def __init__(
        self, launch: LaunchSpec, launcher: Launcher, progress: Progress, work: Sequence[Workload]
    ) -> None:
        super().__init__()
        self._launch, self._launcher, self._progress = launch, launcher, progress
        models = [workload.model for workload in work]
        self._is_tiny = all(model and model.name in synthetic.NAMES for model in models)
        self._may_unload = launch.unload
        self._ollama = profiles.load("ollama")
        server = own.find(self._ollama)
        self._server = server if server and server.url and not server.is_remote else None
        self._unloaded: dict[str, AsLoaded] = {}

    def check(self) -> None:
        """Refuses early, before any download, what `make` would refuse."""
        holders = self._holders()
        if self._launch.beside_server or (self._may_unload and self._loaded(holders)):
            return
        self._require_room(holders)

    def make(self) -> None:
        holders = self._holders()
        if not (self._launch.beside_server or self._may_unload):
            self._require_room(holders)  # The user may allow the unloading here.
        if self._may_unload and (loaded := self._loaded(holders)):
            self._unload(loaded, holders)
            holders = self._holders()
        if self._may_unload and not self._launch.beside_server:
            self._require_room(holders)
        if holders:
            code: Code = "other_server" if self._launch.beside_server else "room_beside"
            with suppress(psutil.Error):
                self._progress.tell(Message(code, (holders[0].name(),), figures=(holders[0].pid,)))

    def _require_room(self, holders: list[psutil.Process]) -> None:
        """On a terminal, the user is asked whether the model in the way may be unloaded."""
        loaded = self._loaded(holders)
        shortage = None
        if holders or loaded:
            shortage = memory.shortage(self._launcher, holders, loaded, is_tiny=self._is_tiny)
        if shortage and loaded and not self._may_unload:
            names = listing([model.name for model in loaded])
            cause = f"Your Ollama holds {names} in memory that this job needs: {shortage}."
            self._may_unload = self._progress.confirm(f"{cause} Unload it while the job measures?")
            if not self._may_unload:
                hint = "Add --unload. The job then unloads it, and loads it again afterwards."
                raise InputError(cause, hint)
            return
        if refusal := memory.refusal_of_the_gpu(self._launcher.profile, self._launch):
            raise refusal
        if shortage:
            who = "Your Ollama" if loaded else _described(holders[0])
            raise InputError(
                f"{who} holds a model in memory that this job needs: {shortage}.",
                "Stop that server while the job runs, since --unload can only ask an idle Ollama."
                " --beside-server measures anyway.",
            )

    def _holders(self) -> list[psutil.Process]:
        """Finds the processes that hold a model. During our turn, none is another job's."""
        patterns = (profile.holds_a_model for profile in profiles.all_built_in())
        holds_a_model = re.compile("|".join(filter(None, patterns)))
        found = []
        with Turns(self._progress.tell).take():
            for process in processes.visible():
                with suppress(psutil.Error):
                    words = [Path(word).name for word in process.cmdline()[:3]]
                    if any(holds_a_model.match(" ".join(words[at:])) for at in (0, 1)):
                        found.append(process)
        return found

    def _loaded(self, holders: list[psutil.Process]) -> tuple[Model, ...]:
        """A container's processes may be out of sight. Otherwise no call is needed to see none."""
        if not (self._server and (holders or self._server.container)):
            return ()
        state = self._api().state()
        return state.loaded if state else ()

    def _unload(self, loaded: tuple[Model, ...], holders: list[psutil.Process]) -> None:
        assert self._server
        if not self._unloaded:
            self.callback(self._load_again)
        for model in loaded:
            self._unloaded[model.name] = AsLoaded.of(self._server, self._api(), model)
        unloaded.note(list(self._unloaded))
        self._progress.tell(Message("unloading", tuple(model.name for model in loaded)))
        with suppress(LaunchFailed):  # A model that stays is refused like any other.
            for model in loaded:
                ollama.unload(self._api(), model)
        deadline = time.monotonic() + _EXIT_SECONDS
        while holders and self._holders() == holders and time.monotonic() < deadline:
            time.sleep(0.1)

    def _load_again(self) -> None:
        self._progress.tell(Message("loading_again", tuple(self._unloaded)))
        for name, loaded in self._unloaded.items():
            try:
                loaded.restore()
            except LaunchFailed:
                self._progress.tell(Message("still_unloaded", (name,)))
        unloaded.note([])

    def _api(self) -> Api:
        assert self._server
        return Api(self._server, self._ollama)


def _described(process: psutil.Process) -> str:
    with suppress(psutil.Error):
        return f"{process.name()} (process {process.pid})"
    return f"Process {process.pid}"
