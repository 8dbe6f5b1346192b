"""Ollama's own API. It also serves OpenAI's routes."""

import time
from contextlib import suppress

import httpx

from regbisect.domain import routes
from regbisect.domain.routes import EMBEDDING, Body
from regbisect.domain.workload import Request, Store
from regbisect.errors import LaunchFailed
from regbisect.servers.openai import OpenAI
from regbisect.servers.reply import Reply, first_of

_TIMERS = {"load": "load_duration", "prompt": "prompt_eval_duration", "generation": "eval_duration"}


class Ollama:
    can_unload = True
    port = 11434
    store: Store | None = "ollama"

    def __init__(self) -> None:
        self.no_thinking: Body = {"reasoning_effort": "none"}

    def request(self, path: str, body: Body, model: str) -> tuple[str, Body]:
        if not path.startswith("/api/"):
            return OpenAI().request(path, body, model)
        return path, body | {"model": model}

    def unsent(self, path: str, body: Body) -> list[str]:
        return []

    def read(self, reply: Reply, message: Body, arrived: float) -> None:
        if not reply.path.startswith("/api/"):
            return OpenAI().read(reply, message, arrived)
        vectors = ("embeddings", "embedding")
        promised = vectors if reply.path in EMBEDDING else ("done", "message", "response")
        reply.note_shape(message, promised)
        reply.embedded |= any(map(message.get, vectors))
        part = message.get("message") or message
        reply.note_vectors(message.get("embeddings") or [message.get("embedding")])
        reply.note_logprobs(message.get("logprobs"))
        reply.note_calls(part.get("tool_calls"))
        answer = first_of(part, "content", "response", "tool_calls")
        reply.note_text(arrived, answer=answer, thought=part.get("thinking"))
        reply.finish = str(message.get("done_reason") or "") or reply.finish
        reply.ended |= message.get("done") is True
        reply.note_tokens(message.get("prompt_eval_count"), message.get("eval_count"))
        reply.processed_tokens, reply.counts_cached = reply.prompt_tokens, True
        if "prompt_eval_cached_count" in message:
            reply.cached_tokens = int(message["prompt_eval_cached_count"])
        timers = {name: message[key] for name, key in _TIMERS.items() if key in message}
        if all(time >= 0 for time in timers.values()):  # Timers overflow if a reply has no text.
            reply.server_ms |= {name: round(time / 1e6, 3) for name, time in timers.items()}
        return None

    def load_request(self, first: Request, model: str) -> tuple[str, Body]:
        # Other options than the first request's would make the server load the model again.
        body = {"model": model, "options": routes.options(first.body)}
        if first.path in EMBEDDING:
            return "/api/embed", body | {"input": []}
        return "/api/generate", body | {"prompt": ""}

    def unload(self, client: httpx.Client, model: str, *, ask: bool = True) -> None:
        if ask:
            with suppress(httpx.HTTPError):  # the next request finds out what is wrong
                client.post("/api/generate", json={"model": model, "keep_alive": 0})
        names = (model.lower(), f"{model.lower()}:latest")
        for _ in range(3000):
            if not any(str(one.get("name", model)).lower() in names for one in _loaded(client)):
                return
            time.sleep(0.01)
        raise LaunchFailed("the server did not unload the model within 30 s")

    def claims(self, client: httpx.Client) -> dict[str, float]:
        with suppress(LookupError, TypeError):
            if loaded := _loaded(client):
                sizes = {"claimed_mb": "size", "claimed_vram_mb": "size_vram"}
                return {name: sum(one[key] for one in loaded) / 1e6 for name, key in sizes.items()}
        return {}


def _loaded(client: httpx.Client) -> list[Body]:
    with suppress(httpx.HTTPError, ValueError, LookupError, TypeError):
        return [*map(dict, client.get("/api/ps", timeout=5).json()["models"])]
    return []
