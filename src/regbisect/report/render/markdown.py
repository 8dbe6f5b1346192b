"""Renders blocks as GitHub's Markdown.

Foreign text goes into code spans, where it cannot mention anyone, link or format.
"""

import re
from collections.abc import Sequence
from html import escape

from tabulate import tabulate

from regbisect.domain.text import printable
from regbisect.report.render.document import (
    Block,
    Bullets,
    Chart,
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
    texts = [_block(block) for block in blocks]
    return "\n\n".join(text for text in texts if text) + "\n"


def _block(block: Block) -> str:
    match block:
        case Heading(text, level):
            return f"#{'#' * level} {_inline(text)}"
        case Paragraph(text):
            return _inline(text)
        case Bullets(items):
            return "\n".join(f"- {_item(item)}" for item in items)
        case Table():
            return _table(block)
        case Code(text):
            return _fenced(printable(text))
        case Chart():
            return ""
        case Picture(name):
            return f"<!-- Drag {name} here. -->"
        case Fold(summary, blocks):
            return (
                f"<details><summary>{_in_html(summary)}</summary>\n\n{render(blocks)}\n</details>"
            )


def _table(table: Table) -> str:
    headers = [_cell(header) for header in table.headers]
    rows = [[_cell(cell) for cell in row] for row in table.rows]
    align = ["right" if column in table.figures else "left" for column in range(len(headers))]
    text = tabulate(rows, headers, "pipe", colalign=align, disable_numparse=True)
    # The padding goes, because it counts towards GitHub's limit on a comment's length.
    return re.sub(r"(?<=\|) {2,}| {2,}(?=\|)", " ", text)


def _cell(text: str) -> str:
    return _inline(text).replace("|", r"\|")


def _fenced(text: str) -> str:
    """The fence is longer than any run of backticks in the text, so the text cannot close it."""
    longest_run = max((len(run) for run in re.findall("`+", text)), default=0)
    fence = "`" * max(3, longest_run + 1)
    return f"{fence}\n{text}\n{fence}"


def _item(item: str | Link) -> str:
    if isinstance(item, str):
        return _inline(item)
    link = f"[{_inline(item.text)}]({item.url})" if item.is_safe else _inline(item.text)
    return f"{link} {_inline(item.after)}".rstrip()


def _inline(text: str) -> str:
    return "".join(f"`{piece}`" if verbatim else _escaped(piece) for piece, verbatim in spans(text))


def _escaped(text: str) -> str:
    """Our own words need no escaping, but someone else's journal may hold any text."""
    text = re.sub(r"[\\`*\[\]<>&~$]|\b_|_\b|^[#=+-](?=\s)", r"\\\g<0>", text)
    return _unlinked(text)


def _in_html(text: str) -> str:
    """GitHub reads no Markdown in a fold's summary."""
    return "".join(
        f"<code>{escape(piece)}</code>" if verbatim else _unlinked(escape(piece, quote=False))
        for piece, verbatim in spans(text)
    )


def _unlinked(text: str) -> str:
    """A zero-width space keeps GitHub from making a mention or a link."""
    return re.sub(r"[@#](?=\w)|:(?=//)|www(?=\.)|GH-", "\\g<0>\u200b", text)
