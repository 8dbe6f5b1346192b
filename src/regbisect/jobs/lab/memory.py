"""Whether a launch fits in the memory that others have left."""

from collections.abc import Sequence
from contextlib import suppress

import psutil

from regbisect.domain.spec import LaunchSpec
from regbisect.domain.text import file_size
from regbisect.errors import InputError
from regbisect.execute.probes import nvml
from regbisect.jobs.lab.launcher import Launcher
from regbisect.jobs.lab.stores import size_of
from regbisect.servers import environment
from regbisect.servers.own.api import Model
from regbisect.servers.own.server import OwnServer
from regbisect.servers.profile import Profile

# A loaded model takes this multiple of its files' size, and these bytes more.
_BESIDE_THE_WEIGHTS = 1.2, 500e6
_SHARE_FLAGS = ("--gpu-memory-utilization", "--gpu_memory_utilization")
_DEVICES = "CUDA_VISIBLE_DEVICES"


def shortage(
    launcher: Launcher, holders: Sequence[psutil.Process], loaded: Sequence[Model], *, is_tiny: bool
) -> str | None:
    """Says what is lacking. Our copy of a real model may well take as much as theirs does."""
    probe = launcher.probes[0] if launcher.probes else None
    is_on_gpu = any(model.size_vram for model in loaded) if loaded else probe is not None
    theirs = float(max((model.size for model in loaded), default=0))
    if not is_on_gpu or (probe and probe.vendor == "apple"):
        free, theirs = float(psutil.virtual_memory().available), theirs or _resident(holders)
    else:
        pids = [holder.pid for holder in holders]
        reading = probe.memory(pids) if probe else None
        if not reading or reading.free_mb is None:
            return "it is not known how much of the GPU is free"
        free, theirs = 1e6 * reading.free_mb, theirs or 1e6 * (reading.used_mb or 0)
    factor, more = _BESIDE_THE_WEIGHTS
    needed = max(factor * _largest_model(launcher) + more, 0 if is_tiny else theirs)
    if needed <= free:
        return None
    return f"a launch takes about {file_size(needed)}, and {file_size(free)} are free"


def refusal_of_the_gpu(profile: Profile, launch: LaunchSpec) -> InputError | None:
    """Some servers take most of a GPU whatever their model, and do not start without it."""
    shares = nvml.free_shares() if profile.takes_gpu else []
    variables = environment.tuning(profile) | launch.env
    given = OwnServer(arguments=launch.server_args, variables=variables)
    first = (given.setting([_DEVICES]) or "0").partition(",")[0]
    if not (first.isdigit() and int(first) < len(shares)):
        return None
    wanted = profile.takes_gpu
    with suppress(ValueError):
        wanted = float(given.setting(_SHARE_FLAGS) or wanted)
    if shares[int(first)] >= wanted:
        return None
    idle = [number for number, share in enumerate(shares) if share >= wanted]
    hint = "Stop what holds it while the job runs. --unload does that for an Ollama."
    return InputError(
        f"{profile.title} needs {wanted:.0%} of GPU {first}, and {shares[int(first)]:.0%} is free.",
        f"GPU {idle[0]} has room: add --env {_DEVICES}={idle[0]}." if idle else hint,
    )


def _largest_model(launcher: Launcher) -> int:
    """Returns 0 until the models are fetched. A subfolder may hold copies, and does not count."""
    sizes = [
        sum(size_of(path, "*") for path in set(model.files.values()))
        for model in launcher.models.values()
    ]
    return max(sizes, default=0)


def _resident(holders: Sequence[psutil.Process]) -> float:
    sizes = [0]
    for holder in holders:
        with suppress(psutil.Error):
            sizes.append(holder.memory_info().rss)
    return max(sizes)
