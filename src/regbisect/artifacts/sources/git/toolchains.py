"""Takes the tools that a build lacks from conda-forge, in the versions that its files ask for."""

import os
import re
import shutil
import sys
from collections import ChainMap
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from regbisect.artifacts.cache import key_of
from regbisect.artifacts.sources import versions
from regbisect.artifacts.sources.git.recipes import Instructions, missing_tools
from regbisect.artifacts.sources.source import Context
from regbisect.errors import MachineError, Untestable

Read = Callable[[str], str]
_C_COMPILER = "cc|gcc|clang|cl"
_C_SOURCES = (".c", ".cc", ".cpp")
_SHAPING = ("go-nocgo", "rust", "cmake", "gcc")  # These packages' versions shape a build.
_OLDEST_GO = "1.18"  # Our recipes use its -buildvcs.
_VERSION = r"(\d+\.\d+(?:\.\d+)?)"


class Need(NamedTuple):
    """The first of the specs that conda-forge can meet is taken."""

    package: str
    specs: tuple[str, ...] = ("*",)


class Installed(NamedTuple):
    prefix: Path
    packages: dict[str, str]


@dataclass
class Toolchains:
    context: Context
    _installed: dict[Need, Installed] = field(default_factory=dict)

    def equip(self, instructions: Instructions, files: Collection[str], read: Read) -> Instructions:
        """The machine's own tools come first, and only those that it lacks are taken."""
        if not (missing := missing_tools(instructions.tools)):
            return instructions
        needs = list(dict.fromkeys(_needs(instructions, files, read)))
        cause = f"Building this repository ({instructions.name}) needs {' and '.join(missing)}."
        # Elsewhere, conda-forge's compilers need the system's own kit beside them.
        if Need("cxx-compiler") in needs and sys.platform != "linux":
            raise MachineError(cause, "Install that, or give your own command with --build.")
        self._ask(cause)
        tools = [self._install(need) for need in needs]
        folders = [str(tool.prefix / place) for tool in tools for place in ("bin", "Library/bin")]
        path = os.pathsep.join([os.environ.get("PATH", ""), *folders])
        env = {**self._homes(needs, path), **instructions.env, "PATH": path}
        held = ChainMap(*(tool.packages for tool in tools))
        taken = {name: held[name] for name in _SHAPING if name in held}
        return replace(instructions, env=env, toolchain=taken)

    def _ask(self, cause: str) -> None:
        """The answer is kept, since a later commit or a resumed job may want another version."""
        agreed = self.context.cache.memo("toolchains")
        question = f"{cause} Take that from conda-forge, into regbisect's cache?"
        is_allowed = agreed.exists() or self.context.spec.toolchain
        if not (is_allowed or self.context.progress.confirm(question)):
            raise MachineError(
                cause,
                "--toolchain takes that from conda-forge, without root. Or install it, or give your"
                " own command with --build.",
            )
        agreed.touch()

    def _install(self, need: Need) -> Installed:
        from regbisect.artifacts.sources import conda  # The import is slow.

        if need not in self._installed:
            specs = [f"{need.package} {spec}" for spec in need.specs]
            key, label = key_of(conda.channel(), specs), specs[0].removesuffix(" *")
            try:
                prefix = conda.install(self.context, key, label, specs)
            except Untestable:
                cause = f"conda-forge has no {specs[-1]} for this machine."
                raise MachineError(cause, "Install it yourself.") from None
            self._installed[need] = Installed(prefix, conda.packages_in(prefix))
        return self._installed[need]

    def _homes(self, needs: Collection[Need], path: str) -> dict[str, str]:
        """Keeps the tools' own files in our cache, and sets Go up like its official build."""
        home = self.context.cache.workspace("downloads", "by-toolchains")
        env: dict[str, str] = {}
        packages = {need.package for need in needs}
        if "go-nocgo" in packages:
            env |= {"GOPATH": str(home / "go"), "GOCACHE": str(home / "go-build")}
            env |= {"GOTOOLCHAIN": "local"}
            if shutil.which("cc", path=path):
                env |= {"CGO_ENABLED": "1", "CC": "cc", "CXX": "c++"}
        if "rust" in packages:
            env |= {"CARGO_HOME": str(home / "cargo")}
        return {name: value for name, value in env.items() if name not in os.environ}


def _needs(instructions: Instructions, files: Collection[str], read: Read) -> Iterator[Need]:
    """A tool comes with those that it calls."""
    missing = {tool.split("|")[0] for tool in instructions.tools if missing_tools([tool])}
    calls_a_compiler = "cargo" in missing or any(file.endswith(_C_SOURCES) for file in files)
    if "go" in missing:
        yield _go(read("go.mod"))
    if "cargo" in missing:
        yield _rust(read("rust-toolchain.toml") or read("rust-toolchain"), read("Cargo.toml"))
    if "cmake" in missing:
        yield _cmake(read("CMakeLists.txt"))
    if "cmake" in instructions.tools and sys.platform != "win32" and missing_tools(["make"]):
        yield Need("make")
    if missing & {"cc", "c++"} or (calls_a_compiler and missing_tools([_C_COMPILER])):
        yield Need("cxx-compiler")


def _go(module: str) -> Need:
    """The package go-nocgo is Go without a C compiler of its own."""
    asked = re.findall(rf"(?m)^(?:go |toolchain go){_VERSION}", module)
    return _in_series("go-nocgo", max([_OLDEST_GO, *asked], key=versions.order))


def _rust(toolchain: str, manifest: str) -> Need:
    if chosen := re.search(rf'(?m)^(?:channel *= *")?{_VERSION}', toolchain):
        return _in_series("rust", chosen[1])
    least = re.search(rf'(?m)^rust-version *= *"{_VERSION}', manifest)
    return Need("rust", (f">={least[1]}",)) if least else Need("rust")


def _cmake(lists: str) -> Need:
    """CMake 4 refuses a project that asks for less than 3.5."""
    least = re.search(rf"(?i)cmake_minimum_required\s*\(\s*VERSION\s+{_VERSION}", lists)
    if not least:
        return Need("cmake")
    is_old = versions.order(least[1]) < versions.order("3.5")
    return Need("cmake", ("<4" if is_old else f">={least[1]}",))


def _in_series(package: str, least: str) -> Need:
    """A newer series may compile other code, so it is only the last resort."""
    series = ".".join(least.split(".")[:2])
    return Need(package, (f">={least},{series}.*", f">={least}"))
