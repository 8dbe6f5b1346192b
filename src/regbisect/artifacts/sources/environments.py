"""Python environments, made by uv. They share the files of their common packages."""

import os
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import Distribution, distributions
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from uv import find_uv_bin

from regbisect.artifacts.cache import key_of
from regbisect.artifacts.sources import installation
from regbisect.artifacts.sources.source import Context
from regbisect.domain.events import Activity
from regbisect.domain.target import Delivery, Program
from regbisect.errors import InputError, MachineError, Untestable
from regbisect.execute.runtimes.tree import spawn
from regbisect.files import logs, site_packages

if TYPE_CHECKING:
    from pypi_simple import DistributionPackage

_INDEX_VARIABLES = ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "PIP_INDEX_URL")
_PACKAGES = "python-packages"
_UNREACHABLE = ("failed to fetch", "request failed", "failed to download `")
_FIND_HEADERS = "import os, sysconfig; os.stat(sysconfig.get_path('include') + '/Python.h')"


def index() -> str:
    from pypi_simple import PYPI_SIMPLE_ENDPOINT  # The import is slow, and few jobs need it.

    return next(filter(None, map(os.environ.get, _INDEX_VARIABLES)), PYPI_SIMPLE_ENDPOINT)


def files_of(package: str, index: str) -> list["DistributionPackage"]:
    from pypi_simple import NoSuchProjectError, PyPISimple
    from requests import RequestException

    if not index.lower().startswith(("http://", "https://")):
        raise InputError(
            "The package index must be an http or https address.",
            "Check UV_DEFAULT_INDEX, UV_INDEX_URL and PIP_INDEX_URL.",
        )
    try:
        with PyPISimple(index) as client:
            return client.get_project_page(package, timeout=60).packages
    except NoSuchProjectError:
        return []
    except (RequestException, ValueError) as error:
        cause = f"Cannot list the releases of {package}: {type(error).__name__}."
        raise MachineError(
            cause, "Check the network, and UV_DEFAULT_INDEX if you set it."
        ) from None


def key(requirements: Sequence[str], until: str | None, python: str) -> str:
    choices = [os.environ.get(name) for name in ("UV_PYTHON", "UV_TORCH_BACKEND", "UV_INDEX")]
    return key_of(requirements, until, index(), python, choices)


def interpreter(context: Context) -> str:
    """A Python server compiles kernels for its GPU as it starts, which takes Python's headers."""
    profile = context.profile
    compiles = profile.pypi and context.gpu and profile.pypi.gpu == context.gpu
    if not compiles or "UV_PYTHON" in os.environ or _has_headers(sys.executable):
        return sys.executable
    if installed := installation.binary(profile):
        theirs = installed.resolve().with_name("python")
        if _has_headers(str(theirs)):
            return str(theirs.resolve())
    raise MachineError(
        f"{profile.name} compiles kernels as it starts, and this Python lacks its headers.",
        "Install them, as with `apt install python3-dev`, or name another Python in UV_PYTHON.",
    )


def _has_headers(python: str) -> bool:
    with suppress(OSError):
        asked = subprocess.run([python, "-Ic", _FIND_HEADERS], capture_output=True, check=False)
        return asked.returncode == 0
    return False


def install(
    context: Context, label: str, requirements: Sequence[str], until: str | None, log: Path
) -> Delivery:
    """Installs the requirements, with their dependencies as they were at `until`."""
    python = interpreter(context)

    def fill(folder: Path) -> None:
        context.progress.tell(Activity("install", label))
        chosen = os.environ.get("UV_PYTHON", python)
        _uv(context, ["venv", "--allow-existing", "--python", chosen, str(folder)], log)
        options = ["--python", str(folder), "--default-index", index()]
        options += ["--exclude-newer", until] if until else []
        _uv(context, ["pip", "install", *options, *requirements], log)
        log.unlink()

    entry = key(requirements, until, python)
    folder = context.cache.entry("environments", entry, label, fill, _PACKAGES)
    binary = context.binary_in(folder)
    packages = {name: package.version for name, package in _installed(folder).items()}
    scripts = folder / "bin", folder / "Scripts"
    program = Program(folder, binary, {"PATH": scripts}, is_uncompiled=True)
    return Delivery(program, key_of(sorted(packages.items())), packages=packages)


def ranges(folder: Path) -> dict[str, list[Requirement]]:
    """Returns what each package asks of others, but no exact pin, since that may be the cause."""
    found = {}
    for name, package in _installed(folder).items():
        needs = []
        for text in package.requires or ():
            with suppress(InvalidRequirement):
                needs.append(Requirement(text))
        found[name] = [*filter(_is_range, needs)]
    return found


def _installed(folder: Path) -> dict[str, Distribution]:
    packages = distributions(path=[str(place) for place in site_packages(folder)])
    return {canonicalize_name(package.name): package for package in packages}


def _is_range(need: Requirement) -> bool:
    applies = not need.marker or need.marker.evaluate({"extra": ""})
    return applies and all(part.operator != "==" for part in need.specifier)


def _uv(context: Context, arguments: list[str], log: Path) -> None:
    cache = context.cache.workspace("downloads", _PACKAGES)
    env = {**os.environ, "UV_CACHE_DIR": str(cache), "UV_SYSTEM_CERTS": "1", "NO_COLOR": "1"}
    log.unlink(missing_ok=True)
    with spawn([find_uv_bin(), *arguments], cache.parent, env, log) as tree:
        while tree.ending() is None:
            time.sleep(0.05)
        if tree.root.returncode == 0:
            return
    text = logs.trim(log)
    reason = "\n".join(line.strip() for line in text.strip().splitlines()[-8:])
    if logs.shows_full_disk(text) or any(sign in text.lower() for sign in _UNREACHABLE):
        raise MachineError(
            f"uv cannot install: {reason}", "Check the network and the disk, then resume."
        )
    raise Untestable(f"uv cannot install it on this machine\n{reason}")
