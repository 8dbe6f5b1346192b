"""Servers in containers: published on loopback only, with read-only models."""

import os
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import psutil
from docker.errors import DockerException
from docker.models.containers import Container
from docker.types import DeviceRequest, Mount

from regbisect.domain.target import Gpu, Image
from regbisect.execute.runtimes import Command, Place, Running
from regbisect.execute.runtimes.ownership import OWNER, held
from regbisect.execute.runtimes.watchdog import LABEL
from regbisect.servers.engine import connect, engine_errors, local_process

_HOME = "/tmp"
_PLACE = Place(None, "0.0.0.0", 8000, "/regbisect/models", "/regbisect/downloads")


class ContainedServer:
    def __init__(self, container: Container, log: Path) -> None:
        self._container = container
        self.started = time.perf_counter()
        container.start()
        container.reload()
        published = container.ports.get(f"{_PLACE.port}/tcp")
        self.port = int(published[0]["HostPort"]) if published else 0
        self._root = local_process(container.attrs)
        self.logger = threading.Thread(target=self._copy_log, args=(log,), daemon=True)
        self.logger.start()

    def ending(self) -> str | None:
        if self.logger.is_alive():
            return None
        with engine_errors("inspect a container"):
            self._container.reload()
        state = self._container.attrs["State"]
        if state["Running"]:
            return None
        if state.get("OOMKilled"):
            return "was killed for lack of memory"
        return f"exited with status {state['ExitCode']}"

    def listens(self) -> bool:
        return True  # The engine chose the port, and holds it.

    def processes(self) -> list[psutil.Process]:
        # Within a container orphans go to its first process, so none is lost.
        with suppress(psutil.Error):
            return [self._root, *self._root.children(recursive=True)] if self._root else []
        return []

    def kill(self) -> None:
        with suppress(DockerException, OSError):
            self._container.kill()

    def _copy_log(self, log: Path) -> None:
        with suppress(DockerException, OSError), log.open("ab", buffering=0) as file:
            for chunk in self._container.logs(stream=True, follow=True):
                file.write(chunk)


class ContainerRuntime(ExitStack):
    """The server's home and model store are volumes, which last until this closes.

    With `store`, it writes its models to that folder instead.
    """

    def __init__(
        self, image: Image, downloads: Path, store: Path | None = None, port: int = 0
    ) -> None:
        super().__init__()
        self._port = port
        self._image = image
        self._downloads = downloads
        self._store = store

    @cached_property
    def _volumes(self) -> list[Mount]:
        places = [] if self._store else [_HOME, _PLACE.models]
        return [Mount(place, self.enter_context(_volume()), "volume") for place in places]

    @contextmanager
    def start(
        self, command: Callable[[Place], Command], models: Mapping[str, Path], log: Path
    ) -> Iterator[Running]:
        engine = connect()
        wanted = command(replace(_PLACE, binary=self._image.binary))
        mounts = [
            Mount(f"{_PLACE.models}/{name}", str(source.resolve()), "bind", read_only=True)
            for name, source in _without_links(models).items()
        ]
        mounts.append(Mount(_PLACE.downloads, str(self._downloads), "bind"))
        mounts += self._volumes
        options = gpu_options(self._image.gpu, cdi=engine.nvidia == "cdi")
        env = {"HOME": _HOME, **options.pop("environment", {}), **wanted.env}
        if self._store:
            mounts.append(Mount(_PLACE.models, str(self._store), "bind"))
            if sys.platform == "linux" and not engine.is_podman:
                # So that the files are ours. A rootless engine's root is our own user.
                options["user"] = "0:0" if engine.rootless else f"{os.getuid()}:{os.getgid()}"
        with held("engine", engine.address):
            with engine_errors("create a container"):
                container = engine.client.containers.create(
                    self._image.id,
                    entrypoint=list(wanted.argv[:1]),
                    command=list(wanted.argv[1:]),
                    environment=env,
                    ports={f"{_PLACE.port}/tcp": ("127.0.0.1", self._port)},
                    mounts=mounts,
                    labels={LABEL: OWNER},
                    shm_size="2g",
                    # SELinux would refuse the mounts; relabelling would change the user's files.
                    security_opt=["label=disable"],
                    **options,
                )
            try:
                with engine_errors("start a container"):
                    server = ContainedServer(container, log)
                try:
                    yield server
                finally:
                    server.kill()
                    server.logger.join(timeout=5)
            finally:
                with engine_errors("remove a container"):
                    container.remove(force=True)


@contextmanager
def _volume() -> Iterator[str]:
    engine, name = connect(), f"regbisect-{uuid.uuid4().hex}"
    with held("volume", f"{name} {engine.address}"):
        with engine_errors("create a volume"):
            volume = engine.client.volumes.create(name)
        try:
            yield name
        finally:
            with engine_errors("remove a volume"):
                volume.remove(force=True)


def gpu_options(gpu: Gpu | None, *, cdi: bool) -> dict[str, Any]:
    if gpu == "nvidia":
        environment = {"NVIDIA_DRIVER_CAPABILITIES": "compute,utility,graphics"}
        request = (
            DeviceRequest(driver="cdi", device_ids=["nvidia.com/gpu=all"])
            if cdi
            else DeviceRequest(count=-1, capabilities=[["gpu"]])
        )
        return {"device_requests": [request], "environment": environment}
    if gpu in ("amd", "intel"):
        devices = ["/dev/kfd", "/dev/dri"] if gpu == "amd" else ["/dev/dri"]
        nodes = [*Path("/dev/dri").glob("*D*"), *Path("/dev").glob("kfd")]
        groups = sorted({str(node.stat().st_gid) for node in nodes})
        return {"devices": devices, "group_add": groups}
    return {}


def _without_links(models: Mapping[str, Path]) -> dict[str, Path]:
    """A folder with links, as a Hugging Face snapshot is, goes in file by file.

    Mounted whole, its links would lead to what the container cannot see.
    """
    found: dict[str, Path] = {}
    for name, source in models.items():
        inside = [*source.rglob("*")] if source.is_dir() else []
        if any(path.is_symlink() for path in inside):
            for path in inside:
                if path.is_file() or (path.is_symlink() and path.exists()):
                    found[f"{name}/{path.relative_to(source).as_posix()}"] = path
        else:
            found[name] = source
    return found
