"""Shows a scenario's requests as the server will get them."""

import json
from collections.abc import Iterator
from itertools import islice
from typing import Any

from regbisect.domain.routes import Body
from regbisect.domain.text import code, count, duration
from regbisect.domain.workload import Request, Workload
from regbisect.report.render.document import Block, Code, Heading, Paragraph, titled_list
from regbisect.report.text import remarks, words
from regbisect.servers.protocols import ServerProtocol, as_sent

_MOST_REQUESTS = 50
_LONGEST_TEXT = 300


def listing(workload: Workload, protocol: ServerProtocol, *, bodies: bool) -> list[Block]:
    scenario = workload.scenario
    assert scenario
    blocks: list[Block] = [
        Heading(f"{code(scenario.name)} is valid: {count(scenario.size, 'request')}")
    ]
    if bodies:
        blocks += _requests(workload, protocol)
    return [*blocks, *titled_list("Changed or passed over", remarks.worded(remarks.of(workload)))]


def _requests(workload: Workload, protocol: ServerProtocol) -> list[Block]:
    blocks: list[Block] = []
    is_whole = len(workload.requests) <= _MOST_REQUESTS
    for request, path, body in islice(_sent(workload, protocol), _MOST_REQUESTS):
        how = ", ".join([code(f"{request.method} {path}"), *_timing(request)])
        blocks.append(Paragraph(f"{code(request.label)} (line {request.line}): {how}"))
        if request.method != "GET":
            short = _shortened(body)
            blocks.append(Code(words.readable_json(short)))
            is_whole = is_whole and short == body
    if not is_whole:
        blocks.append(Paragraph("`--json` prints every request whole."))
    return blocks


def as_json(workload: Workload, protocol: ServerProtocol) -> str:
    rows = (
        {"method": request.method, "path": path, "body": body}
        for request, path, body in _sent(workload, protocol)
    )
    return "".join(json.dumps(row) + "\n" for row in rows)


def _sent(workload: Workload, protocol: ServerProtocol) -> Iterator[tuple[Request, str, Body]]:
    """Yields each request with its path and body. A repeated one appears once, as first sent."""
    model = workload.model.name if workload.model else ""
    number = 0
    for request in workload.requests:
        path, body = as_sent(protocol, request, request.model or model, number)
        yield request, path, body
        number += request.warmup + request.repeat


def _timing(request: Request) -> list[str]:
    phrases = []
    if request.repeat > 1:
        phrases.append(f"{request.repeat:,} times")
    if request.warmup:
        phrases.append(f"after {count(request.warmup, 'warm-up')}")
    if request.concurrency > 1:
        phrases.append(f"{request.concurrency} at once")
    if request.rate:
        phrases.append(f"{request.rate:g} a second at random")
    if request.cold:
        phrases.append("with the model unloaded first")
    if request.unloads:
        phrases.append("then the model is unloaded")
    if request.pause and request.overlap:
        phrases.append(f"{duration(request.pause)} after the one before it began")
    elif request.pause:
        phrases.append(f"after a pause of {duration(request.pause)}")
    elif request.overlap:
        phrases.append("at once with the one before it")
    return phrases


def _shortened(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _shortened(entry) for key, entry in value.items()}
    if isinstance(value, list):
        return [_shortened(element) for element in value]
    if isinstance(value, str) and len(value) > _LONGEST_TEXT:
        return f"{value[:150]}… ({len(value):,} characters) …{value[-100:]}"
    return value
