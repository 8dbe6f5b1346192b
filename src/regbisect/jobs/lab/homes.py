"""What a server keeps between its launches: its home and its model store."""

import os
import shutil
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from regbisect.artifacts.cache import Cache
from regbisect.domain.events import Progress
from regbisect.domain.target import Artifact, Program
from regbisect.domain.text import file_size
from regbisect.domain.workload import ModelFiles
from regbisect.errors import MachineError
from regbisect.execute.runtimes import Runtime
from regbisect.execute.runtimes.ownership import scratch_folder
from regbisect.execute.runtimes.process import ProcessRuntime
from regbisect.jobs.lab import stores
from regbisect.servers.profile import Profile, matches

_QUIET_SECONDS = 3


@dataclass
class Home:
    """No other version or set-up sees what a server writes here, except in `downloads`."""

    home: Path
    store: Path
    downloads: Path
    not_caches: Sequence[str]
    stocked: int  # The store had this size before the first launch.

    def files(self) -> dict[Path, int]:
        """Returns the size of each file that may be a cache."""
        kept = {
            path: size for path, size in _sizes(self.home).items() if not self._is_trivial(path)
        }
        return kept | _sizes(self.store) | _sizes(self.downloads)

    def store_growth(self) -> float:
        """Returns the growth in megabytes."""
        return (self.store_size() - self.stocked) / 1e6

    def store_size(self) -> int:
        return sum(_sizes(self.store).values())

    def wait_for_store(self, limit: float) -> None:
        """A server may convert a model in the background, and would start again if cut short."""
        deadline, before = time.monotonic() + limit, self.stocked
        while (size := self.store_size()) != before and time.monotonic() < deadline:
            before = size
            time.sleep(_QUIET_SECONDS)

    def _is_trivial(self, path: Path) -> bool:
        return matches(path.relative_to(self.home).as_posix(), self.not_caches)


class Homes:
    """Makes homes, stores and runtimes, which all last until `stack` closes."""

    def __init__(self, stack: ExitStack, cache: Cache, progress: Progress) -> None:
        self.port = 0  # By default, each launch takes any free port.
        self._stack, self._cache, self._progress = stack, cache, progress
        self._stocks: dict[tuple[Path, ...], Path] = {}
        self._made: dict[str, tuple[Home, Runtime]] = {}

    def get(
        self, key: str, artifact: Artifact, profile: Profile, model: ModelFiles
    ) -> tuple[Home, Runtime]:
        if key not in self._made:
            store = self._store(model.files if isinstance(artifact, Program) else {})
            home = self._home(store, artifact, profile)
            self._require_room_to_convert(store)
            self._made[key] = home, self._runtime(artifact, home)
        return self._made[key]

    def for_fetching(self, store: Path, artifact: Artifact, profile: Profile) -> Runtime:
        """Returns a runtime whose server may write a model into the store."""
        return self._runtime(artifact, self._home(store, artifact, profile), writable=True)

    def copied(self, model: ModelFiles, folder: Path) -> ModelFiles:
        stores.announce_copy(model.files.values(), folder, self._progress)
        copy = self._scratch(folder)
        files = {name: copy / str(number) for number, name in enumerate(model.files)}
        for name, source in model.files.items():
            (shutil.copytree if source.is_dir() else shutil.copyfile)(source, files[name])
        return replace(model, files=files)

    def _store(self, files: Mapping[str, Path]) -> Path:
        """Where links cannot be made, the model is copied once, and linked from there."""
        key = tuple(files.values())
        if key not in self._stocks:
            self._stocks[key] = self._scratch(stores.place_for(key, self._cache.root))
            stores.fill(self._stocks[key], files, self._progress)
        stock = self._stocks[key]
        store = self._scratch(stock.parent)
        stores.fill(store, {name: stock / name for name in files}, self._progress)
        return store

    def _home(self, store: Path, artifact: Artifact, profile: Profile) -> Home:
        """A container writes its downloads as root, which would lock a process out of them."""
        writer = "by-servers" if isinstance(artifact, Program) else "by-containers"
        downloads = self._cache.workspace("downloads", writer)
        stocked = sum(_sizes(store).values())
        return Home(self._scratch(), store, downloads, profile.not_caches, stocked)

    def _runtime(self, artifact: Artifact, home: Home, *, writable: bool = False) -> Runtime:
        if isinstance(artifact, Program):
            return ProcessRuntime(artifact, home.store, home.downloads, home.home, self.port)
        from regbisect.execute.runtimes.container import ContainerRuntime

        store = home.store if writable else None
        runtime = ContainerRuntime(artifact, home.downloads, store, self.port)
        return self._stack.enter_context(runtime)

    def _require_room_to_convert(self, store: Path) -> None:
        """A server that has converted the model in one store will do so in the next one too."""
        size = 1e6 * max((home.store_growth() for home, _ in self._made.values()), default=0)
        if size > (free := shutil.disk_usage(store).free):
            raise MachineError(
                f"Each version converts the model, which takes {file_size(size)}, and only"
                f" {file_size(free)} are free.",
                "Free some space, or load the model once in your own Ollama, which keeps it"
                " converted.",
            )

    def _scratch(self, within: Path | None = None) -> Path:
        return self._stack.enter_context(scratch_folder(within))


def _sizes(folder: Path) -> dict[Path, int]:
    sizes = {}
    for parent, _, names in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            with suppress(OSError):
                sizes[path] = path.lstat().st_size
    return sizes
