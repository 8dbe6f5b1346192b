"""Whether a server reused the opening that a prompt shares with the one before it."""

from collections.abc import Sequence
from typing import Literal

from regbisect.domain.launch import Timing

Reuse = Literal["kept", "counted_reuse", "timed_reuse"]  # The last two say how a loss showed.
_LOST, _KEPT = 0.75, 0.5  # These are the shares of the opening that are read again.
_SHORTEST_TIMER, _SHORTEST_WAIT = 10, 50  # An opening must take so many ms to be timed at all.


def prompt_ms(timing: Timing) -> float:
    """The server's own timer leaves out the network and the tokenizer, so it comes first."""
    return timing.server_ms.get("prompt") or timing.values.get("ttft") or timing.values["latency"]


def of(pairs: Sequence[tuple[Timing, Timing]], floor_ms: float) -> Reuse | None:
    """Each pair has a new prompt and one that goes on from it. Any prompt takes `floor_ms`.

    It returns None if neither the counts nor the times can tell.
    """
    if not pairs:
        return None
    counted = [(new.prompt_tokens, again.cached_tokens) for new, again in pairs]
    shares = [1 - cached / tokens for tokens, cached in counted if tokens and cached is not None]
    if shares:
        return _judged(min(shares), "counted_reuse")
    # Noise only adds time, so the fastest of each kind is the nearest to the truth.
    whole = min(prompt_ms(new) for new, _ in pairs) - floor_ms
    rest = min(prompt_ms(again) for _, again in pairs) - floor_ms
    shortest = _SHORTEST_TIMER if "prompt" in pairs[0][0].server_ms else _SHORTEST_WAIT
    return _judged(rest / whole, "timed_reuse") if whole >= max(shortest, floor_ms) else None


def _judged(share_read_again: float, loss: Reuse) -> Reuse | None:
    if share_read_again >= _LOST:
        return loss
    return "kept" if share_read_again <= _KEPT else None
