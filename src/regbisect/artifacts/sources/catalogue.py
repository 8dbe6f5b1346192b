"""What the sources of ready-made releases have in common."""

import json
import shutil
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from regbisect.artifacts.sources import versions
from regbisect.artifacts.sources.source import Context, Source
from regbisect.artifacts.sources.versions import Wanted
from regbisect.domain.events import Activity
from regbisect.domain.messages import Message
from regbisect.domain.target import Revision
from regbisect.domain.text import count, file_size, listing
from regbisect.errors import InputError, MachineError
from regbisect.files import write_atomically

Offers = dict[str, Any]  # version → what the source needs to fetch it
_UNPACKED = 3  # times the download, for the archive and its contents


class NotOffered(InputError):
    def __init__(self, where: str, version: str, offered: Offers) -> None:
        near = versions.nearest(version, offered)
        hint = f" The nearest: {listing(near)}." if near else ""
        super().__init__(
            f"{version} is not among {where}.{hint}",
            "Choose from those, or build any tag from source with --repo PATH.",
        )


class Catalogue(Source):
    title: str  # completes "… is not among"
    _ends: Sequence[str] = ()  # The job's ends decide which kind of build all versions take.

    def __init__(self, context: Context, *identity: object) -> None:
        super().__init__(context)
        self._memo = context.cache.memo(self.name, context.gpu, *identity)
        self._offers: Offers = {}
        with suppress(OSError, ValueError, TypeError):
            self._offers = dict(json.loads(self._memo.read_bytes()))

    @abstractmethod
    def _list(self, ends: Sequence[str]) -> Offers:
        """At least these versions and those between, if they exist."""

    @abstractmethod
    def uses_gpu(self, version: str) -> bool: ...

    def dates(self) -> dict[str, str | None]:
        self._refresh([], whole=True)
        released = filter(self._is_out, self._offers)
        return {version: self._details(version).get("date") for version in released}

    def spelt_out(self, wanted: Wanted) -> Wanted:
        ends = versions.ends_of(wanted)
        is_exact = versions.LATEST not in ends and all(end in self._offers for end in ends)
        return wanted if is_exact else super().spelt_out(wanted)

    def holds(self, wanted: Wanted) -> bool:
        """Whether all that the last listing had for these is on this machine."""
        if not all(end in self._offers for end in versions.ends_of(wanted)):
            return False
        names = [name for span in wanted for name in versions.expand(span, self._offers)]
        return all(name in self._offers and self.has(name) for name in names)

    def resolve(self, wanted: Wanted) -> list[Revision]:
        ends = versions.ends_of(wanted)
        if any(span.first != span.last for span in wanted) or not self.holds(wanted):
            self._refresh(ends)
        for end in ends:
            if end not in self._offers:
                raise NotOffered(self.title, end, self._offers)
        names = [name for span in wanted for name in versions.expand(span, self._offers)]
        self._ends = self._ends or ends
        return [self._revision(name) for name in names]

    def check(self, revisions: Sequence[Revision]) -> None:
        missing = sorted({revision.name for revision in revisions if not self.has(revision.name)})
        if not missing or not (size := self.download_size(missing)):
            return
        free = shutil.disk_usage(self._storage()).free
        terms = count(len(missing), "download"), file_size(size), file_size(free)
        if size + size / len(missing) * (_UNPACKED - 1) > free:
            raise MachineError(
                "{}, about {}, will not fit in the {} that is free.".format(*terms),
                "Free some space (`regbisect cache prune`), name fewer versions, or use `bisect`.",
            )
        self._context.progress.tell(Message("downloads", terms=terms))

    def _offer(self, version: str) -> Any:
        if version not in self._offers:
            self._refresh([version])
        if version not in self._offers:
            raise NotOffered(self.title, version, self._offers)
        return self._offers[version]

    def _refresh(self, ends: Sequence[str], *, whole: bool = False) -> None:
        """A job lists once, since GitHub allows only 60 calls an hour without a token."""
        listed = self._context.listed
        has_ends = not whole and all(end in self._offers for end in ends)
        if listed.get(self._memo) or (self._memo in listed and has_ends):
            return
        self._context.progress.tell(Activity("list", self.title))
        try:
            self._offers |= self._list(["0"] if whole else ends)  # no release is older than that
        except MachineError as error:
            if not (self._offers and all(end in self._offers for end in ends)):
                raise
            self._context.progress.tell(Message("stale_listing", terms=(error.cause,)))
        else:
            self._remember()
        listed[self._memo] = whole

    def _remember(self) -> None:
        write_atomically(self._memo, json.dumps(self._offers))

    def _is_out(self, version: str) -> bool:
        """Whether users get it by now."""
        return True

    def _revision(self, name: str) -> Revision:
        offer = self._details(name)
        return Revision(self.name, name, name, date=offer.get("date"), url=offer.get("url"))

    def _details(self, version: str) -> dict[str, Any]:
        offer = self._offers[version]
        return offer if isinstance(offer, dict) else {}

    def _storage(self) -> Path:
        return self._context.cache.root
