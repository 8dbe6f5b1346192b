"""What the sources of ready-made releases have in common."""

import json
import shutil
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from regbisect.cache import Cache
from regbisect.domain.progress import Progress
from regbisect.domain.target import Delivery, Gpu, Target
from regbisect.domain.text import count, file_size, listing
from regbisect.errors import InputError, MachineError
from regbisect.files import write_atomically
from regbisect.servers.profile import Profile
from regbisect.sources import versions
from regbisect.sources.versions import Wanted

Offers = dict[str, Any]  # version → what the source needs to fetch it
_UNPACKED = 3  # times the download, for the archive and its contents


@dataclass(frozen=True)
class Context:
    profile: Profile
    cache: Cache
    progress: Progress
    gpu: Gpu | None


class NotOffered(InputError):
    def __init__(self, where: str, version: str, offered: Offers) -> None:
        near = versions.nearest(version, offered)
        hint = f" The nearest: {listing(near)}." if near else ""
        super().__init__(
            f"{version} is not among {where}.{hint}",
            "Choose from those, or build any tag from source with --repo PATH.",
        )


class Catalogue(ABC):
    name: str
    title: str  # completes "… is not among"

    def __init__(self, context: Context, *identity: object) -> None:
        self._context = context
        self._memo = context.cache.memo(self.name, context.gpu, *identity)
        self._offers: Offers = {}
        with suppress(OSError, ValueError, TypeError):
            self._offers = dict(json.loads(self._memo.read_bytes()))

    @abstractmethod
    def _list(self, ends: Sequence[str]) -> Offers:
        """At least these versions and those between, if they exist."""

    @abstractmethod
    def has(self, version: str) -> bool:
        """Whether it is on this machine already."""

    @abstractmethod
    def obtain(self, target: Target, pinned: str | None, log: Path) -> Delivery: ...

    @abstractmethod
    def _download_size(self, missing: Sequence[str]) -> int: ...

    @abstractmethod
    def uses_gpu(self, version: str) -> bool: ...

    def holds(self, wanted: Wanted) -> bool:
        """Whether all that the last listing had for these is on this machine."""
        names = [name for span in wanted for name in versions.expand(span, self._offers)]
        return all(name in self._offers and self.has(name) for name in names)

    def resolve(self, wanted: Wanted) -> list[Target]:
        ends = versions.ends_of(wanted)
        if any(span.first != span.last for span in wanted) or not self.holds(wanted):
            self._refresh(ends)
        for end in ends:
            if end not in self._offers:
                raise NotOffered(self.title, end, self._offers)
        names = [name for span in wanted for name in versions.expand(span, self._offers)]
        return [Target(name, name, url=self._url(name)) for name in names]

    def check(self, targets: Sequence[Target]) -> None:
        missing = sorted({each.name for each in targets if not self.has(each.name)})
        if not missing or not (size := self._download_size(missing)):
            return
        free = shutil.disk_usage(self._storage()).free
        summary = f"{count(len(missing), 'download')}, about {file_size(size)}"
        if size + size / len(missing) * (_UNPACKED - 1) > free:
            raise MachineError(
                f"{summary}, will not fit in the {file_size(free)} that is free.",
                "Free some space (`regbisect cache prune`), name fewer versions, or use `bisect`.",
            )
        self._context.progress.note(f"{summary}; {file_size(free)} of disk is free.")

    def _offer(self, version: str) -> Any:
        if version not in self._offers:
            self._refresh([version])
        if version not in self._offers:
            raise NotOffered(self.title, version, self._offers)
        return self._offers[version]

    def _refresh(self, ends: Sequence[str]) -> None:
        self._context.progress.activity(f"Listing {self.title}")
        try:
            self._offers |= self._list(ends)
        except MachineError as error:
            if not all(end in self._offers for end in ends):
                raise
            self._context.progress.note(f"{error.cause} Using the list from last time.")
        else:
            write_atomically(self._memo, json.dumps(self._offers))

    def _url(self, version: str) -> str | None:
        return None

    def _storage(self) -> Path:
        return self._context.cache.root
