"""Which of the user's variables a server gets."""

import os
from collections.abc import Mapping

from regbisect.domain.secrets import is_secret_name
from regbisect.servers import hugging_face, own
from regbisect.servers.own import ollama_settings
from regbisect.servers.profile import Profile, matches

_TUNING = (
    *("CUDA_*", "HIP_*", "ROCR_*", "HSA_*", "GPU_*", "GGML_*", "VK_*", "RADV_*", "ONEAPI_*"),
    *("OMP_*", "MKL_*", "OPENBLAS_*", "GOMAXPROCS", "GOGC", "GOMEMLIMIT"),
    *("MESA_*", "__GL_*", "TRITON_*", "JETSON_*"),
)
_NEVER = (
    *("*_HOST", "*_PORT", "*_ORIGINS", "*_MODELS", "*_MODEL", "*_PATH*", "*_HOME", "*_URL"),
    *("*_CACHE_DIR", "*_CACHE_ROOT"),  # each target has caches of its own, in its home
)
_FOR_DOWNLOADS = (
    "*_PROXY",
    "HF_TOKEN",
    "HF_ENDPOINT",
    "HF_HUB_*_TIMEOUT",
    "HF_HUB_*XET",
    "*_CA_BUNDLE",
)


def of_own_server(profile: Profile) -> Mapping[str, str]:
    """A server that runs never sees this shell's variables."""
    running = own.find(profile)
    if running and running.variables is not None:
        return running.variables
    return ollama_settings.environment() if profile.store == "ollama" else os.environ


def tuning(profile: Profile) -> dict[str, str]:
    """The user's variables that a measured server gets."""
    return passed(profile, of_own_server(profile))


def passed(profile: Profile, variables: Mapping[str, str]) -> dict[str, str]:
    never = (*_NEVER, *profile.running.of_its_place)
    return {
        name: value
        for name, value in sorted(variables.items())
        if matches(name, (*_TUNING, *profile.pass_env))
        and not (matches(name, never) or is_secret_name(name) or name in profile.env)
    }


def pinned_over(profile: Profile) -> dict[str, str]:
    """The user's settings that we otherwise hold still, such as how long a model stays."""
    theirs = for_use(profile)
    pinned = filter(profile.is_setting, profile.env)
    return {name: theirs[name] for name in pinned if name in theirs}


def for_use(profile: Profile) -> dict[str, str]:
    """The user's variables for a server that they use themselves, and we do not measure."""
    theirs = of_own_server(profile)
    known = [name for name in theirs if matches(name, profile.pass_env)]
    origins = {name: theirs[name] for name in known if name.endswith("_ORIGINS")}
    return passed(profile.without_pins(), theirs) | origins


def for_downloads(profile: Profile) -> dict[str, str]:
    """Returns the user's variables for downloads, which are never recorded."""
    names = (name for name in os.environ if matches(name.upper(), _FOR_DOWNLOADS))
    token = hugging_face.token() if profile.downloads_models else None
    saved = {"HF_TOKEN": token} if token else {}
    return saved | {name: os.environ[name] for name in names}
