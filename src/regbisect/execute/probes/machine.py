"""This machine, as a report describes it."""

import platform
import re
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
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


def _processor() -> str:
    with suppress(OSError, subprocess.SubprocessError):
        if sys.platform == "darwin":
            command = ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"]
            return subprocess.check_output(command, text=True).strip()
        if match := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return match[1]
    return platform.processor() or platform.machine()
