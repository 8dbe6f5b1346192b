"""Releases from conda-forge, with no conda needed."""

import asyncio
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import rattler
from rattler.exceptions import SolverError
from rattler.install import InstallerReporter

from regbisect.artifacts.cache import key_of
from regbisect.artifacts.sources.catalogue import Catalogue, Offers
from regbisect.artifacts.sources.source import Context
from regbisect.domain.events import Activity, Advance, in_parts
from regbisect.domain.target import Delivery, Gpu, Program, Revision
from regbisect.errors import InputError, MachineError, Untestable

_GPU_BUILDS: dict[Gpu | None, tuple[str, ...]] = {
    "nvidia": ("cuda", "vulkan"),
    "amd": ("rocm", "vulkan"),
    "intel": ("vulkan",),
    "apple": ("mps", "metal"),
    None: (),
}


class Conda(Catalogue):
    name = "conda"

    def __init__(self, context: Context) -> None:
        if not (package := context.profile.conda):
            raise InputError(
                f"The profile {context.profile.name} names no conda-forge package.",
                "Add `conda: NAME` to it, or use --repo.",
            )
        self._package = package
        self._channel = os.environ.get("REGBISECT_CONDA_CHANNEL", "conda-forge")
        self.title = f"conda-forge's {package} packages"
        super().__init__(context, package, self._channel)

    def has(self, version: str) -> bool:
        return version in self._offers and self._context.cache.has("conda", self._key(version))

    def uses_gpu(self, version: str) -> bool:
        gpu = self._context.gpu
        return gpu == "apple" or self._offer(version)["flavour"] in _GPU_BUILDS[gpu]

    def obtain(self, revision: Revision, pinned: str | None, log: Path) -> Delivery:
        label = f"{self._package} {revision.name}"
        flavour = self._offer(revision.name)["flavour"]

        def install(prefix: Path) -> None:
            with self._context.progress.transfer(Activity("install", label)) as advance:
                spec = f"{self._package} =={revision.name} {flavour}*"
                asyncio.run(self._install(spec, prefix, advance))

        prefix = self._context.cache.entry("conda", self._key(revision.name), label, install)
        binary = self._context.binary_in(prefix, self._package)
        paths = (prefix / "bin", prefix, prefix / "Library/bin")
        package = next(prefix.glob(f"conda-meta/{self._package}-{revision.name}-*.json"))
        installed = (file.stem.rsplit("-", 2) for file in prefix.glob("conda-meta/*.json"))
        packages = {name: version for name, version, _ in installed}
        return Delivery(Program(prefix, binary, {"PATH": paths}), package.stem, packages=packages)

    def _key(self, version: str) -> str:
        return key_of(self._channel, self._package, version, self._offers[version]["flavour"])

    def download_size(self, missing: Sequence[str]) -> int:
        return sum(self._offer(version)["size"] for version in missing)

    def _list(self, ends: Sequence[str]) -> Offers:
        query = self._gateway().query(
            [self._channel], _platforms(), [self._package], recursive=False
        )
        try:
            records = [record for part in asyncio.run(query) for record in part]
        except Exception as error:  # rattler's errors share no base class
            raise _unreachable(error) from None
        preferred = [*_GPU_BUILDS[self._context.gpu], "cpu"]

        def flavour(record: Any) -> str:
            return next(
                (prefix for prefix in preferred if str(record.build).startswith(prefix)), ""
            )

        records.sort(key=lambda record: -[*preferred, ""].index(flavour(record)))
        dated = sorted(
            (str(one.timestamp)[:10], str(one.version)) for one in records if one.timestamp
        )
        first_built = {version: day for day, version in reversed(dated)}
        return {
            version: {
                "flavour": flavour(record),
                "size": record.size or 0,
                "date": first_built.get(version),
            }
            for record in records
            for version in [str(record.version)]
        }

    async def _install(self, spec: str, prefix: Path, advance: Advance) -> None:
        try:
            records = await rattler.solve(
                [self._channel],
                [spec],
                gateway=self._gateway(),
                platforms=_platforms(),
                virtual_packages=rattler.VirtualPackage.detect(
                    rattler.VirtualPackageOverrides.from_env()
                ),
            )
            await rattler.install(
                records,
                target_prefix=prefix,
                cache_dir=self._context.cache.workspace("downloads", "conda-packages"),
                show_progress=False,
                reporter=_Reporter(advance),  # type: ignore[abstract]
            )
        except SolverError as error:
            raise Untestable(f"conda-forge cannot install it on this machine\n{error}") from None
        except Exception as error:
            raise _unreachable(error) from None

    def _gateway(self) -> rattler.Gateway:
        return rattler.Gateway(cache_dir=self._context.cache.workspace("downloads", "conda-index"))


class _Reporter(InstallerReporter):
    def __init__(self, advance: Advance) -> None:
        self._advance = in_parts(advance)

    def on_download_start(self, cache_entry: int) -> int:
        return cache_entry

    def on_download_progress(self, download_idx: int, progress: int, total: int | None) -> None:
        self._advance(download_idx, progress, total or progress)


def _platforms() -> list[Any]:
    return [rattler.Subdir.current(), "noarch"]


def _unreachable(error: Exception) -> MachineError:
    cause = re.sub(r"\s+", " ", re.sub(r"//[^/@\s]+@", "//", str(error)))[:300]
    return MachineError(
        f"Cannot fetch from conda-forge: {cause.rstrip('.')}.",
        "Check the network and the free disk, then try again.",
    )
