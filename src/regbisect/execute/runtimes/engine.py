"""The connection to Docker or Podman."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from regbisect.errors import MachineError

if TYPE_CHECKING:
    from docker import DockerClient


@dataclass(frozen=True)
class Engine:
    client: "DockerClient"
    address: str  # empty where the environment names it
    name: str
    version: str
    has_nvidia: bool
    storage: Path

    @property
    def is_podman(self) -> bool:
        return self.name == "Podman"


@cache
def connect() -> Engine:
    import docker

    host = os.environ.get("DOCKER_HOST", "")
    if host.startswith("ssh:") or (
        host.startswith("tcp:") and not host.startswith(("tcp://127.", "tcp://localhost"))
    ):
        raise MachineError(
            "DOCKER_HOST names another machine, whose servers we could not reach on loopback.",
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
        nvidia = "nvidia" in (info.get("Runtimes") or {}) or any(
            any(Path(folder).glob("nvidia*")) for folder in ("/etc/cdi", "/var/run/cdi")
        )
        storage = Path(info.get("DockerRootDir") or "/")
        return Engine(client, address, name, version["Version"], nvidia, storage)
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
        raise MachineError(
            f"The container engine failed to {doing}: {cause}",
            "Check it with `regbisect doctor`, then resume.",
        ) from None


def _usual_sockets() -> list[str]:
    runtime = Path(os.environ.get("XDG_RUNTIME_DIR", "/run"))
    paths = (
        Path.home() / ".docker/run/docker.sock",
        Path.home() / ".docker/desktop/docker.sock",
        runtime / "docker.sock",
        runtime / "podman/podman.sock",
    )
    return [f"unix://{path}" for path in paths if path.exists()]
