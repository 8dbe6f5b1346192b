"""NVIDIA, through the driver's management library."""

from collections.abc import Callable
from typing import Any

import pynvml

from regbisect.domain.target import Gpu
from regbisect.execute.probes.probe import Memory, Pids, Unavailable

_THROTTLING = 0x04 | 0x08 | 0x20 | 0x40 | 0x80  # power cap, slowdown, thermal twice, power brake


class Nvml:
    name = "NVML"
    vendor: Gpu | None = "nvidia"
    interval = 0.02
    windowed = True

    def __init__(self) -> None:
        self._in_use: list[Any] = []
        try:
            pynvml.nvmlInit()
            indices = range(pynvml.nvmlDeviceGetCount())
            self._devices = [pynvml.nvmlDeviceGetHandleByIndex(index) for index in indices]
            driver = pynvml.nvmlSystemGetDriverVersion()
            names = map(pynvml.nvmlDeviceGetName, self._devices)
            self.gpus = tuple(f"{name}, driver {driver}" for name in names)
        except pynvml.NVMLError as error:
            raise Unavailable(f"no NVIDIA driver ({error})") from None
        if not self._devices:
            raise Unavailable("the NVIDIA driver sees no GPU")

    def busy(self, pids: Pids) -> float:
        """With several GPUs, those where the server was last seen to hold memory."""
        rates = map(pynvml.nvmlDeviceGetUtilizationRates, self._in_use or self._devices)
        return float(max(rate.gpu for rate in rates)) / 100

    def memory(self, pids: Pids) -> Memory:
        held = [_held(device, pids) for device in self._devices]
        self._in_use = [device for device, size in zip(self._devices, held, strict=True) if size]
        totals = [_or_none(pynvml.nvmlDeviceGetMemoryInfo, device) for device in self._devices]
        reasons = map(_clock_reasons, self._devices)
        return Memory(
            used_mb=sum(held) / 1e6 if any(held) else None,
            free_mb=sum(total.free for total in totals) / 1e6 if all(totals) else None,
            throttled=any(reason & _THROTTLING for reason in reasons),
            why_absent="the driver attributes no GPU memory to the server's processes",
        )

    def raw(self, pids: Pids) -> Any:
        return [
            {
                "utilisation": str(_or_none(pynvml.nvmlDeviceGetUtilizationRates, device)),
                "memory": str(_or_none(pynvml.nvmlDeviceGetMemoryInfo, device)),
                "clock reasons": _clock_reasons(device),
                "processes": _processes(device),
            }
            for device in self._devices
        ]


def _or_none(query: Callable[[Any], Any], device: Any) -> Any:
    try:
        return query(device)
    except (pynvml.NVMLError, pynvml.NVMLLibraryMismatchError):  # the latter on older drivers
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
    running = [each for query in queries for each in _or_none(query, device) or []]
    return {each.pid: each.usedGpuMemory or 0 for each in running}


def _held(device: Any, pids: Pids) -> int:
    return sum(size for pid, size in _processes(device).items() if pid in pids)
