"""A process and all that it starts, orphans included."""

import os
import signal
import subprocess
import sys
import threading
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from regbisect.execute.runtimes.ownership import OWN_GROUP, OWNER, held
from regbisect.execute.runtimes.watchdog import MARK


class Tree:
    """Members share the root's process group or carry its mark in their environment."""

    def __init__(
        self,
        command: Sequence[str] | str,
        folder: Path,
        env: Mapping[str, str],
        log: Path,
        output: Path | None,
    ) -> None:
        self._mark = f"{OWNER}-{uuid.uuid4().hex[:8]}"
        self._strangers = set(psutil.pids())
        self._members: dict[int, psutil.Process] = {}
        self._lock = threading.Lock()
        self._killed = False
        with log.open("ab") as errors, (output or log).open("ab") as results:
            self.started = time.perf_counter()
            self.root = subprocess.Popen(
                command,
                shell=isinstance(command, str),
                cwd=folder,
                env={**env, MARK: self._mark},
                stdin=subprocess.DEVNULL,
                stdout=results,
                stderr=errors,
                start_new_session=True,
                creationflags=OWN_GROUP,
            )

    def ending(self) -> str | None:
        status = self.root.poll()
        if status is None:
            return None
        if status >= 0:
            return f"exited with status {status}"
        cause = ", as happens when memory runs out" if status == -9 else ""
        return f"was killed by signal {-status} ({signal.strsignal(-status)}){cause}"

    def processes(self) -> list[psutil.Process]:
        with self._lock:
            current = set(psutil.pids())
            self._strangers &= current
            for pid in current - self._strangers - set(self._members):
                with suppress(psutil.NoSuchProcess):
                    process = psutil.Process(pid)
                    if self._is_ours(process):
                        self._members[pid] = process
                    else:
                        self._strangers.add(pid)
            self._members = {pid: member for pid, member in self._members.items() if pid in current}
            return list(self._members.values())

    def kill(self) -> None:
        """Returns once all are gone, so that the next launch has the machine to itself."""
        if self._killed:
            return
        deadline = time.monotonic() + 30
        while (alive := list(filter(_is_alive, self.processes()))) and time.monotonic() < deadline:
            for process in alive:
                with suppress(psutil.Error):
                    process.kill()
            time.sleep(0.002)
        self.root.kill()
        self.root.wait()
        self._killed = True

    def _is_ours(self, process: psutil.Process) -> bool:
        with suppress(psutil.AccessDenied, OSError):
            if sys.platform != "win32" and os.getsid(process.pid) == self.root.pid:
                return True
            if process.pid == self.root.pid or process.ppid() in self._members:
                return True
            return process.environ().get(MARK) == self._mark
        return False


@contextmanager
def spawn(
    command: Sequence[str] | str,
    folder: Path,
    env: Mapping[str, str],
    log: Path,
    output: Path | None = None,
) -> Iterator[Tree]:
    """A string runs in the shell. Standard output joins the log unless `output` is given."""
    with held("starting", uuid.uuid4().hex):
        tree = Tree(command, folder, env, log, output)
        with held("group", tree.root.pid):
            try:
                yield tree
            finally:
                tree.kill()


def _is_alive(process: psutil.Process) -> bool:
    try:
        # A zombie's other threads may still be giving back its memory and its ports.
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    except psutil.Error:
        return False
