"""Which environment variables come from the worker, and which of the user's it lacks."""

import os
from collections.abc import Collection, Mapping

from regbisect.artifacts.cache import key_of
from regbisect.servers.profile import matches

_DEVICES = ("*_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "ZE_AFFINITY_MASK")
# These variables differ between any two shells.
_OF_A_SHELL = (
    *("_", "*PWD", "SHLVL", "SHELL", "HOME", "USER", "LOGNAME", "HOSTNAME", "MAIL", "PATH", "PS1"),
    *("*TERM*", "*COLOR*", "LANG*", "LC_*", "LESS*", "*DISPLAY", "EDITOR", "PAGER", "T*MP*"),
    *("SSH_*", "XDG_*", "DBUS_*", "CONDA_*", "VIRTUAL_ENV*", "SLURM_*", "REGBISECT_*"),
)


def is_device(name: str) -> bool:
    return matches(name, _DEVICES)


def devices() -> dict[str, str]:
    """A batch system names the GPUs that it gave this worker."""
    return {name: value for name, value in os.environ.items() if is_device(name)}


def without_dasks() -> dict[str, str]:
    """Dask's nanny holds OpenMP and BLAS to one thread, which a command must not inherit."""
    import dask.config

    imposed = dask.config.get("distributed.nanny.pre-spawn-environ", {})
    variables = os.environ.items()
    return {name: value for name, value in variables if value != str(imposed.get(name))}


def digests() -> dict[str, str]:
    return {name: key_of(value) for name, value in os.environ.items()}


def differing(workers: Mapping[str, str], passed: Collection[str]) -> tuple[str, ...]:
    """Returns the variables of this shell that a command on that worker does not get."""
    others = [name for name, digest in digests().items() if workers.get(name) != digest]
    kept = (name for name in others if not matches(name, (*_OF_A_SHELL, *_DEVICES)))
    return tuple(sorted(name for name in kept if name not in passed))
