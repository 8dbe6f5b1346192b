"""Chooses the builds of a release that this machine's NVIDIA driver can run."""

from regbisect.artifacts.sources import versions
from regbisect.artifacts.sources.source import Context
from regbisect.execute.probes import nvml
from regbisect.servers.profile import Cuda12


def for_older_driver(context: Context, version: str) -> Cuda12 | None:
    """With such a driver every release of the job is built for CUDA 12."""
    builds = context.profile.cuda_12
    if not builds or context.gpu != "nvidia":
        return None
    driver = nvml.cuda_version()
    is_needed = (
        driver and driver < (13, 0) and versions.order(version) >= versions.order(builds.since)
    )
    return builds if is_needed else None
