"""One project on GitHub, through the API."""

import json
import math
import os
from collections.abc import Iterator
from typing import Any

import httpx

from regbisect.artifacts.cache import Cache
from regbisect.artifacts.sources import versions, web
from regbisect.errors import MachineError
from regbisect.files import write_atomically

_TOKEN_ADVICE = "Set GITHUB_TOKEN, which raises the limit, or wait."
_MOST_PAGES = 30


def _api() -> str:
    return os.environ.get("REGBISECT_GITHUB_API", "https://api.github.com").rstrip("/")


def page_of(repo: str) -> str:
    """The project's address, which git can clone. Another API than GitHub's own shares its host."""
    site = _api().replace("//api.github.com", "//github.com").removesuffix("/api/v3")
    return f"{site}/{repo}"


class Project:
    def __init__(self, repo: str, cache: Cache) -> None:
        self.api = f"{_api()}/repos/{repo}"
        self.web = web.client()
        self.calls_left = math.inf  # Only an answer tells.
        self._cache = cache

    def ask(self, url: str) -> httpx.Response | None:
        """Returns None for what does not exist."""
        token = os.environ.get("GITHUB_TOKEN") or os.environ.get("GH_TOKEN")
        headers = {"Accept": "application/vnd.github+json"}
        if token and httpx.URL(url).netloc == httpx.URL(self.api).netloc:
            headers["Authorization"] = f"Bearer {token}"
        response = web.get(self.web, url, headers, _TOKEN_ADVICE)
        self.calls_left = float(response.headers.get("x-ratelimit-remaining", math.inf))
        if response.status_code == 404:
            return None
        if not response.is_success or "json" not in response.headers.get("content-type", ""):
            hint = "Check GITHUB_TOKEN, or unset it." if token else "Choose another --from."
            raise MachineError(f"GitHub answered HTTP {response.status_code} without a list.", hint)
        return response

    def release(self, tag: str) -> Any:
        response = self.ask(f"{self.api}/releases/tags/{tag}")
        return response.json() if response else None

    def asset(self, url: str) -> httpx.Response:
        """Fetches a small file of a release, without the token."""
        return web.get(self.web, url, {}, _TOKEN_ADVICE)

    def tags(self, prefix: str) -> dict[str, str]:
        """Maps each version to the object that its tag names."""
        response = self.ask(f"{self.api}/git/matching-refs/tags/{prefix}")
        return {
            versions.plain(tag["ref"].removeprefix("refs/tags/")): tag["object"]["sha"]
            for tag in (response.json() if response else [])
        }

    def remembers(self, route: str) -> bool:
        return self._cache.memo(self.api, route).exists()

    def lasting(self, route: str) -> list[Any]:
        """Returns the pages of an answer that never changes, so it is asked for only once."""
        memo = self._cache.memo(self.api, route)
        if known := self._cache.recall(memo, r"\[\{.*\}\]"):
            return list(json.loads(known))
        if pages := list(self._pages(f"{self.api}/{route}")):
            write_atomically(memo, json.dumps(pages))
        return pages

    def _pages(self, url: str | None) -> Iterator[Any]:
        for _ in range(_MOST_PAGES):
            if not (url and (response := self.ask(url))):
                return
            yield response.json()
            url = response.links.get("next", {}).get("url")
        if url:
            raise MachineError(f"GitHub's answer has over {_MOST_PAGES} pages.", "Install git.")
