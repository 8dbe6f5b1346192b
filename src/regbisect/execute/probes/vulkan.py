"""The moments at which a server submits work to Vulkan, from a layer that only its launch loads."""

import ctypes
import json
import os
import shutil
import subprocess
import sys
import time
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path

from regbisect.domain.launch import OnsetSource
from regbisect.domain.text import code
from regbisect.execute.probes.probe import Unavailable
from regbisect.files import logs

NAME = "Vulkan layer"
SOURCE = Path(__file__).with_name("vulkan_layer.c")
_LAYER = "VK_LAYER_REGBISECT_submissions"
_LIBRARY = "layer.dll" if sys.platform == "win32" else "layer.so"
_DRIVER_FOLDERS = ("/etc", "/usr/share", "/usr/local/share", "/run/opengl-driver/share")
_SOFTWARE = 4  # Vulkan gives this number to a device that runs on the processor.
_SHORTEST_QUIET, _LONGEST_QUIET = 0.05, 2  # Quiet means so many seconds without new work.
_BUILD_SECONDS = 600  # Zig first builds a C library of its own.


def has_driver(env: Mapping[str, str]) -> bool:
    """Looks only at files, since to load a driver would wake the GPU."""
    if named := env.get("VK_DRIVER_FILES") or env.get("VK_ICD_FILENAMES"):
        return any(Path(file).exists() for file in named.split(os.pathsep))
    if sys.platform == "win32":
        return Path(env.get("SYSTEMROOT", ""), "System32/vulkan-1.dll").exists()
    folders = (Path(folder, "vulkan/icd.d") for folder in _DRIVER_FOLDERS)
    return sys.platform == "linux" and any(any(folder.glob("*.json")) for folder in folders)


def is_chosen(env: Mapping[str, str]) -> bool:
    """Most Linux systems have a software driver, which servers use only when they are told to."""
    is_named = bool(env.get("GGML_VK_VISIBLE_DEVICES", "").strip())
    return is_named and has_driver(env)


def build(folder: Path) -> None:
    """Raises `Unavailable` unless one of the compilers makes a library that loads."""
    reason = "no C compiler was found; `pip install 'regbisect[vulkan]'` brings one"
    for compiler in _compilers():
        reason = _compile(compiler, folder / _LIBRARY)
        if not reason:
            break
    if reason:
        raise Unavailable(reason)
    layer = {
        "name": _LAYER,
        "type": "GLOBAL",
        "library_path": os.curdir + os.sep + _LIBRARY,
        "api_version": "1.4.0",
        "implementation_version": "1",
        "description": "Notes when work is submitted",
    }
    (folder / "layer.json").write_text(json.dumps({"file_format_version": "1.1.0", "layer": layer}))


def _compilers() -> Iterator[list[str]]:
    for name in ("cc", "gcc", "clang"):
        if found := shutil.which(name):
            yield [found]
    if find_spec("ziglang"):
        yield [sys.executable, "-m", "ziglang", "cc"]


def _compile(compiler: list[str], library: Path) -> str:
    """Returns why it failed, if it did."""
    flags = ["-shared", "-O2"] if sys.platform == "win32" else ["-shared", "-O2", "-fPIC"]
    try:
        subprocess.run(
            [*compiler, *flags, "-o", str(library), str(SOURCE)],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_BUILD_SECONDS,
            check=True,
        )
        # A layer that does not load could take Vulkan away from the server.
        ctypes.CDLL(str(library))
    except subprocess.CalledProcessError as error:
        said = logs.explain("", error.stderr.decode(errors="replace"))
        return f"it does not compile: {code(said)}"
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"it does not build or load: {code(error)}"
    return ""


@dataclass(frozen=True)
class Layer:
    """The folder of a built layer, or else the reason why there is none."""

    folder: Path | None = None
    why_absent: str = ""

    def variables(self, file: Path, env: Mapping[str, str]) -> dict[str, str]:
        """Only newer loaders add a path, and the older variable hides the user's own layers."""
        keeps_others = "VK_INSTANCE_LAYERS" in env and "VK_LAYER_PATH" not in env
        path = "VK_ADD_LAYER_PATH" if keeps_others else "VK_LAYER_PATH"
        variables = {"REGBISECT_SUBMISSIONS": str(file)}
        for name, ours in {path: str(self.folder), "VK_INSTANCE_LAYERS": _LAYER}.items():
            variables[name] = ours + os.pathsep + env[name] if env.get(name) else ours
        return variables


class Submissions:
    """Follows the layer's file through one launch. Its times are by `time.perf_counter`."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._bytes_read = 0
        self._settled = 0  # So many submissions came before the last quiet moment.
        self._times: list[float] = []
        self._devices: dict[str, int] = {}

    @property
    def source(self) -> OnsetSource:
        is_software = _SOFTWARE in self._devices.values()
        return OnsetSource(NAME, ", ".join(self._devices), is_software)

    def latest(self) -> float | None:
        self._catch_up()
        return self._times[-1] if self._times else None

    def wait_until_quiet(self, deadline: float) -> bool:
        """A server may still submit work for a request after its reply, as Ollama does."""
        while time.perf_counter() < deadline:
            left = (self.latest() or 0) + self._quiet() - time.perf_counter()
            if left <= 0:
                self._settled = len(self._times)
                return True
            time.sleep(left)
        return False

    def _quiet(self) -> float:
        """A slow device leaves long gaps between the submissions for one request."""
        gaps = (later - earlier for earlier, later in pairwise(self._times[self._settled :]))
        return min(_LONGEST_QUIET, max(_SHORTEST_QUIET, 2 * max(gaps, default=0)))

    def first_within(self, sent: float, finished: float) -> float | None:
        """Returns the first submission during a request, in seconds after `sent`."""
        self._catch_up()
        place = bisect_left(self._times, sent)
        is_within = place < len(self._times) and self._times[place] <= finished
        return self._times[place] - sent if is_within else None

    def _catch_up(self) -> None:
        lines = []
        with suppress(FileNotFoundError), self._file.open("rb") as file:
            file.seek(self._bytes_read)
            lines = [line for line in file if line.endswith(b"\n")]
        for line in lines:
            self._bytes_read += len(line)
            match line.decode(errors="replace").strip().split(maxsplit=2):
                case ["device", kind, name]:
                    self._devices[name] = int(kind)
                case [nanoseconds] if nanoseconds.isdigit():
                    self._times.append(int(nanoseconds) / 1e9)
        self._times.sort()  # Several threads and processes may write.
