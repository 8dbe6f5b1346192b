"""A model as the user's Ollama holds it, so that it can be put back like that."""

from dataclasses import dataclass

from regbisect.artifacts.sources import installation
from regbisect.domain import typed_in
from regbisect.domain.routes import Body
from regbisect.domain.workload import KEEP_ALIVE, USUAL_KEEP_ALIVE
from regbisect.findings import logged
from regbisect.servers import profile as profiles
from regbisect.servers.own import ollama
from regbisect.servers.own.api import Api, Model
from regbisect.servers.own.server import OwnServer


@dataclass(frozen=True)
class AsLoaded:
    api: Api
    model: Model
    options: Body  # The threads are apart, since the log also names them where Ollama chose them.
    threads: str | None
    # The model had this long left, if that is more than the server's usual time.
    seconds: float | None

    @classmethod
    def of(cls, server: OwnServer, api: Api, model: Model) -> "AsLoaded":
        facts = _logged_facts(api, model)
        context = model.context_length or profiles.load("ollama").context_in(facts)
        options = {"num_ctx": context, "num_batch": int(facts.get("batch size", 0))}
        seconds = model.seconds_left
        usual = typed_in.duration_or_none(server.setting([KEEP_ALIVE]) or f"{USUAL_KEEP_ALIVE}s")
        if usual is not None and seconds is not None and seconds <= usual:
            seconds = None
        known = {name: value for name, value in options.items() if value}
        return cls(api, model, known, facts.get("threads"), seconds)

    def restore(self) -> None:
        """The threads prove to be the user's own only where a load without them gets others."""
        ollama.load(self.api, self.model, self.options, self.seconds)
        threads = _logged_facts(self.api, self.model).get("threads", self.threads)
        if self.threads and threads != self.threads:
            options = self.options | {"num_thread": int(self.threads)}
            ollama.load(self.api, self.model, options, self.seconds)


def _logged_facts(api: Api, model: Model) -> dict[str, str]:
    profile = profiles.load("ollama")
    start = logged.read("", installation.logged(profile), profile).last
    modelfile = api.shown(model.name).modelfile
    loads = [load for digest, load in start.loads.items() if digest and digest in modelfile]
    return start.facts(profile, loads[-1]) if loads else {}
