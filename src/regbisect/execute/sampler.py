"""Samples a server's process tree and the GPU in the background, in bounded memory."""

import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from statistics import fmean
from typing import Self

import psutil

from regbisect.domain.launch import Timeline
from regbisect.execute.gpu import GpuWatch
from regbisect.execute.probes import apple, machine

_ROW_SECONDS = 0.05
_TREE_SECONDS = 0.1
_MOST_ROWS = 400
_FEWEST_THROTTLED = 2  # A single throttled reading can be a change of clocks.
OUT_OF_SIGHT = "the server's processes run in a virtual machine, out of our sight"
Row = dict[str, float]


class Sampler:
    def __init__(
        self, tree: Callable[[], list[psutil.Process]], gpu: GpuWatch, zero: float
    ) -> None:
        self.gpu = gpu
        self.peaks: Row = {}
        self.latest: Row = {}
        self.gauges: Row = {}
        self.absent: dict[str, str] = {}
        self._tree = tree
        self._zero = zero
        self._processes: list[psutil.Process] = []
        self._cpu_seconds: dict[int, float] = {}
        self._rows: list[Row] = []
        self._pending: list[Row] = []
        self._stride = 1
        self._throttled = 0
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self) -> Self:
        self.find_processes()
        self._before = (time.perf_counter(), _others_cpu() - self._tree_cpu())
        self._swapped_before = machine.swapped_in()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join()
        if not self.absent:  # The launch was over before the first reading.
            self.memory()
        self.gauges["usable_cores"] = machine.usable_cores()
        if swapped := machine.swapped_in() - self._swapped_before:
            self.gauges["swapped_in_mb"] = round(swapped / 1e6, 1)
        elapsed = time.perf_counter() - self._before[0]
        if self._processes and elapsed > 0.5:
            others = _others_cpu() - self._tree_cpu() - self._before[1]
            self.gauges["other_cpu_cores"] = round(max(0, others / elapsed), 2)

    def find_processes(self) -> None:
        self._processes = self._tree()

    def memory(self) -> Row:
        """Megabytes now, under the names of the metrics."""
        resident = 0
        for process in self._processes:
            with suppress(psutil.Error):
                # On a Mac, RSS leaves out Metal's buffers, and the footprint mapped weights.
                resident += max(process.memory_info().rss, apple.footprint(process.pid))
        gpu = self.gpu.memory([process.pid for process in self._processes])
        self.absent = {"rss": OUT_OF_SIGHT, "vram": gpu.why_absent}
        if gpu.free_mb is not None:
            self.gauges["free_vram_mb"] = min(gpu.free_mb, self.gauges.get("free_vram_mb", 1e12))
        self._throttled += gpu.throttled
        if self._throttled >= _FEWEST_THROTTLED:
            self.gauges["throttled"] = 1
        if gpu.used_mb and gpu.used_mb > self.peaks.get("vram", 0):
            about = {"shared_vram_mb": gpu.shared_mb, "vram_estimated": float(gpu.estimated)}
            self.gauges |= {name: of for name, of in about.items() if of or name in self.gauges}
        sizes = {"rss": resident / 1e6, "vram": gpu.used_mb}
        known = {name: size for name, size in sizes.items() if size}
        self.peaks |= {name: max(size, self.peaks.get(name, 0)) for name, size in known.items()}
        self.latest = known
        return known

    def timeline(self) -> Timeline | None:
        rows = self._rows + ([_merged(self._pending)] if self._pending else [])
        names = sorted({name for row in rows for name in row} - {"seconds"})
        columns = {name: tuple(round(row.get(name, 0), 1) for row in rows) for name in names}
        return Timeline(tuple(round(row["seconds"], 3) for row in rows), columns) if names else None

    def _run(self) -> None:
        row_at = tree_at = time.perf_counter()
        memory_due = 0.0
        cpu, busy, share = self._tree_cpu(), [], None
        pause = self.gpu.interval  # A costly probe is polled less often than rows are taken.
        while not self._stop.wait(step := min(_ROW_SECONDS, pause)):
            pause -= step
            if pause <= 0:
                share = self.gpu.poll([process.pid for process in self._processes])
                pause = self.gpu.interval
            if share is not None:
                busy.append(100 * share)
            now = time.perf_counter()
            if now - tree_at > _TREE_SECONDS:
                self.find_processes()
                tree_at = now
            if now - row_at >= _ROW_SECONDS:
                before, cpu = cpu, self._tree_cpu()
                if now >= memory_due:
                    self.memory()
                    memory_due = now + self.gpu.memory_interval
                row = {"seconds": now - self._zero, **self.latest}
                if self._processes:
                    # A process that was found late brings all its earlier time with it.
                    row["cpu"] = 100 * min((cpu - before) / (now - row_at), os.cpu_count() or 1)
                if busy:
                    row["gpu_busy"] = fmean(busy)
                self._add(row)
                row_at, busy = now, []

    def _add(self, row: Row) -> None:
        """A full timeline halves its resolution."""
        self._pending.append(row)
        if len(self._pending) == self._stride:
            self._rows.append(_merged(self._pending))
            self._pending = []
        if len(self._rows) == _MOST_ROWS:
            self._rows = [_merged(self._rows[at : at + 2]) for at in range(0, _MOST_ROWS, 2)]
            self._stride *= 2

    def _tree_cpu(self) -> float:
        for process in self._processes:
            with suppress(psutil.Error):
                self._cpu_seconds[process.pid] = sum(process.cpu_times()[:2])
        return sum(list(self._cpu_seconds.values()))


def no_sampler() -> Sampler:
    return Sampler(list, GpuWatch([], keep_samples=False), 0)


def _merged(rows: list[Row]) -> Row:
    columns = defaultdict(list)
    for row in rows:
        for name, value in row.items():
            columns[name].append(value)
    shares = ("cpu", "gpu_busy")
    return {
        name: fmean(values) if name in shares else max(values) for name, values in columns.items()
    }


def busy_cores(seconds: float) -> float:
    """How many cores other programs keep busy, over the next moment."""
    before = _others_cpu()
    time.sleep(seconds)
    return (_others_cpu() - before) / seconds


def _others_cpu() -> float:
    """The processor time of everything but this process and the programs that it has run."""
    times = psutil.cpu_times()
    return times.user + times.system + getattr(times, "nice", 0.0) - sum(os.times()[:4])
