"""Asks the user's running server about itself. No call here makes it load anything."""

import os
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import httpx
from pydantic import AwareDatetime, BaseModel

from regbisect.errors import InputError
from regbisect.servers.client import client_for
from regbisect.servers.own.server import OwnServer

if TYPE_CHECKING:
    from regbisect.servers.profile import Profile

KEY = "REGBISECT_API_KEY"
PATIENCE = 8  # seconds
_BUILD = re.compile(r"b(\d{4,})\b")  # A build made without its history has a small, false number.
M = TypeVar("M", bound=BaseModel)


class Model(BaseModel):
    """A model that the server holds. Only Ollama says more than its name."""

    name: str
    size: int = 0
    size_vram: int = 0
    context_length: int = 0
    expires_at: AwareDatetime | None = None

    @property
    def seconds_left(self) -> float | None:
        return (self.expires_at - datetime.now(UTC)).total_seconds() if self.expires_at else None


class Shown(BaseModel):
    """What Ollama says of a stored model."""

    modelfile: str = ""
    capabilities: list[str] = ["completion"]


@dataclass(frozen=True)
class State:
    version: str | None
    loaded: tuple[Model, ...]
    offered: tuple[str, ...] = ()  # models that a request might load
    model_path: str | None = None
    slots: int = 0
    is_asleep: bool = False


class _Context(BaseModel):
    n_ctx: int = 0


class _About(BaseModel):
    version: str | None = None
    build_info: str = ""
    model_path: str | None = None
    total_slots: int = 0
    is_sleeping: bool = False
    default_generation_settings: _Context = _Context()


class _Held(BaseModel):
    models: list[Model] | None


class _Offer(BaseModel):
    id: str
    status: dict[str, Any] | None = None  # Only a router gives its models a status.
    max_model_len: int | None = None

    @property
    def is_loaded(self) -> bool:
        return (self.status or {}).get("value") == "loaded"

    @property
    def arguments(self) -> tuple[str, ...]:
        """A router started the model's own server with these."""
        return tuple(map(str, (self.status or {}).get("args") or ()))


class _Offers(BaseModel):
    data: list[_Offer]


class Api:
    def __init__(self, server: OwnServer, profile: "Profile") -> None:
        assert server.url
        self.url, self._profile = server.url, profile
        key = os.environ.get(KEY) or server.setting(profile.running.key)
        self._headers = {"Authorization": f"Bearer {key.partition(',')[0]}"} if key else {}
        self.is_locked = False  # The server refused a call for want of a key.
        self.is_silent = False  # The server let a call time out, so it is asked nothing more.

    def client(self, timeout: float = PATIENCE) -> httpx.Client:
        return client_for(self.url, timeout, self._headers)

    def is_of_its_kind(self) -> bool:
        about = self._about()
        return about is not None and bool(about.version or about.build_info or about.total_slots)

    def state(self) -> State | None:
        """Returns None if it does not answer as such a server does."""
        about = self._about() or _About()
        build = _BUILD.match(about.build_info)
        version = about.version or (build[1] if build else None)
        if self._profile.protocol == "ollama":
            held = self._ask("/api/ps", _Held)
            return State(version, tuple(held.models or ())) if held else None
        if not (offers := self._ask("/v1/models", _Offers)):
            return None
        is_routed = any(offer.status for offer in offers.data)
        if is_routed:
            loaded = [offer for offer in offers.data if offer.is_loaded]
        else:
            is_alone = len(offers.data) == 1 and not self._profile.loads_on_request
            loaded = offers.data[:1] if is_alone or self._profile.model_store == "file" else []
        context = about.default_generation_settings.n_ctx
        models = [
            Model(name=offer.id, context_length=offer.max_model_len or context) for offer in loaded
        ]
        offered = () if is_routed else tuple(offer.id for offer in offers.data)
        held_now = () if about.is_sleeping else tuple(models)
        path = about.model_path
        if is_routed:
            child = OwnServer(arguments=loaded[0].arguments if loaded else ())
            path = child.setting(self._profile.running.model)
        return State(version, held_now, offered, path, about.total_slots, about.is_sleeping)

    @cached_property
    def first_state(self) -> State | None:
        return self.state()

    def required_state(self) -> State:
        """llama.cpp answers nothing while waiting requests hold all its threads."""
        if self.first_state or self.is_silent:
            return self.first_state or State(None, ())
        if self.is_locked:
            raise InputError(f"The server at {self.url} wants a key.", f"Put it in {KEY}.")
        raise InputError(
            f"No server that regbisect knows answers at {self.url}.",
            "Check the address, and that the server has finished starting.",
        )

    def stored(self) -> list[str]:
        """The names of Ollama's models, the newest first."""
        listed = self._ask("/api/tags", _Held)
        return [model.name for model in listed.models or ()] if listed else []

    def shown(self, name: str) -> Shown:
        return self._ask("/api/show", Shown, {"model": name}) or Shown()

    def can_chat(self, name: str) -> bool:
        return "completion" in self.shown(name).capabilities

    def counters(self) -> Counter[str] | None:
        """Sums each counter over its labels, under the profile's name for it."""
        from prometheus_client.parser import text_string_to_metric_families

        names = self._profile.running.counters
        totals: Counter[str] = Counter()
        text = self._text("/metrics") if names else ""
        with suppress(ValueError, OverflowError):
            for family in text_string_to_metric_families(text):
                for sample in family.samples:
                    if sample.name in names:
                        totals[names[sample.name]] += int(sample.value)
        return totals or None

    def _about(self) -> _About | None:
        route = self._profile.running.about
        return self._ask(route, _About) if route else None

    def _ask(self, route: str, shape: type[M], body: dict[str, str] | None = None) -> M | None:
        with suppress(ValueError):
            return shape.model_validate_json(self._text(route, body))
        return None

    def _text(self, route: str, body: dict[str, str] | None = None) -> str:
        if self.is_silent:
            return ""
        with suppress(httpx.HTTPError, httpx.InvalidURL), self.client() as client:
            try:
                reply = client.request("POST" if body else "GET", route, json=body)
            except httpx.ReadTimeout:
                self.is_silent = True
                raise
            self.is_locked |= reply.status_code in (401, 403)
            return reply.text if reply.is_success else ""
        return ""
