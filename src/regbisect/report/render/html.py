"""Renders blocks as one HTML page that needs no network."""

import base64
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import jinja2

from regbisect.domain.text import printable
from regbisect.report.render.document import Block, Heading, spans


def render(blocks: Sequence[Block]) -> str:
    title = next(block.text for block in blocks if isinstance(block, Heading))
    return _page().render(blocks=blocks, title=printable(title).replace("`", ""))


@cache
def _page() -> jinja2.Template:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {
        "spans": spans,
        "printable": printable,
        "kind": lambda block: type(block).__name__,
        "base64": lambda data: base64.b64encode(data).decode(),
    }
    return environment.from_string(Path(__file__).with_name("page.html").read_text("utf-8"))
