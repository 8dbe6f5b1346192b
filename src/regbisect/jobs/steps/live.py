"""Examines the user's running server, with no download and no launch."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

from regbisect.artifacts.sources import installation
from regbisect.domain import typed_in
from regbisect.domain.events import Progress
from regbisect.domain.messages import Message
from regbisect.domain.records import Diagnosed
from regbisect.domain.result import SPEED, Installation
from regbisect.domain.target import Gpu
from regbisect.domain.workload import KEEP_ALIVE
from regbisect.errors import InputError, LaunchFailed, did_you_mean
from regbisect.execute.live import Door, Probed, probe
from regbisect.findings import live, logged, running
from regbisect.jobs.lab.loaded import AsLoaded
from regbisect.report.text import observed
from regbisect.servers import own
from regbisect.servers.client import client_for
from regbisect.servers.own import ollama
from regbisect.servers.own.api import PATIENCE, Api, Model, State
from regbisect.servers.own.server import OwnServer
from regbisect.servers.profile import Profile
from regbisect.servers.protocols import PROTOCOLS

_ALWAYS_USED = ("nvidia", "apple")  # Servers pass over many integrated GPUs of the others.
_RELOAD_MS = 100  # A first probe whose load takes this much longer than the others' has reloaded.


@dataclass
class Examination:
    server: OwnServer
    profile: Profile
    named_model: str | None
    gpu: Gpu | None
    progress: Progress
    _unseen: dict[str, str] = field(default_factory=dict)

    def is_possible(self) -> bool:
        return self._api.first_state is not None or self._api.is_silent

    def run(self) -> Diagnosed:
        """The log is read first, so that it holds nothing of this look's probes."""
        state = self._api.required_state()
        from_log = self._from_log()
        model = self._model(state)
        before = None if state.is_asleep else self._api.counters()
        probed = self._probe(model) if model else Probed()
        if self._api.is_silent and not probed.short:
            probed.silence = PATIENCE
        after = self._api.counters() if before else None
        sighting = live.Sighting(
            state,
            model,
            probed,
            [counters for counters in (before, after) if counters],
            typed_in.duration_or_none(self.server.setting([KEEP_ALIVE])),
            has_gpu=self.gpu in _ALWAYS_USED and not self.server.is_remote,
        )
        seen = running.of(from_log, sighting, self.server, self.profile)
        return replace(seen, unseen=self._unseen | seen.unseen)

    @cached_property
    def _api(self) -> Api:
        if not (api := own.api_of(self.profile)):
            if self.server.variables is None:
                raise InputError(
                    f"Your {self.profile.title} runs as another user, so its port is hidden.",
                    f"Give its address, such as --url 127.0.0.1:{self.profile.usual_port}.",
                )
            raise InputError(
                f"Your {self.profile.title} runs, but it does not listen yet.",
                "Wait until it has started, or give its address with --url.",
            )
        return api

    def _from_log(self) -> Diagnosed:
        log = logged.read("running", installation.logged(self.profile), self.profile)
        if log.last.text.strip() and (log.last.loads or log.last.facts(self.profile, None)):
            return logged.of_the_present_start(log, self.profile)
        why = installation.why_no_log(self.server)
        self._unseen["what its log shows of your own requests"] = why
        return Diagnosed("logs", ())

    def _model(self, state: State) -> Model | None:
        """Only a loaded model is probed, unless a server does not say and the user names one."""
        loaded, named = state.loaded, self.named_model
        if named and not loaded and named in state.offered and not state.is_asleep:
            return Model(name=named)
        if named and not state.offered:
            loaded = tuple(model for model in loaded if model.name in (named, f"{named}:latest"))
            if state.loaded and not loaded:
                hint = did_you_mean(named, [model.name for model in state.loaded])
                raise InputError(f"The server does not hold {named} now.", hint)
        if self.profile.protocol == "ollama":
            loaded = tuple(model for model in loaded if self._api.can_chat(model.name))
        if loaded:
            return max(loaded, key=lambda model: model.size)
        if self._api.is_silent:
            why = "it did not answer in time"
        elif state.offered and not state.is_asleep:
            why = "it does not say which model it holds, so name that with `--model`"
        else:
            why = "it holds no chat model now. Send it a request, and run this again"
        self._unseen[SPEED] = why
        return None

    def _probe(self, model: Model) -> Probed:
        protocol = PROTOCOLS[self.profile.protocol]
        if self.profile.protocol != "ollama":
            return self._send(Door(self._api.client(), protocol, model.name), model)
        if not (runner := ollama.runner_of(self.server, self._api, model)):
            return self._probe_through_ollama(model)
        url, is_llama_cpp = runner
        client = client_for(url, PATIENCE, {})
        if is_llama_cpp:
            return self._send(Door(client, PROTOCOLS["openai"], model.name, is_raw=True), model)
        return self._send(Door(client, protocol, model.name, path="/completion"), model)

    def _probe_through_ollama(self, model: Model) -> Probed:
        """A hidden option can make the first probe reload the model, which is then restored."""
        loaded = AsLoaded.of(self.server, self._api, model)
        if "num_ctx" not in loaded.options:
            self._unseen[SPEED] = "it hides its context length, so a probe might reload it"
            return Probed()
        door = Door(self._api.client(), PROTOCOLS["ollama"], model.name, loaded.options)
        probed = self._send(door, model)
        first, *later = [timing.server_ms.get("load", 0) for timing in probed.short] or [0]
        has_reloaded = first > _RELOAD_MS + 3 * max(later, default=0)
        if has_reloaded:
            with suppress(LaunchFailed):
                loaded.restore()
        if has_reloaded and later:
            self.progress.tell(Message("probe_reloaded", (model.name,)))
            probed.short.pop(0)
        return probed

    def _send(self, door: Door, model: Model) -> Probed:
        with door.client:
            probed = probe(door, model.context_length, live.seems_uncached)
        if not probed.short:
            self._unseen[SPEED] = "it did not answer a probe"
        if probed.failure:
            self.progress.tell(Message("probe_failed", errors=(probed.failure,)))
        return probed

    def tell(self, seen: Diagnosed) -> None:
        """Gives the first answer of a job that goes on to launch."""
        assert seen.live
        theirs = Installation(version=installation.version(self.profile), url=self.server.url)
        speed = observed.speed(seen.live, theirs, self.profile.title)
        self.progress.tell(Message("live", terms=(speed,)))
        for diagnosis in seen.diagnoses:
            self.progress.tell(diagnosis)
