"""What the sources of ready-made releases have in common."""

import json
import math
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
from regbisect.domain.messages import Code, Message
from regbisect.domain.target import Revision
from regbisect.domain.text import count, file_size, listing
from regbisect.errors import InputError, MachineError
from regbisect.files import write_atomically

Offers = dict[str, Any]  # version → what the source needs to fetch it
_UNPACKED = 2.3  # An archive's contents are about this many times its size.
_BESIDE_THE_SEARCH = 6  # The ends, the newest release and some probes are downloaded too.
_AT_ONCE = 5  # A search needs its ends, a suspect, the one before it, and one more to try.


def on_disk(downloads: int, size: float) -> float:
    """An archive of `size` bytes stays beside its contents until it is unpacked."""
    return (downloads * _UNPACKED + 1) * size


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
    drops_passed = False  # The cache can free the space of a release during a job.
    _ends: Sequence[str] = ()  # The job's ends decide which kind of build all versions take.
    _failure: MachineError | None = None  # A listing that failed is not tried again.

    def __init__(self, context: Context, *identity: object) -> None:
        super().__init__(context)
        self._memo = context.cache.memo(self.name, context.gpu, *identity)
        self._offers: Offers = {}
        with suppress(OSError, ValueError, TypeError):
            self._offers = dict(json.loads(self._memo.read_bytes()))

    @abstractmethod
    def _list(self, ends: Sequence[str]) -> Offers:
        """Lists at least the ends and the versions between them, where they exist."""

    @abstractmethod
    def uses_gpu(self, version: str) -> bool: ...

    def download_size(self, missing: Sequence[str]) -> int:
        """Returns bytes, or 0 if the source does not say."""
        return 0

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
        free = self._require_room(len(missing), size / len(missing))
        terms = count(len(missing), "download"), file_size(size), file_size(free)
        self._context.progress.tell(Message("downloads", terms=terms))

    def check_search(self, names: Sequence[str]) -> None:
        missing = [name for name in names if name in self._offers and not self.has(name)]
        if not missing or not (size := self.download_size(missing[-1:])):
            return
        downloads = min(len(missing), math.ceil(math.log2(len(names))) + _BESIDE_THE_SEARCH)
        free = self._require_room(min(downloads, _AT_ONCE), size)
        disk = on_disk(downloads, size)
        terms = count(downloads, "download"), file_size(downloads * size), file_size(disk)
        self._context.progress.tell(Message("search_downloads", terms=terms))
        if disk > free:
            code: Code = "drops_releases" if self.drops_passed else "short_of_disk"
            self._context.progress.tell(Message(code, terms=(file_size(free),)))

    def _require_room(self, downloads: int, size: float) -> int:
        """Returns the bytes that are free. `size` is that of one download."""
        free, disk = shutil.disk_usage(self._storage()).free, on_disk(downloads, size)
        if disk > free:
            raise MachineError(
                f"{count(downloads, 'download')}, about {file_size(disk)} on disk, will not fit in"
                f" the {file_size(free)} that is free.",
                "Free some space (`regbisect cache prune`), or name fewer versions.",
            )
        return free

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
        is_first_try = not self._failure
        if is_first_try:
            self._failure = self._try_listing(ends, whole=whole)
        if not self._failure:
            listed[self._memo] = whole
            return
        can_go_on = has_ends if ends else bool(versions.stable(self._offers))
        if not can_go_on:
            raise self._failure
        if is_first_try:
            self._context.progress.tell(Message("stale_listing", terms=(self._failure.cause,)))

    def _try_listing(self, ends: Sequence[str], *, whole: bool) -> MachineError | None:
        self._context.progress.tell(Activity("list", self.title))
        try:
            self._offers |= self._list(["0"] if whole else ends)  # No release is older than that.
        except MachineError as error:
            return error
        self._remember()
        return None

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
