"""What a server keeps between its launches: its home and its model store."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from regbisect.servers.profile import matches

_QUIET_SECONDS = 3


@dataclass
class Home:
    """No other version or set-up sees what it writes, but for `downloads`."""

    home: Path
    store: Path
    downloads: Path
    not_caches: Sequence[str]
    stocked: int = 0  # the store's size before the first launch

    def files(self) -> dict[Path, int]:
        """With their sizes, but for those that say nothing of a cache."""
        kept = {
            path: size for path, size in _sizes(self.home).items() if not self._is_trivial(path)
        }
        return kept | _sizes(self.store) | _sizes(self.downloads)

    def store_growth(self) -> float:
        """In megabytes."""
        return (self.store_size() - self.stocked) / 1e6

    def store_size(self) -> int:
        return sum(_sizes(self.store).values())

    def wait_for_store(self, limit: float) -> None:
        """A server may convert a model in the background, and would start again if cut short."""
        deadline, before = time.monotonic() + limit, self.stocked
        while before != (before := self.store_size()) and time.monotonic() < deadline:
            time.sleep(_QUIET_SECONDS)

    def _is_trivial(self, path: Path) -> bool:
        return matches(path.relative_to(self.home).as_posix(), self.not_caches)


def _sizes(folder: Path) -> dict[Path, int]:
    sizes = {}
    for parent, _, names in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            with suppress(OSError):
                sizes[path] = path.lstat().st_size
    return sizes
