"""Container images, from a registry or already on this machine."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from docker.errors import ImageNotFound, NotFound
from docker.models.images import Image as EngineImage

from regbisect.artifacts.sources import cuda, versions
from regbisect.artifacts.sources.catalogue import Catalogue, Offers
from regbisect.artifacts.sources.pypi import PyPI
from regbisect.artifacts.sources.registry import Registry, locate
from regbisect.artifacts.sources.source import Context
from regbisect.domain.events import Activity, in_parts
from regbisect.domain.target import Delivery, Gpu, Image, Revision
from regbisect.errors import InputError, MachineError, Untestable
from regbisect.execute.runtimes.engine import Engine, connect, engine_errors


def passable(gpu: Gpu | None, engine: Engine) -> Gpu | None:
    """The GPU, if a container can have it."""
    if gpu == "nvidia":
        return gpu if engine.has_nvidia else None
    return gpu if gpu in ("amd", "intel") and Path("/dev/dri").is_dir() else None


class Images(Catalogue):
    name = "docker"

    def __init__(self, context: Context) -> None:
        spec, image = context.profile.image, context.spec.image
        if not (image or spec):
            raise InputError(f"The profile {context.profile.name} names no image.", "Give --image.")
        self._engine = connect()
        self._gpu = passable(context.gpu, self._engine)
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
        digests = [
            digest
            for digest in image.attrs.get("RepoDigests") or []
            if self._is_ours(digest.partition("@")[0])
        ]
        return Delivery(Image(str(image.id), self._gpu), pinned or next(iter(digests), image.id))

    def _reference(self, version: str) -> str:
        older = None if self._any_tag else cuda.for_older_driver(self._context, version)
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
        return locate(self._image) in (
            locate(repository),
            locate(repository.removeprefix("localhost/")),
        )

    def _local_tags(self) -> list[str]:
        with engine_errors("list its images"):
            listed = self._engine.client.api.images()
        names = (name.rpartition(":") for image in listed for name in image.get("RepoTags") or [])
        return [tag for repository, _, tag in names if self._is_ours(repository)]

    def _find(self, reference: str) -> EngineImage | None:
        with engine_errors(f"look for {reference}"):
            try:
                return self._engine.client.images.get(reference)
            except (ImageNotFound, NotFound):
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
