"""A running server of each kind, within this process and on a simulated clock."""

import json
import os
import random
from dataclasses import dataclass, field

import httpx

from regbisect.execute import live
from regbisect.servers.own import api
from tests.support.simulation import Clock


@dataclass
class Answering:
    kind: str  # It is ollama, llama.cpp, vllm or other.
    chance: random.Random = field(default_factory=lambda: random.Random(0))
    prompt_speed: float = 1000
    speed: float = 50
    overhead: float = 0.02
    noise: float = 0.1
    stalls: float = 0  # This share of the requests stalls for up to a second.
    block: int = 1  # Its cache keeps whole blocks of so many tokens, and with 0 nothing.
    wait: float = 0
    on_gpu: float = 1
    drafts: tuple | None = None
    counters: dict = field(default_factory=dict)
    models: tuple = ("mine",)
    key: str | None = None
    is_silent: bool = False
    loads: list = field(default_factory=list)  # The first requests load for so many seconds.
    requests: list = field(default_factory=list)
    cached: list = field(default_factory=list)
    clock: Clock = field(default_factory=Clock)

    def install(self, monkeypatch):
        def client_for(url, timeout, headers):
            transport = httpx.MockTransport(self.answer)
            return httpx.Client(base_url=url, headers=headers, transport=transport)

        monkeypatch.setattr(api, "client_for", client_for)
        monkeypatch.setattr(live, "time", self.clock)
        return self

    def answer(self, request):
        path, body = request.url.path, json.loads(request.content or "{}")
        if self.is_silent:
            raise httpx.ReadTimeout("")
        if self.key and request.headers.get("authorization") != f"Bearer {self.key}":
            return httpx.Response(401)
        if path == "/api/generate" and "prompt" not in body:
            return httpx.Response(200)
        if path in ("/api/generate", "/v1/chat/completions"):
            self.requests.append(body)
            return httpx.Response(200, content=self.generate(body))
        if path == "/metrics" and self.counters:
            lines = [f'{name}{{engine="0"}} {value}\n' for name, value in self.counters.items()]
            return httpx.Response(200, text="".join(lines))
        told = self.tells().get(path)
        return httpx.Response(404) if told is None else httpx.Response(200, json=told)

    def tells(self):
        held = {"size": 10**10, "size_vram": int(self.on_gpu * 10**10), "context_length": 16384}
        own = {
            "ollama": {
                "/api/version": {"version": "0.20.0"},
                "/api/ps": {"models": [held | {"name": name} for name in self.models]},
                "/api/show": {"capabilities": ["completion"]},
            },
            "llama.cpp": {"/props": {"build_info": "b8224-0a1b2c3", "total_slots": 1}},
            "vllm": {"/version": {"version": "0.17.1"}},
        }
        listed = {"data": [{"id": name} for name in self.models]}
        return {"/v1/models": listed} | own.get(self.kind, {})

    def spend(self, seconds):
        seconds *= self.chance.lognormvariate(0, self.noise)
        self.clock.sleep(seconds)
        return seconds

    def generate(self, body):
        words = (body.get("prompt") or body["messages"][0]["content"]).split()
        shared = len(os.path.commonprefix([words, self.cached]))  # noqa: RUF071 (no paths)
        cached = shared // self.block * self.block if self.block else 0
        self.cached = words
        stall = self.chance.random() * (self.chance.random() < self.stalls)
        self.spend(self.overhead + self.wait + stall)
        load = self.spend(self.loads.pop(0) if self.loads else 0.001)
        prompt = self.spend((len(words) - cached) / self.prompt_speed + 1 / self.speed)
        tokens = body.get("max_tokens") or body["options"]["num_predict"]
        for _ in range(tokens):
            yield self.line({"response": "a"}, {"choices": [{"delta": {"content": "a"}}]})
            self.spend(1 / self.speed)
        native = {"done": True, "prompt_eval_count": len(words), "eval_count": tokens}
        native |= {"prompt_eval_duration": 1e9 * prompt, "load_duration": 1e9 * load}
        # A server that does not count cached tokens may still give a zero.
        usage = {"prompt_tokens": len(words), "completion_tokens": tokens}
        usage["prompt_tokens_details"] = {"cached_tokens": 0}
        last = {"choices": [{"delta": {}, "finish_reason": "length"}], "usage": usage}
        if self.kind == "llama.cpp":
            last["timings"] = {"cache_n": cached, "prompt_ms": 1000 * prompt}
            last["timings"] |= dict(
                zip(("draft_n_accepted", "draft_n"), self.drafts or (), strict=False)
            )
        yield self.line(native, last)

    def line(self, native, other):
        text = json.dumps(native) if self.kind == "ollama" else f"data: {json.dumps(other)}\n"
        return f"{text}\n".encode()
