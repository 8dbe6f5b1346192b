"""The last screen of an investigation: what got slower, since when, and what to type."""

import textwrap
from collections.abc import Sequence
from dataclasses import replace

from regbisect.domain.result import Comparison, Result
from regbisect.domain.text import count
from regbisect.report.render.document import Block, Bullets, Code, Heading, Link, Paragraph
from regbisect.report.sections import answers, explanation, suspects
from regbisect.report.text import advice, diagnoses, finding, remedies, words

MOST_LINES = 25
_WIDTH = 78  # This leaves room for the indent on a terminal of 80 columns.
_NEEDED, _USEFUL, _NICE = range(3)

Part = tuple[int, Sequence[Block]]


def of(result: Result, ending: Sequence[Block]) -> list[Block]:
    """What matters least is left to the report until the rest fits. `ending` names the report."""
    if not (result.complete or result.comparisons):
        return list(ending)
    *onward, where = ending
    parts = [
        *_found(result),
        *_to_do(result),
        *_diagnosed(result),
        (_NICE, onward),
        (_NEEDED, [where]),
    ]
    for weight in (_NICE, _USEFUL):
        for part in [part for part in reversed(parts) if part[0] == weight]:
            if _height(_joined(parts)) > MOST_LINES:
                parts.remove(part)
    return _joined(parts)


def _found(result: Result) -> list[Part]:
    heading, details = finding.finding(result)
    lead = result.lead
    if not (lead and result.conclusion.reason == "culprit"):
        first, *others = details.items or [""]
        lines = [_line(_NEEDED, first), *(_line(_weight(result, line), line) for line in others)]
        return [(_NEEDED, [heading]), *lines, *_warnings(result, details.items)]
    parts: list[Part] = [(_NEEDED, [heading]), _line(_NEEDED, _since(result, lead))]
    parts += [_line(_NEEDED, line) for line in answers.aside(result)]
    if not result.complete:
        unfinished = words.joined("The job is unfinished.", *finding.suspects(result))
        parts.append(_line(_NEEDED, unfinished))
    culprit = result.culprits[0]
    if culprit.target and result.targets[culprit.target].subject:
        parts.append(_line(_USEFUL, words.described(result, culprit.target)))
    if culprit.inside and not result.guilty_package(culprit):  # The headline names such a package.
        parts.append(_line(_USEFUL, finding.inside(culprit.inside)))
    parts += [_line(_USEFUL, line) for line in suspects.in_brief(result)]
    parts += [_line(_USEFUL, line) for line in finding.what_else(result)]
    if any(work.synthetic and work.variant == lead.variant for work in result.workloads):
        parts.append(_line(_USEFUL, "That is on a tiny test model, so your figures will differ."))
    parts += [_line(_NICE, line) for line in explanation.in_brief(result)]
    return [*parts, *_warnings(result, ())]


def _weight(result: Result, line: str | Link) -> int:
    is_grave = any(warning.is_grave and warning.message == line for warning in result.warnings)
    return _NEEDED if is_grave else _USEFUL


def _since(result: Result, lead: Comparison) -> str:
    old, new = words.sides(result, lead)
    if lead.intermittent:
        return f"From {old} to {new}: {words.movement(lead)}."
    before = words.amount(lead.baseline_value, lead.unit)
    after = words.amount(lead.target_value, lead.unit)
    day = result.targets[lead.target].date if lead.target in result.targets else None
    dated = f", which dates from {words.unquoted(day)}" if day else ""
    return f"It went from {before} on {old} to {after} on {new}{dated}."


def _warnings(result: Result, told: Sequence[str | Link]) -> list[Part]:
    """A warning that weakens the verdict is never dropped, however long the screen gets."""
    grave = [warning.message for warning in result.warnings if warning.is_grave]
    parts = [_line(_NEEDED, message) for message in grave if message not in told]
    if others := len(result.warnings) - len(grave):
        noun = "more warning" if grave else "warning"
        parts.append(_line(_NICE, f"The report has {count(others, noun)}."))
    return parts


def _to_do(result: Result) -> list[Part]:
    heading: Part = (_NEEDED, [Heading("What to do")])
    is_clear = result.conclusion.reason == "cleared"
    if is_clear and not (result.advice or result.diagnoses):
        return [heading, _line(_NEEDED, advice.nothing_to_do(result))]
    if not result.advice:
        return []
    best, *others = result.advice
    own = result.installation
    parts = [
        heading,
        _line(_NEEDED, remedies.in_words(result, best, 3)),
        (_NEEDED, [*remedies.to_try(best), *remedies.to_keep(result, best)]),
        # No shared report may hold the commands for a container.
        (_NEEDED if own and own.container else _USEFUL, remedies.to_undo(best)),
    ]
    for other in others:
        weight = _USEFUL if other is others[0] else _NICE
        parts.append(_line(weight, remedies.in_brief(result, other)))
    return parts


def _diagnosed(result: Result) -> list[Part]:
    """The first diagnosis is needed where there is no other advice."""
    parts: list[Part] = []
    for diagnosis in result.diagnoses:
        blocks = diagnoses.blocks(replace(result, diagnoses=(diagnosis,)), briefly=True)
        if parts:
            parts.append((_USEFUL, blocks))
        elif result.advice:
            parts.append((_USEFUL, [Heading("What else is amiss"), *blocks]))
        else:
            parts.append((_NEEDED, [Heading("What to do"), *blocks]))
    return parts


def _line(weight: int, text: str | Link) -> Part:
    return weight, [Bullets([text])] if text else []


def _joined(parts: Sequence[Part]) -> list[Block]:
    """Sentences that follow each other need no empty line between them."""
    blocks: list[Block] = []
    for block in (block for _, own in parts for block in own):
        if blocks and isinstance(block, Bullets) and isinstance(blocks[-1], Bullets):
            blocks[-1] = Bullets([*blocks[-1].items, *block.items])
        else:
            blocks.append(block)
    return blocks


def _height(blocks: Sequence[Block]) -> int:
    height = 0
    for before, block in zip([None, *blocks], blocks, strict=False):
        if before and not isinstance(before, Heading) and not isinstance(block, Code):
            height += 1
        for text in _texts(block):
            height += len(textwrap.wrap(text.replace("`", ""), _WIDTH, break_on_hyphens=False))
    return height


def _texts(block: Block) -> list[str]:
    if isinstance(block, Bullets):
        return [item.spelt_out if isinstance(item, Link) else item for item in block.items]
    assert isinstance(block, Heading | Paragraph | Code)
    return block.text.splitlines()
