"""What a worker does. Each task gets the job's brief, so a worker can join at any time."""

import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from regbisect import __version__
from regbisect.artifacts import sources
from regbisect.artifacts.cache import Cache, key_of
from regbisect.artifacts.sources.git import recipes
from regbisect.artifacts.sources.git.repository import Repository
from regbisect.artifacts.sources.source import Context
from regbisect.domain.events import Progress
from regbisect.domain.records import Obtained
from regbisect.domain.result import Machine
from regbisect.domain.spec import Spec
from regbisect.domain.target import Artifact, Delivery, Gpu, Program, Target
from regbisect.domain.workload import ModelFiles
from regbisect.execute import probes
from regbisect.execute.probes import machine
from regbisect.execute.runtimes.ownership import scratch_folder
from regbisect.jobs.cluster import parcels, variables
from regbisect.jobs.lab import supply
from regbisect.jobs.lab.bench import LocalBench, Order
from regbisect.jobs.lab.launcher import CommandLauncher, Launcher, ModelKey, launcher_for
from regbisect.jobs.lab.turns import Turns
from regbisect.servers.profile import Profile

_STALE = 6 * 3600  # Close a job's session after this many idle seconds.
Logs = dict[str, bytes]


@dataclass(frozen=True)
class Description:
    version: str
    machine: Machine
    gpu: Gpu | None
    platform: str  # Workers of one platform can run each other's builds.
    toolchain: str
    host: str
    # The values are digests.
    variables: dict[str, str] = field(default_factory=dict, compare=False)


@dataclass(frozen=True)
class Brief:
    job: str
    spec: Spec
    profile: Profile
    gpu: Gpu | None  # The machines that measure have this GPU.
    features: tuple[str, ...]


@dataclass
class _Session:
    launcher: Launcher
    artifacts: dict[object, Artifact] = field(default_factory=dict)
    used: float = 0


_SESSIONS: dict[str, _Session] = {}
_LOCK = threading.Lock()
_TURNS = Turns(lambda event: None)  # Any work for the processor waits for a round to end.


def describe() -> Description:
    found = probes.detect()
    return Description(
        __version__,
        machine.describe(found),
        next((one.vendor for one in found), None),
        parcels.platform(),
        key_of(recipes.toolchain()),
        key_of(socket.gethostname(), uuid.getnode())[:6],
        variables.digests(),
    )


def obtain(brief: Brief, target: Target, pinned: str | None, log: str) -> tuple[Obtained, Logs]:
    cache, session = Cache(), _session(brief)
    repository = None
    if target.revision.commit:
        repository = Repository(str(parcels.repository(brief.spec.sources.repo)), cache)
    context = Context(
        session.launcher.profile,
        cache,
        Progress(),
        brief.gpu,
        brief.spec.sources,
        repository,
        brief.features,
    )

    with _logs() as (folder, written), _TURNS.take():

        def fetch() -> Delivery:
            source = sources.named(target.revision.source)(context)
            delivery = supply.deliver(source, target, pinned, folder / log)
            session.artifacts[target.artifact_key] = delivery.artifact
            return delivery

        obtained = supply.timed(target, folder, log, fetch)
    return obtained, written


def pack(brief: Brief, target: Target) -> parcels.Packed | None:
    artifact = _session(brief).artifacts.get(target.artifact_key)
    if not isinstance(artifact, Program):
        return None
    with _TURNS.take():
        return parcels.pack(artifact)


def unpack(brief: Brief, target: Target, packed: parcels.Packed | None) -> bool:
    """Returns whether the program can run here."""
    with _TURNS.take():
        program = packed and parcels.unpack(packed, target.label)
    if program:
        _session(brief).artifacts[target.artifact_key] = program
    return bool(program)


def at_bench(
    brief: Brief,
    models: Mapping[ModelKey, ModelFiles],
    method: str,
    orders: Sequence[Order],
    *more: object,
) -> tuple[list[Any], Logs]:
    session = _session(brief)
    session.launcher.models |= {key: parcels.placed(model) for key, model in models.items()}
    if isinstance(session.launcher, CommandLauncher):
        session.launcher.inherited = variables.without_dasks()
    orders = [replace(order, env=variables.devices() | order.env) for order in orders]
    with _logs() as (folder, written):
        bench = LocalBench(
            session.launcher,
            lambda target: session.artifacts[target.artifact_key],
            folder,
            _TURNS,
            _TURNS.tell,
            _abandonment(),
        )
        results = [*getattr(bench, method)(orders, *more)]
    return results, written


def close(job: str) -> None:
    with _LOCK:
        if session := _SESSIONS.pop(job, None):
            session.launcher.close()


def _session(brief: Brief) -> _Session:
    for job, session in list(_SESSIONS.items()):
        if job != brief.job and time.time() - session.used > _STALE:
            close(job)
    with _LOCK:
        if brief.job not in _SESSIONS:
            launcher = launcher_for(brief.spec, brief.profile, Cache(), Progress())
            _SESSIONS[brief.job] = _Session(launcher)
        _SESSIONS[brief.job].used = time.time()
        return _SESSIONS[brief.job]


@contextmanager
def _logs() -> Iterator[tuple[Path, Logs]]:
    """Yields a results folder for one task, whose logs go back to the user."""
    with scratch_folder() as folder:
        (folder / "logs").mkdir()
        written: Logs = {}
        yield folder, written
        written |= {f"logs/{log.name}": log.read_bytes() for log in folder.glob("logs/*")}


def _abandonment() -> Callable[[], bool]:
    """Dask cannot stop a thread. It marks the task, once its client has given it up or is gone."""
    from distributed import get_worker

    worker = get_worker()
    key = worker.get_current_task()
    return lambda: (
        getattr(worker.state.tasks.get(key), "state", "released")
        not in ("executing", "long-running")
    )
