"""Whether two sides did the same work, and how much of a change other work can explain."""

import math
from collections.abc import Iterable, Sequence
from statistics import median, mode
from typing import get_args

from regbisect.domain.launch import Outcome, Timing
from regbisect.domain.metrics import GOODPUT, GPU_ONSET, percentile_of
from regbisect.domain.result import OtherWork, Tokens

# Counts within this factor are the same work, as is one token more in each request. Only replies
# vary by chance.
_SAME = {"prompt_tokens": 1, "output_tokens": 1.02}
_MUCH_LESS = 0.8
# A metric gets worse by at most this power of the tokens. Attention is quadratic in the prompt.
_POWERS: dict[str, dict[str, int]] = {
    GPU_ONSET: {"prompt_tokens": 2},
    "ttft": {"prompt_tokens": 2},
    "time_to_answer": {"prompt_tokens": 2},
    "latency": {"prompt_tokens": 2, "output_tokens": 1},
    GOODPUT: {"prompt_tokens": 2, "output_tokens": 1},
    # A reply's tokens share its wait for the first one, so fewer of them lower throughput.
    "throughput": {"prompt_tokens": 2, "output_tokens": -1},
}


def differs(kind: Tokens, before: float, after: float, requests: int = 1) -> bool:
    """Whether two counts of tokens are other work. A count of zero is unknown."""
    fewer, more = sorted([before, after])
    return fewer > 0 and more > max(_SAME[kind] * fewer, fewer + requests)


def is_much_less(own: float, other: float) -> bool:
    """No speed makes up for so much less work."""
    return 0 < own < _MUCH_LESS * other


def other_work(
    rounds: Iterable[tuple[Outcome, Outcome]], request: str | None = None
) -> list[OtherWork]:
    """How a typical round differs: in its results, or in the tokens of those that both gave."""
    rounds = list(rounds)
    lines = [mode(max(1, len(one.timings)) for one in side) for side in zip(*rounds, strict=True)]
    if len(set(lines)) > 1:
        return [OtherWork("result_lines", *lines)]
    answered = [pairs for old, new in rounds if (pairs := _answered(old, new, request))]
    found = []
    for kind in get_args(Tokens) if answered else ():
        before = median(_total((old for old, _ in pairs), kind) for pairs in answered)
        after = median(_total((new for _, new in pairs), kind) for pairs in answered)
        if differs(kind, before, after, len(answered[0])):
            found.append(OtherWork(kind, round(before), round(after)))
    return found


def reach(work: OtherWork, metric: str, *, is_streamed: bool) -> float:
    """The logarithm of how much worse this work can make the metric at an unchanged speed."""
    percentile = percentile_of(metric)
    name = percentile[0] if percentile else metric
    if name == "ttft" and not is_streamed:
        name = "latency"
    return _POWERS.get(name, {}).get(work.kind, 0) * math.log(work.after / work.before)


def widest_reach(work: OtherWork) -> float:
    """Like `reach`, but for a command's number, which may depend on the work in any way."""
    if work.kind == "result_lines":  # Nothing says which of the lines belong together.
        return math.inf
    return 2 * abs(math.log(work.after / work.before))


def streams(outcomes: Iterable[Outcome]) -> bool:
    """A reply that is not streamed has its first token only at its end."""
    return any("itl" in outcome.values for outcome in outcomes)


def _answered(old: Outcome, new: Outcome, request: str | None) -> Sequence[tuple[Timing, Timing]]:
    if len(old.timings) != len(new.timings):
        return []
    pairs = list(zip(old.timings, new.timings, strict=True))
    named = [(first, second) for first, second in pairs if first.request == request]
    return [(first, second) for first, second in named or pairs if not first.empty | second.empty]


def _total(timings: Iterable[Timing], kind: Tokens) -> int:
    return sum(getattr(timing, kind) or 0 for timing in timings)
