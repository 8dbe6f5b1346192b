"""Whether more of a benchmark's number is better, by the unit or the words in its name."""

import re
from typing import Literal

from regbisect.domain.metrics import LLAMA_BENCH_SPEED

Direction = Literal["higher", "lower"]

_TIME = "[nuµm]?s|[nuµm]?secs?|(nano|micro|milli)?seconds?|minutes?|hours?"
_SIZE = "[kmgt]i?b|bytes?"
_COUNTED = f"t|toks?|tokens|chars|reqs?|requests|it|iters|items|ops|samples|{_SIZE}"
_COSTS = (
    f"{_TIME}|time|latency|duration|elapsed|delay|ttft|tpot|itl|cycles|instructions|cost"
    "|errors?|fail(ed|ures?)?|faults?|miss(es)?|loss|lost|drops|dropped|timeouts?|retries|stalls?"
    "|allocs?|allocations?|perplexity|ppl"
)
_MERITS = (
    "[tqrf]ps|iops|[kmg]bps|[kmgt]?flops|throughput|goodput|bandwidth|speed(up)?|score|accuracy"
    "|hits?|free|available|saved|headroom"
)
# These say less than the words above, as in `error_rate` and `free_mb`.
_HINTS: dict[Direction, str] = {"higher": "rate", "lower": f"mem(ory)?|rss|v?ram|size|{_SIZE}"}


def of_name(name: str) -> Direction | None:
    if name == LLAMA_BENCH_SPEED:
        return "higher"
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", name).replace("/", " per ")
    text = " ".join(re.findall(r"[^\W\d_]+", spaced.lower()))
    text = re.sub(rf"\b({_COUNTED}) (s|sec)\b", r"\1 per s", text)
    subject, _, divisor = (part.split() for part in f" {text}".partition(" per "))
    if divisor and re.fullmatch(f"{_TIME}|min", divisor[0]):
        return "lower" if subject and re.fullmatch(_COSTS, subject[-1]) else "higher"
    return _last_meaning(subject, {"higher": _MERITS, "lower": _COSTS}) or _last_meaning(
        subject, _HINTS
    )


def _last_meaning(words: list[str], patterns: dict[Direction, str]) -> Direction | None:
    """The last word names the quantity, as in `cache_hit_latency`."""
    for word in reversed(words):
        for direction, pattern in patterns.items():
            if re.fullmatch(pattern, word):
                return direction
    return None
