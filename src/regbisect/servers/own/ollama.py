"""Reaches a model that the user's Ollama holds, unloads it, and loads it again as it was."""

import re
from contextlib import suppress
from pathlib import Path

import httpx

from regbisect.domain.routes import Body
from regbisect.errors import LaunchFailed
from regbisect.servers.ollama import Ollama
from regbisect.servers.own import processes
from regbisect.servers.own.api import Api, Model
from regbisect.servers.own.server import OwnServer

_LONGEST_LOAD = 900  # seconds
_MARK = "/api/version?regbisect"  # A later reader of the log learns that the next load is ours.
_FOR_EVER = 10**9  # Ollama gives a model that never expires more seconds than these.


def runner_of(server: OwnServer, api: Api, model: Model) -> tuple[str, bool] | None:
    """Returns the address of the child that holds the model, and whether it is a llama-server.

    Ollama reloads a model for a request whose options differ from the last load's, and does not
    say what those were. A request to the child cannot cause that, and restarts no countdown.
    """
    blobs = re.findall(r"sha256-[\da-f]{64}", api.shown(model.name).modelfile)
    for argv in processes.children(server):
        child = OwnServer(arguments=tuple(argv))
        weights, port = child.setting(["--model"]) or "", child.setting(["--port"]) or ""
        if Path(weights).name in blobs and port.isdigit():
            return f"http://127.0.0.1:{port}", Path(argv[0]).stem == "llama-server"
    return None


def unload(api: Api, model: Model) -> None:
    with api.client(_LONGEST_LOAD) as client:
        Ollama().unload(client, model.name)


def load(api: Api, model: Model, options: Body, seconds: float | None) -> None:
    """The model stays for `seconds`, or else for the server's usual time."""
    body: Body = {"model": model.name, "options": options}
    if seconds is not None:
        body["keep_alive"] = -1 if seconds > _FOR_EVER else round(seconds)
    if api.can_chat(model.name):
        route, body["stream"] = "/api/generate", False
    else:
        route, body["input"] = "/api/embed", []
    with suppress(httpx.HTTPError), api.client(_LONGEST_LOAD) as client:
        client.get(_MARK)
        if client.post(route, json=body).is_success:
            return
    raise LaunchFailed("Ollama did not load it")
