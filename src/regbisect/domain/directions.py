"""Whether more of a benchmark's number is better, by the unit or the words in its name."""

import re
from typing import Literal

Direction = Literal["higher", "lower"]

_TIME = "[nuµm]?s|[nuµm]?secs?|(nano|micro|milli)?seconds?|mins?|minutes?|hours?"
_SIZE = "[kmgt]i?b|bytes?"
_COUNTED = f"t|toks?|tokens?|chars?|reqs?|requests?|it|iters?|items?|ops?|samples?|{_SIZE}"
# The first rule that fits decides, so `errors_per_s` is lower and `mb_per_s` is higher.
_RULES: tuple[tuple[str, Direction], ...] = (
    ("errors?|fail(ed|ures?)?|faults?|miss(es)?|loss|lost|drop(s|ped)?|timeouts?", "lower"),
    ("retries|stalls?|allocs?|allocations?|perplexity|ppl", "lower"),
    (f"per ({_TIME})|({_COUNTED}) s(ec)?|[tqrf]ps|iops|[kmg]bps|[kmgt]?flops|avg ts", "higher"),
    (f"({_TIME})( per .*)?$", "lower"),
    ("throughput|goodput|bandwidth|speed(up)?|rate|score|accuracy|hits?", "higher"),
    ("free|available|saved|headroom", "higher"),
    (f"time|latency|duration|elapsed|delay|ttft|tpot|itl|{_TIME}", "lower"),
    (f"mem(ory)?|rss|v?ram|size|cycles|instructions|cost|{_SIZE}", "lower"),
)


def of_name(name: str) -> Direction | None:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", name).replace("/", " per ")
    words = " ".join(re.findall(r"[^\W\d_]+", spaced.lower()))
    for pattern, direction in _RULES:
        if re.search(rf"\b({pattern})\b", words):
            return direction
    return None
