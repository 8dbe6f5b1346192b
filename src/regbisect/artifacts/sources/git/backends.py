"""The CMake options that a tree offers for the GPU and the toolchain at hand."""

import re
import shutil
import subprocess
from collections.abc import Callable, Iterable

from regbisect.domain.target import Gpu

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


def cmake_options(files: Iterable[str], read: Callable[[str], str], gpu: Gpu | None) -> list[str]:
    """Only from the top of the tree: deeper files belong to vendored libraries."""
    text = "\n".join(
        read(file)
        for file in files
        if re.fullmatch(r"([^/]+/)?(CMakeLists\.txt|[^/]+\.cmake)", file)
    )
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
                offered = [
                    word
                    for word in re.findall(r"\w+", description)
                    if word.partition("_")[0] in names
                ]
                chosen += [f"-D{variable}={fit}" for fit in _fitting(offered, compiler)[-1:]]
            if chosen:
                return options + chosen
    return options


def _fitting(offered: list[str], compiler: str) -> list[str]:
    """Of names such as `vulkan`, `cuda_v12` and `rocm_v7_2`, those that the compiler can build."""
    version = _version(compiler)
    suffixes = ["", *(f"v{'_'.join(version[:parts])}" for parts in (1, 2))]
    return [name for name in offered if name.partition("_")[2] in suffixes]


def _version(compiler: str) -> list[str]:
    said = subprocess.run(
        [compiler, "--version"], capture_output=True, text=True, check=False
    ).stdout
    found = re.search(r"(\d+)\.(\d+)", said)
    return [*found.groups()] if found else []
