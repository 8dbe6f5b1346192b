"""The few calls to Windows' performance data helper that the probe needs."""

import ctypes
import sys
from ctypes import byref, c_int64, c_uint32, c_void_p, c_wchar_p
from typing import Any

from regbisect.execute.probes.probe import Unavailable

_MORE_DATA = 0x800007D2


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
    """Call it for the raw value of every instance of one counter."""

    def __init__(self, path: str) -> None:
        self._pdh = _library()
        self._query, self._counter = c_void_p(), c_void_p()
        # The plain function would want the name in the system's language.
        status = self._pdh.PdhOpenQueryW(None, None, byref(self._query))
        add = self._pdh.PdhAddEnglishCounterW
        if status := status or add(self._query, path, None, byref(self._counter)):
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
