"""The connection to Docker or Podman."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal
from urllib.parse import urlsplit

import psutil

from regbisect.domain.target import Gpu
from regbisect.errors import LaunchFailed, MachineError

if TYPE_CHECKING:
    from docker import DockerClient

NvidiaRoute = Literal["hook", "cdi"]
_CDI_FOLDERS = ("/etc/cdi", "/var/run/cdi")


@dataclass(frozen=True)
class Engine:
    client: "DockerClient"
    address: str  # empty where the environment names it
    name: str
    version: str
    nvidia: NvidiaRoute | None
    storage: Path
    rootless: bool

    @property
    def has_nvidia(self) -> bool:
        return self.nvidia is not None

    @property
    def is_podman(self) -> bool:
        return self.name == "Podman"

    def passable(self, gpu: Gpu | None) -> Gpu | None:
        """The GPU, if a container can have it."""
        if gpu == "nvidia":
            return gpu if self.has_nvidia else None
        return gpu if gpu in ("amd", "intel") and Path("/dev/dri").is_dir() else None


@cache
def connect() -> Engine:
    import docker

    host = os.environ.get("DOCKER_HOST", "")
    if _is_remote(host or _context_host()):
        setting = "DOCKER_HOST" if host else "Docker's current context"
        raise MachineError(
            f"{setting} names another machine, whose servers we could not reach on loopback.",
            "Run regbisect on that machine, or use --from release.",
        )
    failure = ""
    for address in ["", *([] if host else _usual_sockets())]:
        try:
            client = docker.DockerClient(address) if address else docker.from_env()
            version, info = client.version(), client.info()
        except (docker.errors.DockerException, OSError) as error:
            denied = "Permission denied" in str(error)
            failure = failure or ("permission denied" if denied else "none is running")
            continue
        name = "Podman" if "Podman" in str(version.get("Components")) else "Docker"
        nvidia = _nvidia_route(info, podman=name == "Podman")
        rootless = "name=rootless" in (info.get("SecurityOptions") or [])
        storage = Path(info.get("DockerRootDir") or "/")
        return Engine(client, address, name, version["Version"], nvidia, storage, rootless)
    raise MachineError(
        f"Cannot reach a container engine: {failure}.",
        "Start Docker or `podman system service`, set DOCKER_HOST, or use --from release.",
    )


@contextmanager
def engine_errors(doing: str) -> Iterator[None]:
    import docker
    import requests

    try:
        yield
    except (docker.errors.DockerException, requests.RequestException) as error:
        cause = getattr(error, "explanation", None) or error
        if needed := re.search(r"unsatisfied condition: cuda>=([\d.]+)", str(cause)):
            raise LaunchFailed(f"its image needs a driver for CUDA {needed[1]}") from None
        raise MachineError(
            f"The container engine failed to {doing}: {cause}",
            "Check it with `regbisect doctor`, then resume.",
        ) from None


def local_process(inspection: dict[str, Any]) -> psutil.Process | None:
    """An engine in a virtual machine reports process ids that mean something else here."""
    pid = inspection["State"].get("Pid")
    with suppress(OSError, psutil.Error):
        process = psutil.Process(pid)
        clues = Path(f"/proc/{pid}/cgroup").read_text() + Path(f"/proc/{pid}/mountinfo").read_text()
        if pid and inspection["Id"] in clues:
            return process
    return None


def _context_host() -> str:
    import docker

    try:
        context = docker.ContextAPI.get_context(os.environ.get("DOCKER_CONTEXT"))
    except Exception as error:  # a damaged context raises a bare Exception
        raise MachineError(
            f"Cannot read Docker's current context: {error}", "Check `docker context ls`."
        ) from None
    return (context and context.Host) or ""


def _is_remote(host: str) -> bool:
    address = urlsplit(host if "://" in host else f"tcp://{host}")
    if address.scheme not in ("tcp", "http", "https"):
        return address.scheme == "ssh"
    return not re.fullmatch(r"localhost|127(\.\d+){3}|::1", address.hostname or "localhost")


def _nvidia_route(info: dict[str, Any], *, podman: bool) -> NvidiaRoute | None:
    if not podman and shutil.which("nvidia-container-runtime-hook"):
        return "hook"
    # Docker lists these folders only if it has CDI and that is switched on.
    folders = _CDI_FOLDERS if podman else info.get("CDISpecDirs") or ()
    if any(any(Path(folder).glob("nvidia*")) for folder in folders):
        return "cdi"
    # An engine in a virtual machine has its hook where we cannot see it.
    return "hook" if not podman and "nvidia" in (info.get("Runtimes") or {}) else None


def _usual_sockets() -> list[str]:
    runtime = Path(os.environ.get("XDG_RUNTIME_DIR", "/run"))
    paths = (
        Path.home() / ".docker/run/docker.sock",
        Path.home() / ".docker/desktop/docker.sock",
        runtime / "docker.sock",
        runtime / "podman/podman.sock",
    )
    return [f"unix://{path}" for path in paths if path.exists()]
