"""Request options, under Ollama's names. Servers ignore one that they do not know."""

import re

AT_LOADING = ("num_ctx", "num_batch", "num_gpu", "main_gpu", "num_thread", "num_keep")
RELOADING = ("num_ctx", "num_batch", "num_gpu", "main_gpu", "num_thread", "use_mmap")
NUMBERS = (
    *AT_LOADING,
    *("seed", "num_predict", "top_k", "top_p", "min_p", "typical_p", "temperature"),
    *("repeat_last_n", "repeat_penalty", "presence_penalty", "frequency_penalty"),
)
SWITCHES = ("use_mmap",)
KNOWN = (
    *(*NUMBERS, *SWITCHES, "stop", "mirostat", "mirostat_tau", "mirostat_eta", "tfs_z"),
    *("use_mlock", "low_vram", "numa", "penalize_newline", "ignore_eos", "cache_prompt"),
)


def unquoted(name: str, value: object) -> object:
    """In a scenario, a number in quotes can only mean that number."""
    if name in NUMBERS and isinstance(value, str) and re.fullmatch(r"-?\d+(\.\d+)?", value):
        return float(value) if "." in value else int(value)
    if name in SWITCHES and value in ("true", "false"):
        return value == "true"
    return value


def wrong_type(name: str, value: object) -> str | None:
    if name in NUMBERS and (isinstance(value, bool) or not isinstance(value, int | float | None)):
        return f"{name} must be a number, written out and without quotes"
    if name in SWITCHES and not isinstance(value, bool | None):
        return f"{name} must be true or false"
    return None
