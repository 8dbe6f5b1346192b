"""The protocols that a profile can name."""

from typing import Protocol

import httpx

from regbisect.domain.workload import Body, Step
from regbisect.servers.ollama import Ollama
from regbisect.servers.openai import OpenAI


class Dialect(Protocol):
    can_unload: bool

    def request(self, path: str, body: Body, model: str) -> tuple[str, Body]:
        """A scenario's request in this server's terms."""

    def load_request(self, first: Step, model: str) -> tuple[str, Body] | None:
        """What loads the model for the first step, unless the server has loaded it at start-up."""

    def unload(self, client: httpx.Client, model: str) -> None: ...

    def claims(self, client: httpx.Client) -> dict[str, float]:
        """What the server says about its own use of memory."""


DIALECTS: dict[str, Dialect] = {"ollama": Ollama(), "openai": OpenAI()}
