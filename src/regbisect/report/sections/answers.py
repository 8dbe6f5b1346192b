"""Shows where two sides' replies part. It says that they differ, and never which is right."""

from regbisect.domain.metrics import LOST
from regbisect.domain.result import Comparison, Drift, Parting, Result
from regbisect.domain.text import code, count, listing
from regbisect.report.render.document import Block, Bullets, Heading, Paragraph, Table
from regbisect.report.text import words

# Each method has a format for its figures, and a sentence.
_DRIFTS = {
    "logprobs": (".3f", "In {}, log-probabilities moved by {} a token"),
    "text": (".1%", "In {} without log-probabilities, replies parted at {} of the tokens"),
    "direction": (".4f", "In {}, embeddings turned by up to {} (one minus the cosine)"),
}
_METHOD = (
    "Up to 32 distinct requests were sent at a temperature of zero, for a short reply, in launches"
    " that count in no timing. Which side is right cannot be told from this."
)


def _rows(result: Result) -> list[Comparison]:
    culprits = [culprit.comparison for culprit in result.culprits]
    return [row for row in (*culprits, *result.comparisons) if row.answers]


def blocks(result: Result) -> list[Block]:
    known = _rows(result) or [row for one in result.advice for row in one.costs if row.answers]
    row = next((row for row in known if row.changed), known[-1] if known else None)
    if not (row and row.answers):
        return []
    old, new = words.sides(result, row)
    shown: list[Block] = [Heading("The answers")]
    partings = row.answers.partings
    if any(parting.before or parting.after or parting.kind == "direction" for parting in partings):
        shown.append(Table(["Request", "Both begin", old, new], [*map(_cells, partings)]))
    elif partings:
        requests = listing([code(parting.request, 40) for parting in partings])
        shown.append(Paragraph(f"The replies are left out. They part in {requests}."))
    lines = [*map(_drift, row.answers.drifts)]
    if row.answers.slips:
        lines.append(
            f"In {count(row.answers.slips, 'request')} a single token differs. That is not counted,"
            " since the baseline's own launches differ in the same way."
        )
    if not row.answers.differing and any(one.size > one.limit for one in row.answers.drifts):
        lines.append("So few partings can be chance, but they do not rule out a small difference.")
    return [*shown, Bullets(lines), Paragraph(_METHOD)]


def _cells(parting: Parting) -> list[str]:
    opening = f"…{parting.opening[-40:]}" if parting.opening[40:] else parting.opening
    sides = [_side(parting, text) for text in (parting.before, parting.after)]
    if parting.kind == "text" and parting.before == parting.after != "":
        sides[1] = "the same words, with other chances"
    return [code(parting.request, 40), code(opening) if opening.strip() else "", *sides]


def _side(parting: Parting, text: str) -> str:
    if parting.kind == "direction":
        return "another direction"
    if parting.kind == "text" or not (parting.before or parting.after):
        return code(text, 70) if text.strip() else "nothing shown"
    if parting.kind == "refusal":
        return f"refused: {code(text, 120)}" if text else "answered"
    if parting.kind == "tool_call":
        return f"called {code(text)}" if text else "called no tool"
    if parting.kind == "validity":
        return "valid JSON" if text == "true" else "broken JSON"
    return f"read {words.unquoted(text)} tokens"


def _drift(drift: Drift) -> str:
    form, sentence = _DRIFTS[drift.method]
    size, harmless, limit = (format(one, form) for one in (drift.size, drift.harmless, drift.limit))
    moved = sentence.format(count(drift.requests, "request"), size)
    return f"{moved}. Harmless changes to the baseline gave {harmless}, and the limit is {limit}."


def aside(result: Result) -> list[str]:
    """Says that answers differ where the finding is about something else."""
    if result.conclusion.outcome == "other_answers":
        return []
    lines = []
    for row in _rows(result)[:3]:
        if row.verdict == "worse":
            old, new = words.sides(result, row)
            lines.append(f"{new} answers differently from {old}: {words.movement(row)}.")
    return lines


def before_an_upgrade(result: Result) -> list[Block]:
    """Gives one line each for speed, memory, errors and answers, of the last target."""
    compared = _rows(result)
    if not (result.kind == "run" and compared and "--answers" in result.command):
        return []
    last = compared[-1]
    own = [row for row in result.comparisons if _sides(row) == _sides(last)]
    speeds = [row for row in own if row.primary and row.unit != "%" and not words.is_memory(row)]
    lost = [row for row in own if row.metric == LOST]
    worse = [
        row for row in result.requests if _sides(row) == _sides(last) and row.verdict == "worse"
    ]
    but = ""
    if worse and all(row.verdict != "worse" for row in speeds):
        but = f" But {count(len({row.request for row in worse}), 'request')} got slower."
    timed = "none in the timed requests" if speeds else "not compared"
    lines = [
        f"Speed: {_verdicts(speeds)}.{but}",
        f"Memory: {_verdicts([row for row in own if row.metric in ('rss', 'vram')])}.",
        f"Errors: {words.movement(lost[0]) + ' of replies were lost' if lost else timed}.",
        f"Answers: {words.movement(last)}.",
    ]
    old, new = words.sides(result, last)
    return [Heading(f"From {old} to {new}{words.in_work(last)}"), Bullets(lines)]


def _sides(row: Comparison) -> tuple[str | None, ...]:
    return row.baseline, row.baseline_variant, row.target, row.variant


def _verdicts(compared: list[Comparison]) -> str:
    phrases = []
    for row in compared:
        state = words.how_much(row) if row.changed else words.verdict(row).replace(";", ", and")
        state = "the same" if state == "same" else state
        phrases.append(f"{words.title(row)} {words.before_and_after(row)} ({state})")
    return listing(phrases) or "not compared"
