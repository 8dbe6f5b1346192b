"""Finds the server that the user is running: a process, a service, a container or an address.

We connect only to an address that the user named, or that we saw their server own.
"""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from regbisect.errors import InputError
from regbisect.servers.own import containers, processes
from regbisect.servers.own.api import Api
from regbisect.servers.own.server import OwnServer, url_of

if TYPE_CHECKING:
    from regbisect.servers.profile import Profile


@dataclass
class _Look:
    url: str | None
    found: dict[str, list[OwnServer]] = field(default_factory=dict)  # by profile
    apis: dict[str, Api] = field(default_factory=dict)


_settled: _Look | None = None


def settle(url: str | None) -> None:
    """From now on each kind is sought once, so that all parts of a job mean the same server."""
    global _settled
    _settled = _Look(url)


def find(profile: "Profile") -> OwnServer | None:
    """Prefers the server that the user named, and then the oldest that holds a model."""
    return next(iter(find_all(profile)), None)


def find_all(profile: "Profile") -> list[OwnServer]:
    look = _settled or _Look(None)
    if profile.name not in look.found:
        look.found[profile.name] = _sought(profile, look.url)
    return look.found[profile.name]


def api_of(profile: "Profile") -> Api | None:
    server, look = find(profile), _settled or _Look(None)
    if not (server and server.url):
        return None
    return look.apis.setdefault(profile.name, Api(server, profile))


def kinds_among(profiles: Iterable["Profile"]) -> list["Profile"]:
    """Returns the profiles whose server runs, and first one that holds a model."""
    running = [profile for profile in profiles if find(profile)]
    if len(running) > 1:
        running.sort(key=lambda profile: not _holds_a_model(api_of(profile)))
    return running


def _holds_a_model(api: Api | None) -> bool:
    return bool(api and api.first_state and api.first_state.loaded)


def _here(profile: "Profile") -> list[OwnServer]:
    if not (profile.binary or profile.running.command):
        return []
    return [*processes.servers(profile), *containers.servers(profile)]


def _sought(profile: "Profile", url: str | None) -> list[OwnServer]:
    found = _here(profile)
    if url:
        return _at(url, found, profile)
    if len(found) > 1:
        found.sort(key=lambda server: not (server.url and _holds_a_model(Api(server, profile))))
    # The variable that tells Ollama where to listen also tells its clients where to call.
    variable = profile.running.named_by
    if not (variable and (named := os.environ.get(variable))):
        return found
    alike = [server for server in found if server.setting([variable]) == named]
    return [server for server in alike if server.pid] or _at(named, found, profile) or found


def _at(typed: str, found: list[OwnServer], profile: "Profile") -> list[OwnServer]:
    try:
        url = url_of(typed, profile.usual_port)
    except ValueError:
        raise InputError(f"{typed} is no address.", "Write it like http://host:11434.") from None
    if alike := [server for server in found if _is_one_place(server.url, url)]:
        return [replace(alike[0], url=url) if urlsplit(url).path else alike[0]]
    named = OwnServer(url)
    return [named] if not profile.running.about or Api(named, profile).is_of_its_kind() else []


def _is_one_place(known: str | None, named: str) -> bool:
    return urlsplit(known or "").netloc.replace("[::1]", "127.0.0.1") == urlsplit(named).netloc
