"""Apple silicon, through the GPU time that the I/O registry keeps for each client."""

import ctypes
import plistlib
import subprocess
import sys
import time
from collections.abc import Callable
from functools import cache
from typing import Any

from regbisect.domain.target import Gpu
from regbisect.execute.probes.probe import Counters, Memory, Pids, Probe, Unavailable

_QUICK = 0.004  # Polls may take 2% of a core, so slower calls lie over 200 ms apart.
_USAGE_WORDS, _FOOTPRINT_WORD = 12, 9  # The word is `ri_phys_footprint` in `rusage_info_v0`.


@cache
def _libproc() -> ctypes.CDLL | None:
    return ctypes.CDLL("/usr/lib/libproc.dylib") if sys.platform == "darwin" else None


def footprint(pid: int) -> int:
    """The bytes that macOS charges to a process. It is zero elsewhere, or if the call fails."""
    usage = (ctypes.c_uint64 * _USAGE_WORDS)()
    if library := _libproc():
        library.proc_pid_rusage(pid, 0, usage)
    return int(usage[_FOOTPRINT_WORD])


def _ioreg(kind: str) -> bytes:
    command = ["/usr/sbin/ioreg", "-a", "-r", "-d1", "-c", kind]
    return subprocess.run(command, capture_output=True, timeout=10, check=False).stdout


class Apple(Probe):
    name = "Apple I/O registry"
    vendor: Gpu | None = "apple"
    interval = 0.05

    def __init__(self, ioreg: Callable[[str], bytes] = _ioreg) -> None:
        self._ioreg = ioreg
        self._counters = Counters()
        asked = time.perf_counter()
        accelerators = self._entries("AGXAccelerator")
        self.is_coarse = time.perf_counter() - asked > _QUICK
        self.gpus = tuple(str(each.get("model", "Apple GPU")) for each in accelerators)
        if not self.gpus:
            raise Unavailable("no Apple silicon GPU")

    def busy(self, pids: Pids) -> float:
        if not pids:
            raise Unavailable("containers have no GPU on macOS")
        creators = tuple(f"pid {pid}," for pid in pids)
        seconds = {
            client.get("IORegistryEntryID"): sum(
                usage.get("accumulatedGPUTime", 0) / 1e9 for usage in client.get("AppUsage", [])
            )
            for client in self._entries("AGXDeviceUserClient")
            if client.get("IOUserClientCreator", "").startswith(creators)
        }
        return self._counters.share(seconds)

    def memory(self, pids: Pids) -> Memory:
        return Memory(why_absent="memory is unified on this Mac, so see rss")

    def raw(self, pids: Pids) -> Any:
        keys = ("IORegistryEntryID", "IOUserClientCreator", "AppUsage")
        clients = self._entries("AGXDeviceUserClient")
        return [{key: each[key] for key in keys if key in each} for each in clients]

    def _entries(self, kind: str) -> list[dict[str, Any]]:
        listing = self._ioreg(kind)
        return list(plistlib.loads(listing)) if listing.strip() else []
