"""Finds the user's servers among the containers of Docker or Podman."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from regbisect.domain.result import Compose, Container
from regbisect.domain.secrets import is_secret_name
from regbisect.errors import MachineError
from regbisect.servers.engine import Engine, connect, engine_errors, local_process
from regbisect.servers.own.processes import ANCESTOR
from regbisect.servers.own.server import OwnServer, configured, split, url_of

if TYPE_CHECKING:
    from regbisect.servers.profile import Profile

Inspection = dict[str, Any]
_OUR_LABEL = "regbisect.owner"
_COMPOSE = "com.docker.compose."
_MANAGERS = ("PODMAN_SYSTEMD_UNIT", "com.docker.swarm.", "io.kubernetes.")  # label prefixes
_LOG_LINES = 100_000
_USUAL_NETWORKS = ("bridge", "podman")
# Each of these settings of a container is one option of `docker run`, once for each value.
_OPTIONS = {
    "CapAdd": "--cap-add",
    "CapDrop": "--cap-drop",
    "CpusetCpus": "--cpuset-cpus",
    "Dns": "--dns",
    "ExtraHosts": "--add-host",
    "GroupAdd": "--group-add",
    "IpcMode": "--ipc",
    "Memory": "--memory",
    "Runtime": "--runtime",
    "SecurityOpt": "--security-opt",
    "ShmSize": "--shm-size",
}
_USUAL_VALUES = ("private", "shareable", "runc", "oci", 65_536_000, 67_108_864)


def servers(profile: "Profile") -> list[OwnServer]:
    """A search that is kept to one process asks only the engine that DOCKER_HOST names."""
    if os.environ.get(ANCESTOR) and not os.environ.get("DOCKER_HOST"):
        return []
    with suppress(MachineError), engine_errors("list its containers"):
        engine = connect()
        running = engine.client.containers.list(ignore_removed=True)
        running.sort(key=lambda container: container.attrs["Created"])
        found = (_described(container.attrs, engine, profile) for container in running)
        return [server for server in found if server]
    return []


def log(container: Container) -> bytes:
    with engine_errors("read a container's log"):
        return connect().client.api.logs(container.name, tail=_LOG_LINES)


def _described(seen: Inspection, engine: Engine, profile: "Profile") -> OwnServer | None:
    config = seen["Config"]
    argv = [*_listed(config.get("Entrypoint")), *_listed(config.get("Cmd"))]
    parts = split(argv, profile)
    if not parts or _OUR_LABEL in (config.get("Labels") or {}):
        return None
    assignments = (assignment.partition("=") for assignment in _env(seen))
    variables = {name: value for name, _, value in assignments}
    server = OwnServer(
        binary=None if parts[0] else Path(argv[0]),
        arguments=parts[1],
        variables=variables,
        folder=Path(config.get("WorkingDir") or "/"),
        container=_container(seen, engine),
        image=seen["Image"],
        mounts={mount["Destination"]: Path(mount["Source"]) for mount in _mounts(seen)},
    )
    return replace(server, url=_url(seen, engine, *configured(server, profile)))


def _url(seen: Inspection, engine: Engine, host: str, port: int) -> str | None:
    """A container's own address is some other machine's, unless the engine runs on this one."""
    network = seen["NetworkSettings"]
    for binding in (network.get("Ports") or {}).get(f"{port}/tcp") or ():
        return url_of(binding.get("HostIp") or "", int(binding["HostPort"]))
    if not local_process(seen):
        return None
    if seen["HostConfig"].get("NetworkMode") == "host":
        return url_of(host, port)
    addresses = [joined.get("IPAddress") for joined in (network.get("Networks") or {}).values()]
    address = next(filter(None, addresses), None)
    return url_of(address, port) if address and not engine.rootless else None


def _container(seen: Inspection, engine: Engine) -> Container:
    config, labels = seen["Config"], seen["Config"].get("Labels") or {}
    of_image = engine.client.images.get(seen["Image"]).attrs
    compose = None
    if service := labels.get(f"{_COMPOSE}service"):
        files = labels.get(f"{_COMPOSE}project.config_files", "").split(",")
        project = labels.get(f"{_COMPOSE}project", "")
        folder = Path(labels.get(f"{_COMPOSE}project.working_dir", ""))
        compose = Compose(project, service, tuple(str(folder / file) for file in files if file))
    networks = list(_networks(seen))
    options = [*_run_options(seen, of_image), *(networks[0] if networks else ())]
    entry = _listed(config.get("Entrypoint"))
    if entry == _listed(of_image["Config"].get("Entrypoint")):
        entry = []
    options += [f"--entrypoint={program}" for program in entry[:1]]
    is_managed = any(name.startswith(_MANAGERS) for name in labels)
    is_passing = seen["HostConfig"].get("AutoRemove") or not _mounts(seen)
    is_attached = seen["HostConfig"].get("NetworkMode", "").startswith("container:")
    return Container(
        engine="podman" if engine.is_podman else "docker",
        name=seen["Name"].lstrip("/"),
        image=config["Image"],
        compose=compose,
        options=tuple(options),
        command=(*entry[1:], *_listed(config.get("Cmd"))),
        networks=tuple(words[1] for words in networks[1:]),
        restart=(seen["HostConfig"].get("RestartPolicy") or {}).get("Name") or "no",
        is_replaceable=not (is_managed or is_passing or is_attached),
    )


def _networks(seen: Inspection) -> Iterator[tuple[str, ...]]:
    for name, joined in (seen["NetworkSettings"].get("Networks") or {}).items():
        aliases = [alias for alias in joined.get("Aliases") or () if alias not in seen["Id"]]
        if name not in _USUAL_NETWORKS:
            yield "--network", name, *(f"--network-alias={alias}" for alias in aliases)


def _run_options(seen: Inspection, of_image: Inspection) -> Iterator[str]:
    """A secret variable goes by its name alone, so that its value comes from the shell."""
    host, config = seen["HostConfig"], seen["Config"]
    for inside, bindings in (host.get("PortBindings") or {}).items():
        for binding in bindings or ():
            address = binding.get("HostIp") or ""
            address = f"[{address}]" if ":" in address else address
            published = f"{address}:{binding['HostPort']}:{inside.removesuffix('/tcp')}"
            yield from ("-p", published.lstrip(":"))
    for mount in _mounts(seen):
        source = mount.get("Name") or mount["Source"]
        yield from ("-v", f"{source}:{mount['Destination']}{'' if mount.get('RW') else ':ro'}")
    for assignment in _env(seen):
        name = assignment.partition("=")[0]
        if assignment not in _env(of_image) and name not in ("HOSTNAME", "container"):
            yield f"--env={name if is_secret_name(name) else assignment}"
    for request in host.get("DeviceRequests") or ():
        ids, number = ",".join(request.get("DeviceIDs") or ()), request.get("Count", -1)
        if request.get("Driver") == "cdi":
            yield from (f"--device={device}" for device in request["DeviceIDs"])
        elif ids:
            yield from ("--gpus", f'"device={ids}"')
        else:
            yield from ("--gpus", "all" if number < 0 else str(number))
    for device in host.get("Devices") or ():
        yield from ("--device", device["PathOnHost"])
    for key, flag in _OPTIONS.items():
        values = [value for value in _listed(host.get(key)) if value not in _USUAL_VALUES]
        yield from (f"{flag}={value}" for value in values)
    if cores := host.get("NanoCpus"):
        yield f"--cpus={cores / 1e9:g}"
    if host.get("Privileged"):
        yield "--privileged"
    if (config.get("User") or "") != (of_image["Config"].get("User") or ""):
        yield f"--user={config['User']}"
    if (config.get("WorkingDir") or "/") != (of_image["Config"].get("WorkingDir") or "/"):
        yield f"--workdir={config['WorkingDir']}"
    for name, value in (config.get("Labels") or {}).items():
        if name not in (of_image["Config"].get("Labels") or {}):
            yield f"--label={name}={value}"
    for limit in host.get("Ulimits") or ():
        name = limit["Name"].lower().removeprefix("rlimit_")
        yield f"--ulimit={name}={limit['Soft']}:{limit['Hard']}"
    for place, how in (host.get("Tmpfs") or {}).items():
        yield f"--tmpfs={place}:{how}".removesuffix(":")
    if host.get("ReadonlyRootfs"):
        yield "--read-only"


def _env(seen: Inspection) -> list[str]:
    return _listed((seen.get("Config") or {}).get("Env"))


def _mounts(seen: Inspection) -> list[Inspection]:
    return [mount for mount in seen.get("Mounts") or () if mount.get("Source")]


def _listed(value: Any) -> list[Any]:
    """An engine gives one value, a list or nothing."""
    return list(value) if isinstance(value, list) else [value] if value else []
