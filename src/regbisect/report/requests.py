"""A scenario's requests, as the server will get them."""

import json
from collections.abc import Iterator
from typing import Any

from regbisect.domain.routes import Body
from regbisect.domain.text import code, count, duration
from regbisect.domain.workload import Request, Workload
from regbisect.report import remarks
from regbisect.report.document import Block, Bullets, Code, Heading, Paragraph
from regbisect.servers.protocols import ServerProtocol, as_sent

_MOST_REQUESTS, _LONGEST_TEXT = 50, 300


def listing(workload: Workload, protocol: ServerProtocol, *, bodies: bool) -> list[Block]:
    assert workload.scenario
    scenario, is_whole = workload.scenario, len(workload.requests) <= _MOST_REQUESTS
    blocks: list[Block] = [
        Heading(f"{code(scenario.name)} is valid: {count(scenario.size, 'request')}")
    ]
    for _, (request, path, body) in zip(
        range(_MOST_REQUESTS * bodies), _sent(workload, protocol), strict=False
    ):
        how = ", ".join([code(f"{request.method} {path}"), *_timing(request)])
        blocks.append(Paragraph(f"{code(request.label)} (line {request.line}): {how}"))
        if request.method != "GET":
            is_whole &= (short := _shortened(body)) == body
            blocks.append(
                Code(
                    json.dumps(short, ensure_ascii=False).encode(errors="backslashreplace").decode()
                )
            )
    if bodies and not is_whole:
        blocks.append(Paragraph("`--json` prints every request whole."))
    told = remarks.worded(remarks.of(workload))
    return [*blocks, Heading("Changed or passed over"), Bullets(told)] if told else blocks


def as_json(workload: Workload, protocol: ServerProtocol) -> str:
    rows = (
        {"method": request.method, "path": path, "body": body}
        for request, path, body in _sent(workload, protocol)
    )
    return "".join(json.dumps(row) + "\n" for row in rows)


def _sent(workload: Workload, protocol: ServerProtocol) -> Iterator[tuple[Request, str, Body]]:
    """Of a step with repeats, the first."""
    number, model = 0, workload.model.name if workload.model else ""
    for request in workload.requests:
        yield request, *as_sent(protocol, request, request.model or model, number)
        number += request.warmup + request.repeat


def _timing(request: Request) -> list[str]:
    pause = duration(request.pause)
    told = {
        f"{request.repeat:,} times": request.repeat > 1,
        f"after {count(request.warmup, 'warm-up')}": request.warmup,
        f"{request.concurrency} at once": request.concurrency > 1,
        f"{request.rate or 0:g} a second at random": request.rate,
        "with the model unloaded first": request.cold,
        "then the model is unloaded": request.unloads,
        f"after a pause of {pause}": request.pause and not request.overlap,
        f"{pause} after the one before it began": request.pause and request.overlap,
        "at once with the one before it": request.overlap and not request.pause,
    }
    return [text for text, holds in told.items() if holds]


def _shortened(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _shortened(item) for key, item in value.items()}
    if isinstance(value, list):
        return [*map(_shortened, value)]
    if isinstance(value, str) and len(value) > _LONGEST_TEXT:
        return f"{value[:150]}… ({len(value):,} characters) …{value[-100:]}"
    return value
