"""Finds the GPU interfaces that work on this machine."""

import sys
from collections.abc import Callable

from regbisect.execute.probes.amdgpu import Amdgpu
from regbisect.execute.probes.apple import Apple
from regbisect.execute.probes.fdinfo import Fdinfo
from regbisect.execute.probes.nvml import Nvml
from regbisect.execute.probes.probe import Probe, Unavailable
from regbisect.execute.probes.windows import Windows

# The first that works is used. Counters per process are finer than a device's averages.
_BY_PLATFORM: dict[str, dict[str, Callable[[], Probe]]] = {
    "linux": {Nvml.name: Nvml, Fdinfo.name: Fdinfo, Amdgpu.name: Amdgpu},
    "win32": {Windows.name: Windows, Nvml.name: Nvml},
    "darwin": {Apple.name: Apple},
}


def survey() -> dict[str, Probe | str]:
    """Each interface of this platform, or why it does not work."""
    found: dict[str, Probe | str] = {}
    for name, create in _BY_PLATFORM.get(sys.platform, {}).items():
        try:
            found[name] = create()
        except (Unavailable, OSError) as error:
            found[name] = str(error)
    return found


def detect() -> list[Probe]:
    return [probe for probe in survey().values() if not isinstance(probe, str)]
