"""Bounds on a scenario, far above real use."""

from collections.abc import Sequence

from regbisect.domain.text import file_size
from regbisect.domain.workload import Request
from regbisect.errors import InputError

MOST_BYTES = 200_000_000
MOST_REQUESTS = 100_000
MOST_WORDS = 5_000_000
MOST_AT_ONCE = 256
LONGEST_PAUSE = 3600  # seconds
LEAST_RATE, MOST_RATE = 0.001, 100_000  # arrivals a second


def check_requests(name: object, requests: Sequence[Request]) -> None:
    if not requests:
        raise InputError(f"{name} holds no request.", "docs/scenarios.md shows the forms.")
    if not all(map(_is_possible, requests)):
        raise InputError(
            f"{name} has counts, pauses or rates that no scenario may have.",
            "docs/scenarios.md has the limits.",
        )
    if paused := next((one for one in requests if one.pause > LONGEST_PAUSE), None):
        raise InputError(f"{name}, line {paused.line}: it pauses for over an hour.", "Shorten it.")
    if chained := next((one for one in requests if one.body.get("previous_response_id")), None):
        raise InputError(
            f"{name}, line {chained.line}: previous_response_id names a reply that a fresh server"
            " never gave.",
            "Remove that key, and put the earlier turns into `input`.",
        )
    total = sum(request.repeat + request.warmup for request in requests)
    if total > MOST_REQUESTS:
        raise InputError(
            f"{name} makes {total:,} requests a launch; the limit is {MOST_REQUESTS:,}.",
            "Use fewer. The rounds repeat them anyway.",
        )


def _is_possible(request: Request) -> bool:
    has_counts = 0 < request.concurrency <= MOST_AT_ONCE and request.repeat > 0
    has_rate = request.rate is None or LEAST_RATE <= request.rate <= MOST_RATE
    return has_counts and has_rate and request.warmup >= 0 and request.pause >= 0


def check_bytes(name: object, size: int) -> None:
    if size > MOST_BYTES:
        raise InputError(f"{name} is larger than {file_size(MOST_BYTES)}.", "Shorten it.")
