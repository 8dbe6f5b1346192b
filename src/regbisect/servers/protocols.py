"""The protocols that a profile can name."""

from typing import Protocol

import httpx

from regbisect.domain.routes import Body
from regbisect.domain.workload import Request, Store
from regbisect.servers.ollama import Ollama
from regbisect.servers.openai import OpenAI
from regbisect.servers.reply import Reply


class ServerProtocol(Protocol):
    can_unload: bool
    port: int  # the usual one
    store: Store | None  # if it implies one
    no_thinking: Body  # what turns thinking off in a request to OpenAI's route for chats

    def request(self, path: str, body: Body, model: str) -> tuple[str, Body]:
        """A scenario's request in this server's terms."""

    def unsent(self, path: str, body: Body) -> list[str]:
        """The keys and options for which those terms have no place."""

    def read(self, reply: Reply, message: Body, arrived: float) -> None:
        """Take in one message of a reply."""

    def load_request(self, first: Request, model: str) -> tuple[str, Body] | None:
        """Returns the request that loads the model, unless the server does so at start-up."""

    def unload(self, client: httpx.Client, model: str, *, ask: bool = True) -> None:
        """Returns once the model is gone. Without `ask`, a request has asked for that."""

    def claims(self, client: httpx.Client) -> dict[str, float]:
        """Returns what the server says about its own use of memory."""


PROTOCOLS: dict[str, ServerProtocol] = {"ollama": Ollama(), "openai": OpenAI()}


def as_sent(
    protocol: ServerProtocol, request: Request, model: str, number: int
) -> tuple[str, Body]:
    """The path and the body of the request that has this number within its launch."""
    path, body = protocol.request(request.path, request.sent_body(number), model)
    return path, body if request.names_model else request.sent_body(number)
