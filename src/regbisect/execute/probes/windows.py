"""Any vendor on Windows, through the scheduler's performance counters."""

import ctypes
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from ctypes import byref, c_int64, c_uint32, c_void_p, c_wchar_p
from typing import Any

from regbisect.domain.target import Gpu
from regbisect.execute.probes.probe import Counters, Memory, Pids, Probe, Unavailable

_MORE_DATA = 0x800007D2
RUNNING_TIME = r"\GPU Engine(*)\Running Time"
DEDICATED_USAGE = r"\GPU Process Memory(*)\Dedicated Usage"
SHARED_USAGE = r"\GPU Process Memory(*)\Shared Usage"  # An integrated GPU may have no other.
_TICK = 100e-9
_VENDORS: dict[str, Gpu] = {"nvidia": "nvidia", "amd|radeon": "amd", "intel": "intel"}
_DISPLAY_CLASS = "{4d36e968-e325-11ce-bfc1-08002be10318}"
_PRESENT_IN_CLASS = 0x100 | 0x200
_SYSTEM = r"SYSTEM\CurrentControlSet"
Instances = Callable[[], list[tuple[str, int]]]


class _RawCounter(ctypes.Structure):
    _fields_ = (
        ("status", c_uint32),
        ("stamp", c_uint32 * 2),
        ("first", c_int64),
        ("second", c_int64),
        ("count", c_uint32),
    )


class _RawItem(ctypes.Structure):
    _fields_ = (("name", c_wchar_p), ("value", _RawCounter))


def _library() -> Any:
    if sys.platform == "win32":
        return ctypes.WinDLL("pdh")
    raise Unavailable("not Windows")


class Query:
    """A call of the query returns the raw value of every instance of one counter."""

    def __init__(self, path: str) -> None:
        self._pdh = _library()
        self._query, self._counter = c_void_p(), c_void_p()
        status = self._pdh.PdhOpenQueryW(None, None, byref(self._query))
        if not status:
            # The plain function would want the name in the system's language.
            status = self._pdh.PdhAddEnglishCounterW(self._query, path, None, byref(self._counter))
        if status:
            raise Unavailable(f"no counter {path} (status {status & 0xFFFFFFFF:#x})")

    def __call__(self) -> list[tuple[str, int]]:
        size, count = c_uint32(), c_uint32()
        read = self._pdh.PdhGetRawCounterArrayW
        self._pdh.PdhCollectQueryData(self._query)
        if read(self._counter, byref(size), byref(count), None) & 0xFFFFFFFF != _MORE_DATA:
            return []
        buffer = ctypes.create_string_buffer(size.value)
        if status := read(self._counter, byref(size), byref(count), buffer):
            raise Unavailable(f"reading the counters failed (status {status & 0xFFFFFFFF:#x})")
        items = (_RawItem * count.value).from_buffer(buffer)
        return [(item.name, item.value.first) for item in items if item.value.status <= 1]


def _present_devices() -> list[str]:
    """The registry also keeps the adapters that were taken out."""
    listing = ctypes.create_unicode_buffer(1 << 14)
    if sys.platform == "win32":
        ctypes.windll.cfgmgr32.CM_Get_Device_ID_ListW(
            _DISPLAY_CLASS, listing, len(listing), _PRESENT_IN_CLASS
        )
    return [device for device in "".join(listing).split("\0") if device]


def _registry(path: str, name: str) -> str:
    if sys.platform == "win32":
        import winreg

        with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, rf"{_SYSTEM}\{path}") as key:
            return str(winreg.QueryValueEx(key, name)[0])
    raise FileNotFoundError(path)


def _adapters() -> list[str]:
    names = []
    for device in _present_devices():
        with suppress(OSError):
            driver = _registry(rf"Enum\{device}", "Driver")
            key = rf"Control\Class\{driver}"
            names.append(
                f"{_registry(key, 'DriverDesc')}, driver {_registry(key, 'DriverVersion')}"
            )
    return names


class Windows(Probe):
    name = "Windows counters"
    interval = 0.05

    def __init__(
        self,
        query: Callable[[str], Instances] = Query,
        adapters: Callable[[], list[str]] = _adapters,
    ) -> None:
        known = [
            (vendor, name)
            for pattern, vendor in _VENDORS.items()
            for name in adapters()
            if re.search(pattern, name, re.IGNORECASE)
        ]
        if not known:
            raise Unavailable("no NVIDIA, AMD or Intel display adapter")
        self.vendor: Gpu | None = known[0][0]
        self.gpus = tuple(name for _, name in known)
        self._running_time = query(RUNNING_TIME)
        self._dedicated_usage = query(DEDICATED_USAGE)
        self._shared_usage = query(SHARED_USAGE)
        self._counters = Counters()

    def busy(self, pids: Pids) -> float:
        """Drivers name their engines freely, so all count but the one that copies."""
        if not pids:
            raise Unavailable("the server runs in a virtual machine, out of the counters' sight")
        engines = _of(pids, self._running_time())
        return self._counters.share(
            {name: ticks * _TICK for name, ticks in engines if "engtype_copy" not in name}
        )

    def memory(self, pids: Pids) -> Memory:
        dedicated, shared = (
            sum(size for _, size in _of(pids, usage()))
            for usage in (self._dedicated_usage, self._shared_usage)
        )
        why = "the server holds no GPU memory"
        return Memory((dedicated + shared) / 1e6 or None, why_absent=why, shared_mb=shared / 1e6)

    def raw(self, pids: Pids) -> Any:
        instances = [*self._running_time(), *self._dedicated_usage(), *self._shared_usage()]
        return [instance for instance in instances if instance[1]]


def _of(pids: Pids, instances: list[tuple[str, int]]) -> Iterator[tuple[str, int]]:
    prefixes = tuple(f"pid_{pid}_" for pid in pids)
    return ((name.lower(), value) for name, value in instances if name.lower().startswith(prefixes))
