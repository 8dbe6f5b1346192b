"""Ollama's own API. It also serves OpenAI's routes."""

import time
from contextlib import suppress

import httpx

from regbisect.domain.workload import EMBEDDING_PATHS, Body, Step
from regbisect.errors import LaunchFailed
from regbisect.servers.client import exchange
from regbisect.servers.openai import OpenAI


class Ollama:
    can_unload = True

    def request(self, path: str, body: Body, model: str) -> tuple[str, Body]:
        if not path.startswith("/api/"):
            return OpenAI().request(path, body, model)
        return path, body | {"model": model}

    def load_request(self, first: Step, model: str) -> tuple[str, Body]:
        # Other options than the first request's would make the server load the model again.
        body = {"model": model, "options": first.body.get("options") or {}}
        if first.path in EMBEDDING_PATHS:
            return "/api/embed", body | {"input": []}
        return "/api/generate", body | {"prompt": ""}

    def unload(self, client: httpx.Client, model: str) -> None:
        exchange(client, "/api/generate", {"model": model, "keep_alive": 0})
        for _ in range(3000):
            if not self.claims(client):
                return
            time.sleep(0.01)
        raise LaunchFailed("the server did not unload the model within 30 s")

    def claims(self, client: httpx.Client) -> dict[str, float]:
        with suppress(httpx.HTTPError, ValueError, LookupError, TypeError):
            loaded = client.get("/api/ps", timeout=5).json()["models"][0]
            return {
                "claimed_mb": loaded["size"] / 1e6,
                "claimed_vram_mb": loaded["size_vram"] / 1e6,
            }
        return {}
