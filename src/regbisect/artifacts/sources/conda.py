"""Releases from conda-forge, with no conda needed."""

import asyncio
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import rattler
from rattler.exceptions import SolverError
from rattler.install import InstallerReporter

from regbisect.artifacts.cache import key_of
from regbisect.artifacts.sources import aliases
from regbisect.artifacts.sources.catalogue import Catalogue, Offers
from regbisect.artifacts.sources.source import Context
from regbisect.domain.events import Activity, Advance, in_parts
from regbisect.domain.messages import Message
from regbisect.domain.target import Delivery, Gpu, Program, Revision
from regbisect.errors import InputError, MachineError, Untestable
from regbisect.execute.probes import nvml

_PACKAGES = "conda-packages"
# From 8224, llama.cpp's `cpu` builds hold Vulkan too, and would leave the older ones on the CPU.
_NO_VULKAN = {"GGML_VK_VISIBLE_DEVICES": " "}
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
        self._channel = channel()
        self.title = f"conda-forge's {package} packages"
        self._ends = aliases.named_ends(context.spec)
        super().__init__(context, package, self._channel)

    def has(self, version: str) -> bool:
        return version in self._offers and self._context.cache.has(
            "conda", self._key(version, self._flavour(version))
        )

    def uses_gpu(self, version: str) -> bool:
        gpu = self._context.gpu
        return gpu == "apple" or self._offer(version)["flavour"] in _GPU_BUILDS[gpu]

    def obtain(self, revision: Revision, pinned: str | None, log: Path) -> Delivery:
        label = f"{self._package} {revision.name}"
        flavour = _cuda_build((pinned or "").rpartition("-")[2]) or self._flavour(revision.name)
        spec = f"{self._package} =={revision.name} {flavour}*"
        prefix = install(self._context, self._key(revision.name, flavour), label, [spec])
        binary = self._context.binary_in(prefix, self._package)
        paths = (prefix / "bin", prefix, prefix / "Library/bin")
        package = next(prefix.glob(f"conda-meta/{self._package}-{revision.name}-*.json"))
        env = _NO_VULKAN if flavour == "cpu" else {}
        program = Program(prefix, binary, {"PATH": paths}, env=env)
        return Delivery(program, package.stem, packages=packages_in(prefix))

    def check(self, revisions: Sequence[Revision]) -> None:
        super().check(revisions)
        ends = self._ends
        if all(self._offers.get(end, {}).get("cuda") for end in ends) and not self._shared_cuda():
            self._context.progress.tell(Message("mixed_cuda", tuple(ends)))

    def _flavour(self, version: str) -> str:
        """The start of its build's name. A job takes one CUDA wherever a version has it."""
        offer, shared = self._offer(version), self._shared_cuda()
        builds = [build for build in offer.get("cuda", ()) if _cuda_release(build) == shared]
        return str(builds[0] if builds else offer["flavour"])

    def _shared_cuda(self) -> tuple[int, int] | None:
        """The newest that both ends were built for. A driver runs all of its major release."""
        offered = [self._offers.get(end, {}).get("cuda", ()) for end in self._ends]
        releases = [set(map(_cuda_release, builds)) for builds in offered]
        shared = set.intersection(*releases) if releases else set()
        driver = nvml.cuda_version() if shared else None
        runnable = [release for release in shared if not driver or release[0] <= driver[0]]
        return max(runnable, default=None)

    def _key(self, version: str, flavour: str) -> str:
        return key_of(self._channel, self._package, version, flavour)

    def download_size(self, missing: Sequence[str]) -> int:
        return sum(self._offer(version)["size"] for version in missing)

    def _list(self, ends: Sequence[str]) -> Offers:
        query = _gateway(self._context).query(
            [self._channel], _platforms(), [self._package], recursive=False
        )
        try:
            records = [record for part in asyncio.run(query) for record in part]
        except Exception as error:  # rattler's errors share no base class
            raise _unreachable(error) from None
        by_version = defaultdict(list)
        for record in records:
            by_version[str(record.version)].append(record)
        return {version: self._offer_of(builds) for version, builds in by_version.items()}

    def _offer_of(self, builds: Sequence[rattler.RepoDataRecord]) -> dict[str, Any]:
        """Describes one version, by the build that suits this machine best."""
        gpu = self._context.gpu
        flavour, best = next(
            (prefix, record)
            for prefix in (*_GPU_BUILDS[gpu], "cpu", "")
            for record in reversed(builds)
            if str(record.build).startswith(prefix)
        )
        cuda = {_cuda_build(str(record.build)) for record in builds}
        days = [str(record.timestamp)[:10] for record in builds if record.timestamp]
        return {
            "cuda": sorted(filter(None, cuda)) if gpu == "nvidia" else [],
            "flavour": flavour,
            "size": best.size or 0,
            "date": min(days, default=None),
        }


def channel() -> str:
    return os.environ.get("REGBISECT_CONDA_CHANNEL", "conda-forge")


def install(context: Context, key: str, label: str, specs: Sequence[str]) -> Path:
    """Returns a prefix in the cache, with the first of the specs that this machine can meet."""

    def fill(prefix: Path) -> None:
        with context.progress.transfer(Activity("install", label)) as advance:
            try:
                asyncio.run(_install(context, specs, prefix, advance))
            except SolverError as error:
                cause = f"conda-forge cannot install it on this machine\n{error}"
                raise Untestable(cause) from None
            except Exception as error:
                raise _unreachable(error) from None

    return context.cache.entry("conda", key, label, fill, _PACKAGES)


def packages_in(prefix: Path) -> dict[str, str]:
    installed = (file.stem.rsplit("-", 2) for file in prefix.glob("conda-meta/*.json"))
    return {name: version for name, version, _ in installed}


async def _install(context: Context, specs: Sequence[str], prefix: Path, advance: Advance) -> None:
    await rattler.install(
        await _solve(context, *specs),
        target_prefix=prefix,
        cache_dir=context.cache.workspace("downloads", _PACKAGES),
        show_progress=False,
        reporter=_Reporter(advance),  # type: ignore[abstract]
    )


async def _solve(context: Context, spec: str, *others: str) -> list[rattler.RepoDataRecord]:
    overrides = rattler.VirtualPackageOverrides.from_env()
    try:
        return await rattler.solve(
            [channel()],
            [spec],
            gateway=_gateway(context),
            platforms=_platforms(),
            virtual_packages=rattler.VirtualPackage.detect(overrides),
        )
    except SolverError:
        if not others:
            raise
    return await _solve(context, *others)


def _gateway(context: Context) -> rattler.Gateway:
    return rattler.Gateway(cache_dir=context.cache.workspace("downloads", "conda-index"))


class _Reporter(InstallerReporter):
    def __init__(self, advance: Advance) -> None:
        self._advance = in_parts(advance)

    def on_download_start(self, cache_entry: int) -> int:
        return cache_entry

    def on_download_progress(self, download_idx: int, progress: int, total: int | None) -> None:
        self._advance(download_idx, progress, total or progress)


def _cuda_build(build: str) -> str | None:
    """Such as `cuda_126` or `cuda129`."""
    match = re.match(r"cuda_?\d{3}", build)
    return match[0] if match else None


def _cuda_release(build: str) -> tuple[int, int]:
    return divmod(int(build[-3:]), 10)


def _platforms() -> list[Any]:
    return [rattler.Subdir.current(), "noarch"]


def _unreachable(error: Exception) -> MachineError:
    cause = re.sub(r"\s+", " ", re.sub(r"//[^/@\s]+@", "//", str(error)))[:300]
    return MachineError(
        f"Cannot fetch from conda-forge: {cause.rstrip('.')}.",
        "Check the network and the free disk, then try again.",
    )
