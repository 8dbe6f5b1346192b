"""Reads tags and sizes from a container registry, anonymously."""

import re
from contextlib import suppress

import httpx

from regbisect.artifacts.sources import web
from regbisect.errors import MachineError

_MOST_PAGES = 200
_MANIFESTS = ", ".join(
    f"application/vnd.{kind}+json"
    for kind in (
        *("oci.image.index.v1", "oci.image.manifest.v1"),
        *("docker.distribution.manifest.list.v2", "docker.distribution.manifest.v2"),
    )
)


def locate(image: str) -> tuple[str, str]:
    """The registry's host and the repository within it, by Docker's rules."""
    host, _, rest = image.partition("/")
    if not rest or not (host == "localhost" or re.search("[.:]", host)):
        host, rest = "docker.io", image
    return host, f"library/{rest}" if host == "docker.io" and "/" not in rest else rest


class Registry:
    def __init__(self, image: str) -> None:
        host, repository = locate(image)
        scheme = "http" if re.match(r"(localhost|127\.[\d.]+)(:|$)", host) else "https"
        host = "registry-1.docker.io" if host == "docker.io" else host
        self._image = image
        self._base = f"{scheme}://{host}/v2/{repository}"
        self._web = web.client()
        self._headers = {"Accept": _MANIFESTS}

    def tags(self) -> list[str]:
        tags: list[str] = []
        url = f"{self._base}/tags/list?n=1000"
        for _ in range(_MOST_PAGES):
            response = self._ask(url)
            tags += response.json().get("tags") or []
            if "next" not in response.links:
                break
            url = str(response.url.join(response.links["next"]["url"]))
        return tags

    def size(self, tag: str) -> int:
        """Of the compressed layers, or 0 if the registry does not say."""
        with suppress(MachineError, ValueError, LookupError):
            manifest = self._ask(f"{self._base}/manifests/{tag}").json()
            if "manifests" in manifest:
                digest = manifest["manifests"][0]["digest"]
                manifest = self._ask(f"{self._base}/manifests/{digest}").json()
            return sum(layer["size"] for layer in manifest["layers"])
        return 0

    def _ask(self, url: str) -> httpx.Response:
        response = self._get(url)
        challenge = dict(
            re.findall(r'(\w+)="([^"]*)"', response.headers.get("www-authenticate", ""))
        )
        if response.status_code == 401 and (realm := challenge.pop("realm", "")).startswith("http"):
            self._headers.pop("Authorization", None)
            with suppress(ValueError):
                grant = self._get(str(httpx.URL(realm, params=challenge))).json()
                self._headers["Authorization"] = (
                    f"Bearer {grant.get('token') or grant.get('access_token')}"
                )
                response = self._get(url)
        if not response.is_success:
            raise MachineError(
                f"The registry does not list {self._image} (HTTP {response.status_code}).",
                "Check --image. For a private one, `docker pull` its tags first.",
            )
        return response

    def _get(self, url: str) -> httpx.Response:
        return web.get(self._web, url, self._headers, "Wait, or use --from release.")
