"""The cluster as the job sees it: which workers serve, and calls that survive their loss."""

import logging
import threading
import warnings
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from regbisect import __version__
from regbisect.domain.events import Event
from regbisect.domain.messages import Message
from regbisect.domain.result import Machine
from regbisect.errors import InputError, MachineError
from regbisect.jobs.cluster import tasks
from regbisect.jobs.cluster.tasks import Description

T = TypeVar("T")
_PATIENCE = 30  # The job waits this many seconds for a scheduler, or for a worker.


class WorkerLost(Exception):
    pass


@dataclass(frozen=True)
class Worker:
    address: str
    folder: str  # A worker that restarts may keep its address, but gets a new folder.
    name: str
    marks: frozenset[str]  # The marks are the worker's Dask resources.
    about: Description


class Workers(ExitStack):
    def __init__(self, address: str, tell: Callable[[Event], None]) -> None:
        super().__init__()
        try:
            from distributed import Client
        except ImportError:
            raise InputError(
                "--cluster needs Dask.", "Install it: pip install 'regbisect[cluster]'"
            ) from None
        logging.getLogger("distributed").setLevel(logging.CRITICAL)  # We tell the errors.
        if _is_open_to_others(address):
            tell(Message("unencrypted"))
        try:
            self.client = Client(address, timeout=_PATIENCE / 3, set_as_default=False)
        except (OSError, ValueError, TypeError) as error:
            cause = f"Cannot reach a Dask scheduler at {address}: {str(error).splitlines()[0]}"
            raise MachineError(
                cause, "Check the address. `resume --cluster` takes a new one."
            ) from None
        warnings.filterwarnings("ignore", "Sending large graph")
        self.callback(self.client.close, timeout=2)
        self.tell, self.closing = tell, threading.Event()
        self.toolchain: str | None = None
        self._known: dict[tuple[str, str], Worker | None] = {}
        self._lock = threading.Lock()

    def builders(self, home: Worker) -> list[Worker]:
        """Returns the workers whose builds run on `home`. A second toolchain would make a step."""
        serving = self._serving()
        marked = [one for one in serving if "builder" in one.marks] or serving
        fitting = [one for one in marked if one.about.platform == home.about.platform]
        self.toolchain = self.toolchain or (*fitting, home)[0].about.toolchain
        for chosen in (fitting, [home]):
            if alike := [one for one in chosen if one.about.toolchain == self.toolchain]:
                return alike
        raise MachineError(
            "The cluster has no worker with the compilers that this job began with.",
            "Start one with `dask worker`, then resume.",
        )

    def measurers(self, machine: Machine | None = None) -> list[Worker]:
        """Returns the workers that are like this machine, or else like the first worker."""
        for _ in range(2 * _PATIENCE):
            serving = self._serving()
            chosen = (
                [one for one in serving if "gpu" in one.marks]
                or [one for one in serving if "builder" not in one.marks]
                or serving
            )
            alike = [
                one for one in chosen if one.about.machine == (machine or chosen[0].about.machine)
            ]
            if alike:
                return alike
            if (not machine and self._known) or self.closing.wait(0.5):
                break
        like = " like the machine that this job began on" if machine else ""
        raise MachineError(
            f"The cluster has no worker{like} that can measure.",
            "Start one with `dask worker`, then resume.",
        )

    def call(self, worker: Worker, task: Callable[..., T], *arguments: Any) -> T:
        result: T = self.wait(worker, self.submit(worker, task, *arguments)).result()
        return result

    def submit(self, worker: Worker, task: Callable[..., Any], *arguments: Any) -> Any:
        self._addresses()
        return self.client.submit(task, *arguments, workers=[worker.address], pure=False)

    def wait(self, worker: Worker, future: Any, *others: Worker) -> Any:
        """Dask would wait for ever for a worker that is gone, since the task is bound to it."""
        done = threading.Event()
        future.add_done_callback(lambda _: done.set())
        while not done.wait(0.25) or future.status != "finished":
            serving = self._serving()
            for needed in (worker, *others):
                if needed not in serving:
                    future.cancel()
                    self.tell(Message("worker_lost", (needed.name,)))
                    raise WorkerLost
            if future.status in ("cancelled", "lost"):
                raise WorkerLost
            if done.is_set():
                break
        return future

    def _addresses(self) -> dict[str, Any]:
        scheduler: Any = self.client.scheduler
        if self.client.status == "running" and not self.closing.is_set():
            with suppress(OSError, AttributeError, RuntimeError):
                info = self.client.sync(
                    scheduler.identity, n_workers=-1, callback_timeout=_PATIENCE
                )
                return dict(info["workers"])
        raise MachineError(
            "The Dask scheduler was lost.", "Start one again; `resume --cluster` takes its address."
        )

    def _serving(self) -> list[Worker]:
        with self._lock:
            infos = self._addresses()
            present = {(address, info["local_directory"]): info for address, info in infos.items()}
            new = [key for key in present if key not in self._known]
            if new:
                addresses = [address for address, _ in new]
                answers = self.client.run(tasks.describe, workers=addresses, on_error="return")
                for key in sorted(new, key=lambda key: str(present[key]["name"])):
                    address, _ = key
                    self._known[key] = self._joined(address, present[key], answers.get(address))
            return [worker for key, worker in self._known.items() if worker and key in present]

    def _joined(self, address: str, info: dict[str, Any], about: object) -> Worker | None:
        name = f"worker-{len(self._known) + 1}" if "://" in str(info["name"]) else str(info["name"])
        theirs = "no regbisect that can serve"
        if isinstance(about, Description):
            if about.version == __version__:
                marks = frozenset(map(str.lower, info["resources"]))
                return Worker(address, info["local_directory"], name, marks, about)
            theirs = f"regbisect {about.version}"
        self.tell(Message("worker_refused", (str(info["name"]), theirs, __version__)))
        return None


def _is_open_to_others(address: str) -> bool:
    """Whether traffic to this scheduler leaves the machine without encryption."""
    scheme, _, place = address.rpartition("://")
    host = place.rsplit(":", 1)[0].strip("[]")
    is_here = host in ("localhost", "::1") or host.startswith("127.")
    return not is_here and scheme not in ("tls", "wss", "inproc")
