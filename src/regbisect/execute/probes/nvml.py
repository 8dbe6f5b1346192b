"""NVIDIA, through the driver's management library."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import psutil
import pynvml

from regbisect.domain.target import Gpu
from regbisect.execute.probes.probe import Memory, MemoryOnly, Pids, Probe, Unavailable, Window

WINDOW = Window(1 / 6, 1.0)  # NVIDIA documents these limits.
# Slowdown, thermal twice, power brake. The power cap (0x04) is ordinary under load.
_THROTTLING = 0x08 | 0x20 | 0x40 | 0x80
_SMALLEST_SERVER = 100e6  # A desktop's own use drifts by fewer bytes than this.
_RECORD_DELAY = 0.1  # A record may appear so many seconds after its stamp.


@dataclass
class _Device:
    handle: Any
    listed: dict[int, int] = field(default_factory=dict)  # process → bytes, or 0 if not given
    unclaimed_before: int | None = None
    ids_are_ours: bool = False  # Inside a container the driver may give the host's ids.
    gives_sizes: bool = False
    is_shared: bool = False
    by_process: bool = False  # The last reading was that of the server's own processes.
    records_rest: bool = False  # The driver has given a record of a period without work.
    records_server: bool = False  # The driver has given a record of a server's work.
    rate: int = 0
    rates: dict[int, int] = field(default_factory=dict)  # The newest period gave these, by process.
    stamp: int = 0  # The newest period has this stamp, in microseconds since 1970.
    read_at: float = 0

    def busy(self, pids: Pids) -> int:
        """Returns percent, from the server's own records where the driver gives them all.

        The device's figure misses short work: an H100's covers only half of the time.
        """
        before, self.rate = self.rate, pynvml.nvmlDeviceGetUtilizationRates(self.handle).gpu
        is_fresh = self.read_rates()
        has_stopped = before and not self.rate
        if has_stopped and not (is_fresh or self.records_rest):
            self.rates = {}  # This driver's last record would otherwise linger.
        working = {pid for pid, rate in self.rates.items() if rate and pid not in pids}
        # An id that is not listed may be the server's own, as the host knows it.
        attributable = bool(pids) and self.ids_are_ours and working <= self.listed.keys()
        self.is_shared |= attributable and bool(working)
        own = sum(rate for pid, rate in self.rates.items() if pid in pids)
        self.records_server |= bool(own)
        records_all = self.records_rest and self.records_server
        self.by_process = attributable and (self.is_shared or records_all)
        if not self.by_process:
            return self.rate
        if records_all:
            return min(own, 100)
        return min(own, self.rate)

    def read_rates(self) -> bool:
        """Whether a new period has ended. Drivers also hand out stale and impossible records."""
        now = time.time()
        # A record averages over all the time that we ask about, so a pause would dilute it.
        unread = max(self.read_at, now - WINDOW.longest) - _RECORD_DELAY
        since = max(self.stamp, int(unread * 1e6))
        self.read_at = now
        records = _or_none(pynvml.nvmlDeviceGetProcessUtilization, self.handle, since) or []
        fresh = [record for record in records if record.timeStamp > since and record.smUtil <= 100]
        if fresh:
            self.stamp = max(record.timeStamp for record in fresh)
            self.rates = {record.pid: record.smUtil for record in fresh if record.pid}
            self.records_rest |= not any(record.smUtil for record in fresh)
        elif now - self.stamp / 1e6 > WINDOW.longest + _RECORD_DELAY:
            self.rates = {}
        return bool(fresh)

    def read_memory(self, pids: Pids) -> Any:
        self.listed = _processes(self.handle)
        self.ids_are_ours |= self.lists(pids)
        self.gives_sizes |= any(map(self.listed.get, pids))
        return _or_none(pynvml.nvmlDeviceGetMemoryInfo, self.handle)

    def lists(self, pids: Pids) -> bool:
        return any(pid in self.listed for pid in pids)

    def unclaimed(self, used: int) -> int:
        """The bytes in use that no process in our sight accounts for."""
        return used - sum(size for pid, size in self.listed.items() if psutil.pid_exists(pid))

    def gained(self, total: Any) -> int:
        """The bytes gained since the launch began, if they are enough to be a server."""
        if self.gives_sizes or not total or self.unclaimed_before is None:
            return 0
        gain = self.unclaimed(total.used) - self.unclaimed_before
        return gain if gain > _SMALLEST_SERVER else 0


class Nvml(Probe):
    name = "NVML"
    vendor: Gpu | None = "nvidia"
    interval = 0.02
    window = WINDOW

    def __init__(self) -> None:
        self._in_use: list[_Device] = []
        try:
            pynvml.nvmlInit()
            indices = range(pynvml.nvmlDeviceGetCount())
            handles = [_or_none(pynvml.nvmlDeviceGetHandleByIndex, index) for index in indices]
            self._devices = [_Device(handle) for handle in handles if handle]
            driver = pynvml.nvmlSystemGetDriverVersion()
        except pynvml.NVMLError as error:
            raise Unavailable(f"no NVIDIA driver ({error})") from None
        if not self._devices:
            refused = " that this user may read" if handles else ""
            raise Unavailable(f"the NVIDIA driver sees no GPU{refused}")
        names = (_or_none(pynvml.nvmlDeviceGetName, device.handle) for device in self._devices)
        self.gpus = tuple(f"{name or 'NVIDIA GPU'}, driver {driver}" for name in names)

    def power_limits(self) -> list[str]:
        limits = (
            _or_none(pynvml.nvmlDeviceGetEnforcedPowerLimit, one.handle) for one in self._devices
        )
        return [f"{milliwatts / 1000:.0f} W" for milliwatts in limits if milliwatts]

    def begin(self) -> None:
        self._in_use = []
        for device in self._devices:
            total = device.read_memory(())
            device.unclaimed_before = device.unclaimed(total.used) if total else None

    def busy(self, pids: Pids) -> float:
        """Of several GPUs, only those count where the server was last seen."""
        rates, errors = [], []
        devices = self._in_use or self._devices
        for device in devices:
            try:
                rates.append(device.busy(pids))
            except pynvml.NVMLError as error:
                errors.append(error)
        self.basis = hash(tuple((id(device), device.by_process) for device in devices))
        if rates:
            return max(rates) / 100
        if errors[0].value == pynvml.NVML_ERROR_NOT_SUPPORTED:
            raise MemoryOnly("the NVIDIA driver reports no utilisation for this GPU, as under MIG")
        raise errors[0]

    def memory(self, pids: Pids) -> Memory:
        """WSL2 gives no sizes, and a container may get the host's ids. Then the gain counts."""
        totals = [(device, device.read_memory(pids)) for device in self._devices]
        held = sum(device.listed.get(pid, 0) for device in self._devices for pid in pids)
        gains = [] if held else [(device, device.gained(total)) for device, total in totals]
        listing = [device for device in self._devices if device.lists(pids)]
        self._in_use = listing or [device for device, gain in gains if gain]
        gained = sum(gain for device, gain in gains if device in self._in_use)
        free = [total.free for _, total in totals if total]
        return Memory(
            used_mb=(held or gained) / 1e6 or None,
            free_mb=sum(free) / 1e6 if free else None,
            throttled=any(_clock_reasons(device.handle) & _THROTTLING for device in self._in_use),
            why_absent="the driver attributes no GPU memory to the server's processes",
            estimated=bool(gained),
        )

    def raw(self, pids: Pids) -> Any:
        for device in self._devices:
            device.read_rates()
        return [
            {
                "utilisation": str(_or_none(pynvml.nvmlDeviceGetUtilizationRates, device.handle)),
                "memory": str(_or_none(pynvml.nvmlDeviceGetMemoryInfo, device.handle)),
                "clock reasons": _clock_reasons(device.handle),
                "processes": _processes(device.handle),
                "process utilisation": {"stamp": device.stamp, "rates": device.rates},
            }
            for device in self._devices
        ]


def free_shares() -> list[float]:
    """Returns the share of each GPU's memory that is free, or nothing if that is not known."""
    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
        totals = map(pynvml.nvmlDeviceGetMemoryInfo, handles)
        return [total.free / total.total for total in totals if total.total]
    return []


@cache
def cuda_version() -> tuple[int, int] | None:
    """The newest CUDA that this machine's driver runs."""
    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        major, rest = divmod(pynvml.nvmlSystemGetCudaDriverVersion(), 1000)
        return major, rest // 10
    return None


def _or_none(query: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return query(*arguments)
    except (pynvml.NVMLError, pynvml.NVMLLibraryMismatchError):  # Old drivers raise the latter.
        return None


def _clock_reasons(device: Any) -> int:
    current = _or_none(pynvml.nvmlDeviceGetCurrentClocksEventReasons, device)
    return int(current or _or_none(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons, device) or 0)


def _processes(device: Any) -> dict[int, int]:
    """Vulkan contexts count as graphics."""
    queries = (
        pynvml.nvmlDeviceGetComputeRunningProcesses,
        pynvml.nvmlDeviceGetGraphicsRunningProcesses,
    )
    running = [process for query in queries for process in _or_none(query, device) or []]
    return {process.pid: process.usedGpuMemory or 0 for process in running}
