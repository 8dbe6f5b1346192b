"""Where a launch's processor time goes: perf for native code, py-spy for Python."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import sysconfig
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from regbisect.domain.launch import Stacks
from regbisect.errors import NoProfiler
from regbisect.execute.profilers import stacks
from regbisect.execute.runtimes.tree import spawn
from regbisect.files import logs

_PERF_HERTZ, _SPY_HERTZ = 997, 200
_SPY = f"record --subprocesses --nonblocking --nolineno --full-filenames -f raw -r {_SPY_HERTZ}"
_PERF = (
    f"record -e cpu-clock -F {_PERF_HERTZ} -g -k CLOCK_MONOTONIC --no-buildid --no-buildid-cache"
    " --no-bpf-event"  # Listening for those events delays perf's exit by a second.
)
Spans = Sequence[tuple[float, float]]


class Profiler:
    """A profiler keeps its files in `folder`."""

    def __init__(self, folder: Path, *, is_python: bool) -> None:
        self._is_python, self._data, self._log = is_python, folder / "samples", folder / "log"
        if is_python:
            spy = shutil.which("py-spy", path=sysconfig.get_path("scripts")) or "py-spy"
            self._command = [spy, *_SPY.split(), "--output", str(self._data)]
        else:
            self._command = ["perf", *_PERF.split(), "-o", str(self._data)]
        if sys.platform == "win32" or not (is_python or sys.platform == "linux"):
            raise NoProfiler(
                "profiles are not taken on this system",
                "Run `regbisect explain` on Linux or in WSL.",
            )
        if not shutil.which(self._command[0]):
            raise NoProfiler(
                f"{self._command[0]} is not installed",
                "Install it: Debian calls perf `linux-perf`.",
            )

    def around(self, command: str) -> str:
        return shlex.join([*self._command, "--", "/bin/sh", "-c", command])

    @contextmanager
    def attached(self, processes: Sequence[psutil.Process]) -> Iterator[None]:
        pids = sorted(process.pid for process in processes)
        chosen = ["--pid", str(pids[0]) if self._is_python else ",".join(map(str, pids))]
        with spawn([*self._command, *chosen], self._data.parent, os.environ, self._log) as tree:
            first_written = self._log if self._is_python else self._data
            for _ in range(500):
                if (first_written.exists() and first_written.stat().st_size) or tree.ending():
                    break
                time.sleep(0.01)
            time.sleep(0.2)
            yield
            tree.root.send_signal(signal.SIGINT)
            with suppress(subprocess.TimeoutExpired):
                tree.root.wait(60)

    def read(self, log: Path | None = None, in_flight: Spans | None = None) -> Stacks | None:
        """Returns None if py-spy came too late. It has no times, but skips idle threads."""
        if not (self._data.exists() and self._data.stat().st_size):
            said = logs.trim(log or self._log)
            if self._is_python and "No python processes" in said:
                return None
            if self._is_python and ("No stack counts" in said or "Samples: 0 Errors: 0" in said):
                return {}
            if re.search("elevated permissions|perf_event_paranoid|Permission denied", said):
                raise NoProfiler("this system lets no profiler attach", self._remedy)
            raise NoProfiler(logs.explain("the profiler failed:", said).replace("\n", " ")[:300])
        if self._is_python:
            return stacks.of_py_spy(self._data.read_text("utf-8", "replace"), 1000 / _SPY_HERTZ)
        # From Linux 6.4 an address is that at run time, and `dsoff` has the offset in the file.
        for fields in ("time,ip,sym,dso,dsoff", "time,ip,sym,dso"):
            if folded := self._script(fields, in_flight):
                break
        return folded

    @property
    def _remedy(self) -> str:
        if sys.platform == "darwin":
            return "Run it with sudo."
        setting = "yama.ptrace_scope=0" if self._is_python else "perf_event_paranoid=2"
        return f"Run as root, or set kernel.{setting}. A container's server needs root."

    def _script(self, fields: str, in_flight: Spans | None) -> Stacks:
        """A perf that does not know a field prints no samples."""
        with subprocess.Popen(
            ["perf", "script", "-i", str(self._data), "-F", fields, "--no-inline"],
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            encoding="utf-8",
            errors="replace",
        ) as script:
            return stacks.of_perf(script.stdout or (), 1000 / _PERF_HERTZ, in_flight)


def runs_python(processes: Sequence[psutil.Process]) -> bool:
    if not processes:
        raise NoProfiler(
            "the server's processes are out of our sight", "Use a source other than images."
        )
    first = min(processes, key=lambda process: process.pid)
    with suppress(psutil.Error):
        return "python" in Path(first.exe()).name.lower()
    with suppress(psutil.Error):  # Only the command line of another user's process is open.
        return any("python" in Path(word).name.lower() for word in first.cmdline()[:1])
    return False
