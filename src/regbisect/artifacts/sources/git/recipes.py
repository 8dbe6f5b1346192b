"""How to build a commit, chosen from the files that it has."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from pydantic import Field

from regbisect.artifacts.cache import key_of
from regbisect.domain.spec import SourceSpec
from regbisect.domain.target import Gpu
from regbisect.files import bundled, yaml
from regbisect.files.yaml import Document, Text
from regbisect.servers.profile import Profile

# For each GPU, the best first: a backend's compiler, and the names that projects give it.
_VULKAN = ("glslc", ("vulkan",))
_BACKENDS: dict[Gpu | None, tuple[tuple[str, tuple[str, ...]], ...]] = {
    "nvidia": (("nvcc", ("cuda", "cublas")), _VULKAN),
    "amd": (("hipcc", ("hip", "hipblas", "rocm")), _VULKAN),
    "intel": (_VULKAN,),
}
_SWITCH = re.compile(r'(?im)^\s*option\(\s*(\w+)\s+"[^"]*"\s*(\w*)\s*\)')
_LIST = re.compile(r'(?im)^\s*set\(\s*(\w*BACKENDS)\s+""\s+CACHE\s+STRING\s+"([^"]*)"')
# Parts that need the network or its libraries to build, and have no share in inference.
_ORNAMENT = re.compile(r"_(CURL|(BUILD|USE_PREBUILT)_(WEB)?UI)$")
VARIABLES = ("CC", "CXX", "CFLAGS", "LDFLAGS", "GOFLAGS", "RUSTFLAGS", "CGO_", "CMAKE_")
_TOOLCHAIN_VARIABLES = (
    *("CPPFLAGS", "GOAMD64", "GOARM", "GOEXPERIMENT", "GOTOOLCHAIN", "RUSTUP_TOOLCHAIN"),
    *("CARGO_BUILD_", "CARGO_PROFILE_", "CUDAARCHS", "CUDACXX", "CUDAFLAGS", "NVCC_"),
)
# The prefix CC also matches ccache's settings, of which only these four choose a compiler.
_OF_CCACHE = re.compile(r"CCACHE_(?!(CC|COMPILER|PATH|PREFIX)$)")
TOOLCHAIN = "build's toolchain"
_COMPILERS = ("go", "cc", "c++", "cl", "cmake", "cargo", "nvcc", "hipcc")
_SCRIPT = re.compile(r"""(?:[A-Z]:|~)?[/\\][^\s"';&|<>]+\.(?:sh|py|ps1|bat|cmd|cmake|mk)\b""")
_VENV_PYTHON = ".venv/Scripts/python" if sys.platform == "win32" else ".venv/bin/python"
_HEADERS = (".h", ".hh", ".hpp", ".cuh", ".inc", ".inl")
Command = tuple[str, ...] | str  # A string runs in the shell.


def only_builds_read(variable: str) -> bool:
    """A name that ends with an underscore stands for all that begin with it."""
    names = (*VARIABLES, *_TOOLCHAIN_VARIABLES, "CXXFLAGS")
    return any(
        variable == name or (name[-1] == "_" and variable.startswith(name)) for name in names
    )


class Recipe(Document):
    """A file of `bisect/recipes`. Of the recipes that fit a commit, the highest rank is used."""

    files: list[Text]
    rank: int
    tools: list[Text] = Field(default=[])  # alternatives are joined by |
    commands: list[list[Text]]
    path: list[Text] = Field(default=[])


@dataclass(frozen=True)
class Instructions:
    name: str
    commands: tuple[Command, ...] = ()
    tools: tuple[str, ...] = ()
    path: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    options: tuple[str, ...] = ()
    toolchain: Mapping[str, str] = field(default_factory=dict)  # the tools from conda-forge


def conditions(command: str, variables: tuple[str, ...]) -> list[object]:
    """Returns what shapes a build, since one from other conditions would look like a step."""
    scripts = (Path(script).expanduser() for script in _SCRIPT.findall(command))
    compilers = [Path(found).resolve() for found in map(shutil.which, _COMPILERS) if found]
    return [
        _set(variables),
        [(path, path.stat().st_size, path.stat().st_mtime_ns) for path in compilers],
        [script.read_bytes().hex() for script in scripts if script.is_file()],
    ]


def toolchain() -> list[object]:
    """The compilers' versions and options. It is equal on machines that build alike."""
    chosen = (word for name in ("CC", "CXX") for word in os.environ.get(name, "").split())
    found = filter(None, map(shutil.which, (*_COMPILERS, *chosen)))
    return [_set((*VARIABLES, *_TOOLCHAIN_VARIABLES)), [*map(_version, found)]]


def _set(prefixes: tuple[str, ...]) -> list[tuple[str, str]]:
    return [
        (name, value)
        for name, value in sorted(os.environ.items())
        if name.startswith(prefixes) and not _OF_CCACHE.match(name)
    ]


@cache
def _version(program: str) -> str:
    path = Path(program).absolute()
    asking = [path, "version" if path.stem == "go" else "--version"]
    try:  # Within a project, a compiler might download another version of itself.
        return subprocess.run(asking, cwd=path.parent, input=b"", capture_output=True).stdout.hex()
    except OSError:
        return ""


def missing_tools(tools: Iterable[str]) -> list[str]:
    absent = [tool for tool in tools if not any(map(shutil.which, tool.split("|")))]
    return [tool.replace("|", " or ") for tool in absent]


@cache
def recipes() -> dict[str, Recipe]:
    files = sorted(bundled("bisect/recipes").glob("*.yaml"))
    return {file.stem: yaml.load(file, Recipe) for file in files}


def choose(
    files: Mapping[str, str],
    read: Callable[[str], str],
    profile: Profile,
    spec: SourceSpec,
    gpu: Gpu | None,
) -> Instructions:
    env = _go_environment(files) | _compiler_cache(files)
    if build := spec.build or profile.build:
        return Instructions("your command", (build,), env=env)
    fitting = {name: recipe for name, recipe in recipes().items() if _has(files, recipe.files)}
    if not fitting:
        return Instructions("no toolchain")
    name = max(fitting, key=lambda key: fitting[key].rank)
    recipe = fitting[name]
    is_cmake = recipe.commands[0][0] == "cmake"
    discovered = cmake_options(files, read, gpu) if is_cmake else []
    options = (*discovered, *spec.build_args)  # the later of two definitions holds
    values = {
        "{options}": [*options],
        "{python}": [sys.executable],
        "{venv_python}": [_VENV_PYTHON],
        "{jobs}": [str(os.cpu_count())],
        "{cmake_target}": ["--target", profile.cmake_target] if profile.cmake_target else [],
        "{go_main}": _go_main(files, read, profile.binary) if "go.mod" in recipe.files else [],
    }
    commands = tuple(
        tuple(word for part in command for word in values.get(part, [part]))
        for command in recipe.commands
    )
    return Instructions(name, commands, tuple(recipe.tools), tuple(recipe.path), env, options)


def _has(files: Mapping[str, str], wanted: list[str]) -> bool:
    return all(any(name in files for name in choices.split("|")) for choices in wanted)


def _go_main(files: Mapping[str, str], read: Callable[[str], str], binary: str | None) -> list[str]:
    output = ["-o", binary + (".exe" if sys.platform == "win32" else "")] if binary else []
    at_top = [file for file in files if re.fullmatch(r"[^/]+(?<!_test)\.go", file)]
    if any(re.search(r"(?m)^package main\b", read(file)) for file in at_top[:3]):
        return [*output, "."]
    commands = {
        match[1] for file in files if (match := re.fullmatch(r"(cmd/[^/]+)/[^/]+\.go", file))
    }
    if f"cmd/{binary}" in commands or len(commands) == 1:
        return [*output, f"./cmd/{binary}" if len(commands) > 1 else f"./{commands.pop()}"]
    return ["-o", "./", "./cmd/..."] if commands else ["./..."]


def _go_environment(files: Mapping[str, str]) -> dict[str, str]:
    """Go's cache misses changes to C headers outside a package's folder, but not to its flags."""
    headers = sorted(blob for name, blob in files.items() if name.endswith(_HEADERS))
    if "go.mod" not in files or not headers:
        return {}
    flags = os.environ.get("CGO_CPPFLAGS", "")
    return {"CGO_CPPFLAGS": f"{flags} -DREGBISECT_HEADERS_{key_of(headers)}".strip()}


def _compiler_cache(files: Mapping[str, str]) -> dict[str, str]:
    """With a compiler cache, a changed header costs only the files that include it."""
    if not (tool := next(filter(shutil.which, ("ccache", "sccache")), None)):
        return {}
    env = {f"CMAKE_{language}_COMPILER_LAUNCHER": tool for language in ("C", "CXX", "CUDA", "HIP")}
    if "go.mod" in files and tool == "ccache":
        # Go gives each build a seed of its own, which changes no code that runs.
        env["CCACHE_IGNOREOPTIONS"] = "-frandom-seed=*"
        for variable, usual in {"CC": ("gcc", "clang"), "CXX": ("g++", "clang++")}.items():
            if compiler := next(filter(shutil.which, usual), None):
                env[variable] = f"ccache {compiler}"
    if "Cargo.toml" in files and tool == "sccache":
        env["RUSTC_WRAPPER"] = tool
    return {name: value for name, value in env.items() if name not in os.environ}


def cmake_options(files: Iterable[str], read: Callable[[str], str], gpu: Gpu | None) -> list[str]:
    """Only from the top of the tree: deeper files belong to vendored libraries."""
    is_near_top = re.compile(r"([^/]+/)?(CMakeLists\.txt|[^/]+\.cmake)")
    text = "\n".join(read(file) for file in files if is_near_top.fullmatch(file))
    switches = {name: default.upper() == "ON" for name, default in _SWITCH.findall(text)}
    options = [
        f"-D{name}=OFF" for name, is_on in switches.items() if is_on and _ORNAMENT.search(name)
    ]
    for compiler, names in _BACKENDS.get(gpu, ()):
        if shutil.which(compiler):
            chosen = [
                f"-D{name}=ON"
                for name in switches
                if name.lower().rpartition("_")[2] in names and name.count("_") == 1
            ]
            for variable, description in _LIST.findall(text):
                words = re.findall(r"\w+", description)
                offered = [word for word in words if word.partition("_")[0] in names]
                chosen += [f"-D{variable}={fit}" for fit in _fitting(offered, compiler)[-1:]]
            if chosen:
                return options + chosen
    return options


def _fitting(offered: list[str], compiler: str) -> list[str]:
    """Keeps the backends, such as `cuda_v12` or `rocm_v7_2`, that this compiler can build."""
    said = subprocess.run([compiler, "--version"], capture_output=True, text=True).stdout
    found = re.search(r"(\d+)\.(\d+)", said)
    version = found.groups() if found else ()
    suffixes = ["", *(f"v{'_'.join(version[:parts])}" for parts in (1, 2))]
    return [name for name in offered if name.partition("_")[2] in suffixes]
