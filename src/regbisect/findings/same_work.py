"""Whether two targets did the same work, and whether their own timers mean the same."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from statistics import median, mode

from regbisect.domain.launch import Outcome, Reply
from regbisect.domain.result import Caveat
from regbisect.domain.text import code, figure
from regbisect.findings.evidence import Evidence, Pair
from regbisect.findings.setups import setup

_COUNTS: dict[str, tuple[Callable[[Reply], float | None], str]] = {
    "prompt_tokens": (lambda reply: reply.prompt_tokens, "The template or the tokenizer changed."),
    "output_tokens": (lambda reply: reply.output_tokens, "`max_tokens` caps it."),
}
_TIMERS = {"load": "ttft", "prompt": "ttft", "generation": "latency"}  # → the client's figure
_NO_BACKEND = "none in the log"


def differences(evidence: Evidence) -> Iterator[Caveat]:
    told = set()
    for pair in evidence.pairs:
        if pair.old.variant != pair.new.variant or pair.old.target == pair.new.target:
            continue  # meant to differ, or unable to
        old, new = evidence.name(pair.old), evidence.name(pair.new)
        for name, what, before, after, advice in _observations(evidence, pair):
            # What differs at a culprit need not be said again of the ends.
            if evidence.settings.kind != "bisect" or (name, before, after) not in told:
                told.add((name, before, after))
                message = f"{new} differs from {old} in {what}: {before} → {after}. {advice}"
                yield Caveat(name, message.strip(), pair.new.target)
        yield from _timers(pair, old, new)


def _timers(pair: Pair, old: str, new: str) -> Iterator[Caveat]:
    for timer, client in _TIMERS.items():
        if moved := _timer_alone_moved(pair, timer, client):
            message = (
                f"The server's own {timer} timer went from {moved[0]} ms in {old} to {moved[1]} ms"
                f" in {new}, but the client's clock ({client}) only from {moved[2]} to"
                f" {moved[3]} ms. The timer may have changed its meaning; verdicts do not use it."
            )
            yield Caveat("timer_changed", message, pair.new.target)


def _observations(evidence: Evidence, pair: Pair) -> Iterator[tuple[str, str, str, str, str]]:
    """A code, what differs, its two values, and advice."""
    for name, (read, advice) in _COUNTS.items():
        before, after = _totals(pair.before, read), _totals(pair.after, read)
        if _apart(before, after):
            what = f"{name.replace('_', ' ')} for the same requests"
            yield name, what, f"{median(before):,.0f}", f"{median(after):,.0f}", advice
    for name, what, tell, advice in (
        ("finish_reasons", "why replies ended", _finishes, ""),
        ("thinking", "thinking", _thinking, 'Pin it with `"think": false` in a raw request.'),
        ("gpu_share", "the share of the model on the GPU", _gpu_share, "Pin it with `num_gpu`."),
    ):
        said = [mode(map(tell, side)) for side in (pair.before, pair.after)]
        if all(said) and said[0] != said[1]:
            yield name, what, said[0], said[1], advice
    old, new = setup(pair.old, pair.before).facts, setup(pair.new, pair.after).facts
    if "backend" in old | new:
        old, new = {"backend": _NO_BACKEND} | old, {"backend": _NO_BACKEND} | new
    for fact in old:
        if new.get(fact, old[fact]) != old[fact]:
            pin = evidence.journal.start.pins.get(fact)
            advice = f"Pin it with {code(pin) if pin.startswith('-') else pin}." if pin else ""
            yield fact.lower().replace(" ", "_"), fact, code(old[fact]), code(new[fact]), advice


def _totals(outcomes: Sequence[Outcome], read: Callable[[Reply], float | None]) -> list[float]:
    totals = (sum(read(reply) or 0 for reply in outcome.replies) for outcome in outcomes)
    return [total for total in totals if total]


def _apart(before: list[float], after: list[float]) -> bool:
    return bool(before and after) and (max(before) < min(after) or max(after) < min(before))


def _finishes(outcome: Outcome) -> str:
    reasons = Counter(reply.finish for reply in outcome.replies if reply.finish)
    return ", ".join(f"{number} × {code(reason)}" for reason, number in sorted(reasons.items()))


def _thinking(outcome: Outcome) -> str:
    return "on" if any(reply.thinking for reply in outcome.replies) else "off"


def _gpu_share(outcome: Outcome) -> str:
    size = outcome.gauges.get("claimed_mb")
    return f"{outcome.gauges['claimed_vram_mb'] / size:.0%}" if size else ""


def _timer_alone_moved(pair: Pair, timer: str, client: str) -> list[str] | None:
    sides = (pair.before, pair.after)
    said = [_totals(side, lambda reply: reply.server_ms.get(timer)) for side in sides]
    seen = [_totals(side, lambda reply: reply.values.get(client)) for side in sides]
    if not (_apart(*said) and min(map(len, said + seen)) >= 3):
        return None
    figures = said_before, said_after, seen_before, seen_after = [*map(median, said + seen)]
    change = said_after - said_before
    large = not 0.5 < said_after / said_before < 2 and abs(change) > 0.05 * seen_before
    followed = _apart(*seen) and (seen_after - seen_before) / change > 0.5
    return [*map(figure, figures)] if large and not followed else None
