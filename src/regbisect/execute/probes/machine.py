"""This machine, as a report describes it."""

import math
import mmap
import os
import platform
import re
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

from regbisect.domain.result import Machine
from regbisect.execute.probes.probe import Probe


def describe(probes: Sequence[Probe]) -> Machine:
    by_vendor = {probe.vendor: probe.gpus for probe in reversed(probes)}
    return Machine(
        system=f"{platform.system()} {platform.release()}",
        architecture=platform.machine(),
        cpu=_processor(),
        cores=psutil.cpu_count() or 1,
        memory_gb=round(psutil.virtual_memory().total / 2**30),
        gpus=tuple(sorted(name for names in by_vendor.values() for name in names)),
    )


def conditions(probes: Sequence[Probe]) -> dict[str, str]:
    """All that we know of what could make one build measure differently."""
    machine = describe(probes)
    known = {
        "kernel": machine.system,
        "processor": f"{machine.cpu}, {usable_cores()} cores",
        "memory": f"{machine.memory_gb} GB",
        "GPU and driver": "; ".join(machine.gpus),
        "power limit": ", ".join(limit for probe in probes for limit in probe.power_limits()),
    }
    with suppress(OSError):
        governor = Path("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor")
        known["CPU governor"] = governor.read_text().strip()
    return {name: value for name, value in known.items() if value}


@cache
def usable_cores() -> int:
    """A container's quota or an affinity may leave fewer than the machine has."""
    cores = psutil.cpu_count() or 1
    if sys.platform == "linux":
        cores = len(os.sched_getaffinity(0))
    with suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cores = min(cores, math.ceil(quota / period))
    return cores


def swapped_in() -> int:
    """The bytes that Linux has read back from swap. Other systems do not count them apart."""
    with suppress(OSError):
        if pages := re.search(r"pswpin (\d+)", Path("/proc/vmstat").read_text()):
            return int(pages[1]) * mmap.PAGESIZE
    return 0


def _processor() -> str:
    with suppress(OSError, subprocess.SubprocessError):
        if sys.platform == "darwin":
            command = ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"]
            return subprocess.check_output(command, text=True).strip()
        if match := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return match[1]
    return platform.processor() or platform.machine()
