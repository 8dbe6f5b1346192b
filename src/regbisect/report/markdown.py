"""Blocks as GitHub's Markdown. Nothing in a code span mentions, links or formats."""

import re
from collections.abc import Sequence

from tabulate import tabulate

from regbisect.domain.text import printable
from regbisect.report.document import (
    Block,
    Bullets,
    Code,
    Fold,
    Heading,
    Link,
    Paragraph,
    Picture,
    Table,
    spans,
)


def render(blocks: Sequence[Block]) -> str:
    return "\n\n".join(filter(None, map(_block, blocks))) + "\n"


def _block(block: Block) -> str:
    match block:
        case Heading(text, level):
            return f"#{'#' * level} {_inline(text)}"
        case Paragraph(text):
            return _inline(text)
        case Bullets(items):
            return "\n".join(f"- {_item(item)}" for item in items)
        case Table(headers, rows, figures):
            cells = [
                [_inline(cell).replace("|", r"\|") for cell in row] for row in (headers, *rows)
            ]
            align = ["right" if at in figures else "left" for at in range(len(headers))]
            table = tabulate(cells[1:], cells[0], "pipe", colalign=align, disable_numparse=True)
            return re.sub(r"(?<=\|) {2,}| {2,}(?=\|)", " ", table)
        case Code(text):
            text = printable(text)
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
            return f"{fence}\n{text}\n{fence}"
        case Picture(name):
            return f"<!-- Drag {name} here. -->"
        case Fold(summary, blocks):
            return f"<details><summary>{summary}</summary>\n\n{render(blocks)}\n</details>"


def _item(item: str | Link) -> str:
    if isinstance(item, str):
        return _inline(item)
    return f"[{_inline(item.text)}]({item.url})" if item.is_safe else _inline(item.text)


def _inline(text: str) -> str:
    return "".join(f"`{piece}`" if verbatim else _escaped(piece) for piece, verbatim in spans(text))


def _escaped(text: str) -> str:
    """Our own words need none of this, but a journal from elsewhere may hold any."""
    text = re.sub(r"[\\`*\[\]<>&~$]|\b_|_\b|^[#=+-](?=\s)", r"\\\g<0>", text)
    return re.sub(r"[@#](?=\w)|:(?=//)|www(?=\.)|GH-", "\\g<0>\u200b", text)
