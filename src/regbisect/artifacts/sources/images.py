"""Container images, from a registry or already on this machine."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import httpx
from docker.errors import NotFound
from docker.models.images import Image as EngineImage

from regbisect.artifacts.sources import versions, web
from regbisect.artifacts.sources.catalogue import Catalogue, Offers
from regbisect.artifacts.sources.pypi import PyPI
from regbisect.artifacts.sources.source import Context
from regbisect.domain.events import Activity, in_parts
from regbisect.domain.target import Delivery, Image, Revision
from regbisect.errors import InputError, MachineError, Untestable
from regbisect.servers.engine import connect, engine_errors

_MOST_PAGES = 200
_MANIFESTS = ", ".join(
    f"application/vnd.{kind}+json"
    for kind in (
        *("oci.image.index.v1", "oci.image.manifest.v1"),
        *("docker.distribution.manifest.list.v2", "docker.distribution.manifest.v2"),
    )
)


class Images(Catalogue):
    name = "docker"

    def __init__(self, context: Context) -> None:
        spec, image = context.profile.image, context.spec.image
        if not (image or spec):
            raise InputError(f"The profile {context.profile.name} names no image.", "Give --image.")
        self._engine = connect()
        self._gpu = self._engine.passable(context.gpu)
        name = image or (spec.names.get(self._gpu or "cpu", spec.name) if spec else "")
        if not re.fullmatch(r"([\w.-]+(:\d+)?/)?[a-z0-9][a-z0-9._/-]*", name):
            raise InputError(f"{name} is not an image repository.", "Leave the tag to --versions.")
        self._image = name
        tags = spec.tags if spec else {}
        self._tag = tags.get(self._gpu or "default") or tags.get("default", "{version}")
        self._any_tag = image is not None
        self._registry = Registry(name)
        self.title = f"the tags of {name}"
        super().__init__(context, name, self._tag)
        self._offers |= self._by_version(self._local_tags())

    def dates(self) -> dict[str, str | None]:
        """Tags have none, but the same releases on PyPI do."""
        undated = super().dates()
        if self._any_tag or not self._context.profile.pypi:
            return undated
        with suppress(MachineError):
            days = PyPI(self._context).dates()
            return {version: days.get(version) for version in undated}
        return undated

    def has(self, version: str) -> bool:
        return version in self._offers and self._find(self._reference(version)) is not None

    def uses_gpu(self, version: str) -> bool:
        return self._gpu is not None

    def obtain(self, revision: Revision, pinned: str | None, log: Path) -> Delivery:
        reference = pinned or self._reference(revision.name)
        image = self._find(reference) or self._pull(reference)
        listed = image.attrs.get("RepoDigests") or []
        digests = [digest for digest in listed if self._is_ours(digest.partition("@")[0])]
        return Delivery(Image(str(image.id), self._gpu), pinned or next(iter(digests), image.id))

    def _reference(self, version: str) -> str:
        older = None if self._any_tag else self._context.for_older_driver(version)
        tag = older.tag.format(version=version) if older and self._gpu else self._offer(version)
        return f"{self._image}:{tag}"

    def _list(self, ends: Sequence[str]) -> Offers:
        return self._by_version(self._registry.tags())

    def _by_version(self, tags: Sequence[str]) -> Offers:
        pattern = re.escape(self._tag).replace(r"b\{version\}", r"[bv]\{version\}")
        pattern = pattern.replace(r"\{version\}", r"(\d[\d.]*(?:(?:-?rc|post)\d+)?)")
        matches = (re.fullmatch(pattern, tag) for tag in tags)
        others = {versions.plain(tag): tag for tag in tags if self._any_tag or not tag[0].isdigit()}
        return others | {match[1]: match[0] for match in matches if match}

    def download_size(self, missing: Sequence[str]) -> int:
        # Docker Hub counts each manifest as a pull, so one stands for all.
        return self._registry.size(self._offer(missing[-1])) * len(missing)

    def _storage(self) -> Path:
        return self._engine.storage if self._engine.storage.exists() else super()._storage()

    def _is_ours(self, repository: str) -> bool:
        spellings = (repository, repository.removeprefix("localhost/"))
        return locate(self._image) in map(locate, spellings)

    def _local_tags(self) -> list[str]:
        with engine_errors("list its images"):
            listed = self._engine.client.api.images()
        names = (name.rpartition(":") for image in listed for name in image.get("RepoTags") or [])
        return [tag for repository, _, tag in names if self._is_ours(repository)]

    def _find(self, reference: str) -> EngineImage | None:
        with engine_errors(f"look for {reference}"), suppress(NotFound):
            return self._engine.client.images.get(reference)
        return None

    def _pull(self, reference: str) -> EngineImage:
        # Podman would ask which registry a short name means.
        qualified = "/".join(locate(self._image)) + reference.removeprefix(self._image)
        qualified = reference if "@" in reference else qualified
        with (
            engine_errors(f"pull {reference}"),
            self._context.progress.transfer(Activity("pull", reference)) as advance,
        ):
            advance_layer = in_parts(advance)
            for event in self._engine.client.api.pull(qualified, stream=True, decode=True):
                if "no matching manifest" in (error := event.get("error", "")):
                    raise Untestable(f"its image is not built for this machine\n{error}")
                if error:
                    raise MachineError(f"Cannot pull {reference}: {error}", "Try again later.")
                detail = event.get("progressDetail") or {}
                if event.get("status") == "Downloading" and detail.get("total", 0) > 0:
                    advance_layer(event["id"], detail.get("current", 0), detail["total"])
            return self._engine.client.images.get(qualified)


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
        """Returns the bytes of the compressed layers, or 0 if the registry does not say."""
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
                token = grant.get("token") or grant.get("access_token")
                self._headers["Authorization"] = f"Bearer {token}"
                response = self._get(url)
        if not response.is_success:
            raise MachineError(
                f"The registry does not list {self._image} (HTTP {response.status_code}).",
                "Check --image. For a private one, `docker pull` its tags first.",
            )
        return response

    def _get(self, url: str) -> httpx.Response:
        return web.get(self._web, url, self._headers, "Wait, or use --from release.")
