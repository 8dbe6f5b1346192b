"""The supply and the bench of a job on a cluster."""

import re
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from regbisect.artifacts.models import fetch
from regbisect.artifacts.sources.git.repository import git
from regbisect.artifacts.sources.git.tree import WorkTree
from regbisect.domain.events import Progress
from regbisect.domain.launch import Launch, Stacks, Trace, TracerName
from regbisect.domain.records import Joined, Obtained
from regbisect.domain.target import Program, Target
from regbisect.domain.workload import ModelFiles
from regbisect.errors import Changed, MachineError
from regbisect.jobs.cluster import parcels, tasks
from regbisect.jobs.cluster.tasks import Brief, Logs
from regbisect.jobs.cluster.workers import Worker, WorkerLost, Workers
from regbisect.jobs.lab.bench import Order, Round
from regbisect.jobs.lab.launcher import Launcher, ModelKey, model_key
from regbisect.jobs.lab.supply import Supply
from regbisect.search.order import TURN, balanced

T = TypeVar("T")
_PART = 32_000_000
_MOST_LOSSES = 5  # One build or one round may lose this many workers.


class Remote:
    """Rounds stay on one worker, since a search compares its launches over time. Only the rounds
    of a plain comparison, which are judged pair by pair, are shared among alike workers."""

    def __init__(self, workers: Workers, brief: Brief, local: Supply, launcher: Launcher) -> None:
        self._workers, self._brief, self._local, self._launcher = workers, brief, local, launcher
        self._journal = local.journal
        self._threads = ThreadPoolExecutor(256)
        self._fetches: dict[object, Future[Obtained]] = {}
        self._ahead: dict[object, Future[tuple[Worker, list[Launch]]]] = {}
        self._holders: dict[object, list[Worker]] = defaultdict(list)
        self._building: set[Worker] = set()
        self._models: dict[tuple[Worker, object], ModelFiles] = {}
        self._locks: dict[object, threading.Lock] = defaultdict(threading.Lock)
        self._idle = threading.Condition()
        workers.callback(self._close)

    def expect(self, targets: Sequence[Target]) -> None:
        for target in targets:
            if not (target.artifact_key in self._fetches or self._local.recorded(target)):
                self._fetches[target.artifact_key] = self._threads.submit(
                    self._despite_losses, self._fetch, target
                )

    def fetch(self, target: Target) -> Obtained:
        self.expect([target])
        return replace(self._fetches[target.artifact_key].result(), target=target.id)

    def play(self, orders: Sequence[Order], round: Round) -> Iterator[Launch]:
        wanted = frozenset(order.target.id for order in orders)
        if round.stage.kind == "run" and round.number:
            self._play_ahead(orders, round, wanted)
        if begun := self._ahead.pop((round.stage, round.number, wanted), None):
            worker, launches = begun.result()
        else:
            worker, launches = self._despite_losses(self._at_bench, 0, "play", orders, round)
        name, host = worker.name, worker.about.host
        if any(one.name == name and one.host != host for one in self._journal.of(Joined)):
            name = f"{name}-{host}"  # After a resume, another machine may go by an old name.
        self._journal.append_once(Joined(name, worker.about.machine, host))
        return (replace(launch, machine=name) for launch in launches)

    def _play_ahead(self, orders: Sequence[Order], round: Round, wanted: object) -> None:
        """Each alike worker gets a whole turn, so that the order is balanced on every one."""
        by_target = {order.target.id: order for order in orders}
        seed = self._brief.spec.verdicts.seed
        turns = round.number // TURN + len(self._measurers())
        for number in range(round.number, TURN * turns):
            if (round.stage, number, wanted) in self._ahead:
                continue
            own = [
                replace(order, log=order.log.replace("logs/", f"logs/{number}."))
                for order in map(by_target.__getitem__, balanced(by_target, number, seed))
            ]
            before = self._ahead.get((round.stage, number - 1, wanted)) if number % TURN else None
            self._ahead[round.stage, number, wanted] = self._threads.submit(
                self._play_after, before, own, replace(round, number=number)
            )

    def _play_after(
        self, before: Future[Any] | None, orders: Sequence[Order], round: Round
    ) -> tuple[Worker, list[Launch]]:
        if before:
            before.result()
        return self._despite_losses(self._at_bench, round.number // TURN, "play", orders, round)

    def profile(self, orders: Sequence[Order]) -> list[tuple[Stacks, float] | None]:
        return self._despite_losses(self._at_bench, 0, "profile", orders)[1]

    def trace(self, orders: Sequence[Order], tracer: TracerName) -> list[Trace]:
        return self._despite_losses(self._at_bench, 0, "trace", orders, tracer)[1]

    def help(self, orders: Sequence[Order]) -> list[str]:
        return self._despite_losses(self._at_bench, 0, "help", orders)[1]

    def _despite_losses(self, work: Callable[..., T], *arguments: Any) -> T:
        for _ in range(_MOST_LOSSES):
            with suppress(WorkerLost):
                return work(*arguments)
        raise MachineError(
            f"{_MOST_LOSSES} workers were lost over one task.",
            "See their logs; memory may have run out. Then resume.",
        )

    def _measurers(self) -> list[Worker]:
        return self._workers.measurers(self._journal.start.machine)

    def _fetch(self, target: Target) -> Obtained:
        """A commit is built by an idle worker whose builds fit; the one that measures goes last."""
        if target.revision.source == "local":
            return self._local.fetch(target)
        with self._idle:
            while True:
                home = self._measurers()[0]
                able = self._workers.builders(home) if target.revision.commit else [home]
                if idle := [one for one in able if one not in self._building]:
                    break
                self._idle.wait(1)
            worker = min(idle, key=lambda one: one == home)
            self._building.add(worker)
        try:
            return self._obtain_on(worker, target, None)
        finally:
            with self._idle:
                self._building.remove(worker)
                self._idle.notify_all()

    def _obtain_on(self, worker: Worker, target: Target, pinned: str | None) -> Obtained:
        if target.revision.commit:
            self._send_commit(worker, target.revision.commit)
        log = self._journal.log_name("build", target)
        obtained, logs = self._workers.call(worker, tasks.obtain, self._brief, target, pinned, log)
        self._keep(logs)
        if not obtained.failure:
            self._holders[target.artifact_key].append(worker)
        return obtained

    def _at_bench(
        self, turn: int, method: str, orders: Sequence[Order], *more: object
    ) -> tuple[Worker, list[Any]]:
        alike = self._measurers()
        worker = alike[turn % len(alike)]
        with self._locks[worker]:
            for order in orders:
                self._bring(worker, order.target)
            keys = {model_key(order.workload) for order in orders} & self._launcher.models.keys()
            models = {key: self._send_model(worker, key) for key in keys}
            results, logs = self._workers.call(
                worker, tasks.at_bench, self._brief, models, method, orders, *more
            )
        self._keep(logs)
        return worker, results

    def _bring(self, worker: Worker, target: Target) -> None:
        holders = self._holders[target.artifact_key]
        if worker in holders:
            return
        if target.revision.source == "local":
            self._send_program(worker, target)
            holders.append(worker)
        elif self._pass_on_build(worker, target):
            holders.append(worker)
        else:
            self._obtain_again(worker, target)

    def _send_program(self, worker: Worker, target: Target) -> None:
        program = self._local.artifact(target)
        assert isinstance(program, Program)
        packed = parcels.pack(program, whole=Path(target.revision.name).is_dir())
        (sent,) = self._workers.client.scatter([packed], hash=False)
        if not self._workers.call(worker, tasks.unpack, self._brief, target, sent):
            raise MachineError(
                f"{target.label} is too large to send, or links to files outside itself.",
                "Name a smaller folder that holds all it needs.",
            )

    def _pass_on_build(self, worker: Worker, target: Target) -> bool:
        """Returns whether the build could travel here from the worker that made it."""
        workers, holders = self._workers, self._holders[target.artifact_key]
        builders = [one for one in holders if one.about.platform == worker.about.platform]
        if builders and target.revision.commit:
            with suppress(WorkerLost):
                packed = workers.submit(builders[0], tasks.pack, self._brief, target)
                unpacked = workers.submit(worker, tasks.unpack, self._brief, target, packed)
                return bool(workers.wait(worker, unpacked, builders[0]).result())
        return False

    def _obtain_again(self, worker: Worker, target: Target) -> None:
        recorded = self._local.recorded(target)
        assert recorded
        again = self._obtain_on(worker, target, recorded.digest)
        if again.failure:
            cause = f"{worker.name} cannot get {target.label}: {again.failure}"
            raise MachineError(cause, "Fix that, then resume.")
        if again.digest != recorded.digest:
            raise Changed(target.revision.label)

    def _send_commit(self, worker: Worker, commit: str) -> None:
        """Sends the commit's tree alone, and of that only what the worker lacks."""
        repository, name = self._local.context.repository, self._brief.spec.sources.repo
        assert repository
        if repository.is_partial:
            with self._locks["tree"], WorkTree(repository).at(commit):
                pass  # Checking the commit out fetches its files.
        only_its_tree = ("--objects", "--no-object-names", "--no-walk", "--missing=allow-any")
        listed = git(repository.ours, "rev-list", *only_its_tree, commit)
        lacking = self._workers.call(worker, parcels.lacking_objects, name, listed.split())
        pack = b""
        if lacking:
            ids = "\n".join(lacking).encode()
            pack = parcels.binary_git(repository.ours, "pack-objects", "--stdout", "-q", stdin=ids)
        self._workers.call(
            worker, parcels.receive_objects, name, commit, pack, repository.sparse_patterns()
        )

    def _send_model(self, worker: Worker, key: ModelKey) -> ModelFiles:
        if (worker, key) not in self._models:
            model = self._launcher.models[key]
            files = {
                Path(name, file.relative_to(place)).as_posix(): file
                for name, place in model.files.items()
                for file in (place.rglob("*") if place.is_dir() else [place])
                if file.is_file()
            }
            by_digest = {self._digest(file): file for file in files.values()}
            for digest in self._workers.call(worker, parcels.lacking_files, [*by_digest]):
                size = by_digest[digest].stat().st_size
                with by_digest[digest].open("rb") as stream:
                    for offset in (*range(0, size, _PART), size):
                        self._workers.call(
                            worker, parcels.receive_part, digest, offset, stream.read(_PART)
                        )
            self._models[worker, key] = replace(
                model, files={name: Path(self._digest(file)) for name, file in files.items()}
            )
        return self._models[worker, key]

    def _digest(self, file: Path) -> str:
        if named := re.fullmatch(r"sha256-([\da-f]{64})", file.name):
            return named[1]
        return fetch.known_sha256(file, self._local.context.cache, Progress())

    def _keep(self, logs: Logs) -> None:
        for name, content in logs.items():
            (self._journal.folder / "logs" / Path(name).name).write_bytes(content)

    def _close(self) -> None:
        self._workers.closing.set()
        self._threads.shutdown(wait=False, cancel_futures=True)
        with suppress(Exception):  # The scheduler may be gone, and the workers then clear up later.
            self._workers.client.run(
                tasks.close, self._brief.job, on_error="ignore", callback_timeout=2
            )


class RemoteSupply(Supply):
    remote: Remote

    def expect(self, targets: Sequence[Target]) -> None:
        self.remote.expect(targets)

    def fetch(self, target: Target) -> Obtained:
        return self.remote.fetch(target)
