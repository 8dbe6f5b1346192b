"""Whether a server reused the opening that a prompt shares with the one before it."""

from collections.abc import Sequence
from statistics import median
from typing import Literal

from regbisect.domain.launch import Timing

Reuse = Literal["kept", "counted_reuse", "timed_reuse"]  # The last two say how a loss showed.
_LOST, _KEPT = 0.75, 0.5  # These are the shares of the opening that are read again.
_SHORTEST_TIMER, _SHORTEST_WAIT = 10, 50  # An opening must take so many ms to be timed at all.


def of(pairs: Sequence[tuple[Timing, Timing]], short: Sequence[Timing] = ()) -> Reuse | None:
    """Each pair has a new prompt and its continuation. `short` prompts give the fixed cost.

    Returns None if neither the counts nor the times can tell.
    """
    if not pairs:
        return None
    counted = [(new.prompt_tokens, again.cached_tokens) for new, again in pairs]
    shares = [1 - cached / tokens for tokens, cached in counted if tokens and cached is not None]
    if shares:
        return _judged(min(shares), "counted_reuse")
    # The server's timer leaves out the network and the tokenizer, but at times it gives zero.
    timings = [*short, *(timing for pair in pairs for timing in pair)]
    has_timers = all(timing.server_ms.get("prompt") for timing in timings)
    milliseconds = _by_the_server if has_timers else first_ms
    floor = median(map(milliseconds, short)) if short else 0
    # Noise only adds time, so the fastest of each kind is the nearest to the truth.
    whole = min(milliseconds(new) for new, _ in pairs) - floor
    rest = min(milliseconds(again) for _, again in pairs) - floor
    shortest = _SHORTEST_TIMER if has_timers else _SHORTEST_WAIT
    return _judged(rest / whole, "timed_reuse") if whole >= max(shortest, floor) else None


def first_ms(timing: Timing) -> float:
    """A reply of a few tokens may hold no text."""
    generation = timing.server_ms.get("generation", 0)
    return timing.values.get("ttft") or timing.values["latency"] - generation


def _by_the_server(timing: Timing) -> float:
    return timing.server_ms["prompt"]


def _judged(share_read_again: float, loss: Reuse) -> Reuse | None:
    if share_read_again >= _LOST:
        return loss
    return "kept" if share_read_again <= _KEPT else None
