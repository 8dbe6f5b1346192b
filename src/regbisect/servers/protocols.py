"""The protocols that a profile can name."""

from typing import Protocol

import httpx

from regbisect.domain.workload import Body, Request, Store
from regbisect.servers.ollama import Ollama
from regbisect.servers.openai import OpenAI
from regbisect.servers.reply import Reply


class ServerProtocol(Protocol):
    can_unload: bool
    port: int  # the usual one
    store: Store | None  # if it implies one

    def request(self, path: str, body: Body, model: str) -> tuple[str, Body]:
        """A scenario's request in this server's terms."""

    def read(self, reply: Reply, message: Body, arrived: float) -> None:
        """Take in one message of a reply."""

    def load_request(self, first: Request, model: str) -> tuple[str, Body] | None:
        """What loads the model for the first request, unless the server does so at start-up."""

    def unload(self, client: httpx.Client, model: str) -> None: ...

    def claims(self, client: httpx.Client) -> dict[str, float]:
        """What the server says about its own use of memory."""


PROTOCOLS: dict[str, ServerProtocol] = {"ollama": Ollama(), "openai": OpenAI()}
