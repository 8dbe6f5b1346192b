"""Reduces a log to the lines that we recognise, because those hold no prompt."""

import re
from itertools import groupby

_TEXT = r"[ -~]*"
_MESSAGES = (
    "inference compute",
    "system memory",
    "gpu memory",
    "offload",
    "total memory",
    "load",
    "model weights",
    "kv cache",
    "compute graph",
    "starting (ollama engine|go runner|runner)",
    "starting llama.server",
    r"llama runner started in [\d.]+ seconds",
    "system",
    r"offloaded \d+/\d+ layers to GPU",
    r"Listening on [\d.:]+ \(version [\w.-]+\)",
)
_LINES = re.compile(
    "|".join(
        [
            r'\[GIN\] [\d/ :-]+\| \d{3} \| +[\d.a-zµ]+ \| +127\.0\.0\.1 \| [A-Z]+ +"[/a-z\d]*"',
            r"time=[\dTZ:.+-]+ level=INFO source=\w+\.go:\d+"
            rf' msg="?({"|".join(_MESSAGES)})"?( {_TEXT})?',
            r"([\d.]+ [IWED] )?(load_backend|load_tensors|print_info(?!: general)|system_info"
            r"|llama_(context|kv_cache\w*)"
            rf"|ggml_(cuda|metal|vulkan)\w*): {_TEXT}",
            r" *(prompt eval|eval|total) time = [\d. a-z/(),]+",
            r"[^'\"]{0,80}Avg prompt throughput: [\w ,.:/%]+",
        ]
    ),
    re.ASCII,
)
_CRASHES = re.compile(
    r"GGML_ASSERT|(?i:out of memory|segmentation fault|illegal instruction|CUDA error|ROCm error"
    r"|address already in use|unknown model architecture|context (?:length|size) exceeded)"
)


def reduced(log: str) -> list[str]:
    """Keeps the known lines. From any other line it keeps only the name of a crash."""
    kept = [line if _LINES.fullmatch(line) else _crashes(line) for line in log.splitlines()]
    lines: list[str] = []
    for has_text, run in groupby(kept, key=bool):
        if has_text:
            lines.extend(run)
        else:
            lines.append(f"[{len(list(run))} left out]")
    return lines


def is_gap(line: str) -> bool:
    return re.fullmatch(r"\[\d+ left out\]", line) is not None


def reduced_error(error: str) -> str:
    """Keeps our own words, which end at the first colon, and reduces what the server said."""
    first_line, _, log = error.partition("\n")
    summary, _, quoted = first_line.partition(": ")
    if quoted:
        summary += ": " + (_crashes(quoted) or "[left out]")
    return "\n".join([summary, *reduced(log)])


def _crashes(text: str) -> str:
    return ", ".join(dict.fromkeys(_CRASHES.findall(text)))
