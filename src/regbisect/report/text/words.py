"""Comparisons in words."""

import json
import math
import os
import re
import shlex
from collections.abc import Iterable, Sequence

from regbisect.domain.metrics import ANSWERS, GPU_ONSET, LOST, SLOWEST, server_metric
from regbisect.domain.result import Comparison, Result
from regbisect.domain.target import short
from regbisect.domain.text import code, count, figure, listing
from regbisect.report.render.document import Link
from regbisect.scenario import SURVEY
from regbisect.servers import profile

UNFINISHED = "This job is unfinished; these are its findings so far."
_WIDEST = 100  # An interval that spans more than this factor is not shown.
_TOO_FEW, _TOO_SHORT = "too few rounds", "replies too short"
_OF_ANSWERS = {"worse": "differ", "better": "differ", "same": "same", "inconclusive": "unclear"}


def label(result: Result, target: str) -> str:
    """A name that moves, such as a branch or HEAD, comes with its commit."""
    info = result.targets.get(target)
    if not info:
        return short(target)
    is_moving = info.commit == target and not target.startswith(info.label)
    return f"{info.label} ({short(target)})" if is_moving else info.label


def name(result: Result, target: str) -> str:
    return code(label(result, target))


def sides(result: Result, row: Comparison) -> tuple[str, str]:
    """Names what the row compares, which is two variants or else two versions."""
    if row.baseline_variant != row.variant:
        return code(row.baseline_variant), code(row.variant)
    return name(result, row.baseline), name(result, row.target)


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def unquoted(text: object, longest: int = 200) -> str:
    """Cleans foreign text as `code` does, but leaves off the backticks."""
    return code(text, longest)[1:-1]


def joined(*parts: str | None) -> str:
    """Puts a space between the parts, and leaves out the empty ones."""
    return " ".join(part for part in parts if part)


def distinct(items: Iterable[str], most: int = 6) -> str:
    """Lists each item once."""
    return listing(list(dict.fromkeys(items)), most)


def first_line(failure: str) -> str:
    """Quotes a failure without the log that follows it."""
    return code(failure.partition("\n")[0], 300)


def readable_json(value: object, indent: int | None = None) -> str:
    """Keeps non-ASCII text readable, and escapes only what UTF-8 cannot encode."""
    text = json.dumps(value, indent=indent, ensure_ascii=False)
    return text.encode(errors="backslashreplace").decode()


def title(row: Comparison) -> str:
    """A metric without a unit comes from the user's command."""
    return metric_title(row.metric, is_ours=bool(row.unit))


def metric_title(metric: str, *, is_ours: bool) -> str:
    """A number that a command prints keeps its name, even if one of our metrics has it too."""
    known = server_metric(metric) if is_ours else None
    return known.title if known else code(metric)


def is_alike(row: Comparison, other: Comparison) -> bool:
    return (row.metric, row.variant) == (other.metric, other.variant)


def is_memory(row: Comparison) -> bool:
    return row.unit.startswith("MB")


def is_speed(row: Comparison) -> bool:
    return row.metric not in (LOST, ANSWERS) and not is_memory(row)


def described(result: Result, revision: str) -> str | Link:
    info = result.targets.get(revision)
    text = code(revision)
    if info and info.subject:
        text += f" {code(info.subject)} ({unquoted(info.date)})"
    return Link(text, info.url) if info and info.url else text


def measured(row: Comparison) -> str:
    """This is `subject` without the metric's title, for use where the title was just said."""
    return code(row.metric) + _where(row)


def subject(row: Comparison) -> str:
    """Says what was measured, and where."""
    if title(row) == code(row.metric):
        return measured(row)
    return f"{title(row)} ({code(row.metric)}){_where(row)}"


def _where(row: Comparison) -> str:
    text = ""
    if row.request == SLOWEST:
        text += " of the slowest request"
    elif row.request:
        text += f" of the request {code(row.request)}"
    return text + in_work(row)


def in_work(row: Comparison) -> str:
    """Names the kind of work, where a job has several."""
    is_shared = row.variant == row.baseline_variant
    is_varied = "=" in str(row.baseline_variant)  # A plain name is that of a `--config`.
    has_settings = is_varied and str(row.variant).startswith(f"{row.baseline_variant} ")
    return in_variant(row.baseline_variant) if is_shared or has_settings else ""


def in_variant(variant: str | None) -> str:
    if not variant:
        return ""
    kind = variant.removeprefix("scenario=")
    return f" in {SURVEY[kind]}" if kind != variant and kind in SURVEY else f" with {code(variant)}"


def kind_title(kind: str) -> str:
    return SURVEY.get(kind) or code(kind)


def amount(value: float | None, unit: str) -> str:
    if value is None:
        return "timed out"
    return f"{figure(value)} {unit}".strip().replace(" %", "%")


def before_and_after(row: Comparison) -> str:
    if row.answers and row.answers.verdict == "unsure":
        return f"they drift apart in {count(row.answers.requests, 'request')}, too few to be sure"
    if row.answers and row.answers.verdict == "same":
        return f"they agree in {count(row.answers.requests, 'request')}"
    if row.answers:
        return f"they differ in {row.answers.differing} of {count(row.answers.requests, 'request')}"
    return f"{amount(row.baseline_value, row.unit)} → {amount(row.target_value, row.unit)}"


def change(row: Comparison) -> str:
    if row.answers:
        return ""
    if row.ratio is not None:
        return f"{_ratio(row.ratio)}×"
    if row.difference is None:
        return ""
    return f"{_signed(row.difference)} {row.unit}".strip().replace(" %", " points")


def interval(row: Comparison) -> str:
    if row.interval is None:
        return ""
    if _is_wide(row):
        return "too wide"
    low, high = row.interval
    if row.ratio is None:
        return f"{_signed(low)} to {_signed(high)}"
    return f"{_ratio(low)}–{_ratio(high)}"


def movement(row: Comparison) -> str:
    """Returns text such as "19.5 ms → 470 ms, 24.1× (interval 19.8–29.3)"."""
    text = before_and_after(row)
    if row.answers:
        if row.verdict == "inconclusive" and row.rounds > 1 and row.answers.verdict != "unsure":
            text += ", but a second launch said otherwise"
        return text
    has_stalls = row.intermittent and row.metric != LOST
    if has_stalls:
        launches = count(row.rounds, "launch")
        text = f"{row.baseline_stalls} → {row.target_stalls} of {launches} stalled, usually {text}"
    if size := change(row):
        text += f", {size} in a stall" if has_stalls else f", {size}"
    if row.interval and not _is_wide(row):
        text += f" (interval {interval(row)})"
    if timeouts := row.baseline_timeouts + row.target_timeouts:
        text += f"; {count(timeouts, 'launch')} timed out"
    return text


def figures(row: Comparison) -> str:
    """Returns a sentence such as "`ttft`: 19.5 ms → 470 ms, 24.1× (interval 19.8–29.3)"."""
    return f"{measured(row)}: {movement(row)}."


def how_much(row: Comparison) -> str:
    """Returns text such as "24.1× worse", "1.12× better" or "30 ms worse"."""
    if row.answers:
        return "other"
    if row.ratio is None:
        size = "" if row.difference is None else amount(abs(row.difference), row.unit)
    else:
        size = f"{figure(max(row.ratio, 1 / row.ratio))}×"
    if row.changed:
        return joined(size, row.verdict)
    return joined(size, "worse" if row.harm > 0 else "better")


def effect(row: Comparison) -> str:
    """Says what a culprit did, such as "made time to first token 24.1× worse"."""
    return "changed the answers" if row.answers else f"made {title(row)} {how_much(row)}"


def has_changed(result: Result, row: Comparison) -> str:
    old, new = sides(result, row)
    return f"{new} has {how_much(row)} {title(row)} than {old}"


def worst_case(row: Comparison) -> float:
    """Returns the largest harm that the interval allows, as a share if the row has a ratio."""
    if row.interval is None:
        return math.inf
    low, high = row.interval
    if row.ratio is not None:
        low -= 1
        high -= 1
    return -low if row.higher_is_better else high


def bound(row: Comparison) -> str:
    worst = max(0, worst_case(row))
    if row.ratio is None:
        return amount(worst, row.unit)
    return f"{math.ceil(100 * worst)}%"


def is_vague(row: Comparison) -> bool:
    """A bound that still allows a threefold slowdown is not worth stating."""
    threefold = 2 / 3 if row.higher_is_better else 2
    return row.interval is None or (row.ratio is not None and worst_case(row) > threefold)


def is_telling(row: Comparison) -> bool:
    """A row says nothing if it has no verdict, no sign of trouble and no useful bound."""
    return verdict(row) not in (_TOO_FEW, _TOO_SHORT)


def verdict(row: Comparison) -> str:
    if row.answers:
        return _OF_ANSWERS[row.verdict]
    if row.verdict != "inconclusive":
        return f"at times {row.verdict}" if row.intermittent and row.changed else row.verdict
    if row.less_work:
        return "did less work"
    if row.other_work:
        return "did other work"
    if row.is_void:
        return "loads were warm"
    if row.may_stall or row.metric == LOST:
        return "not sure yet"
    if row.below_resolution:
        if row.metric == GPU_ONSET:
            return f"within the probe's {figure(row.margin)} ms"
        return _TOO_SHORT if row.unit else "too few digits"
    if is_vague(row):
        return _TOO_FEW
    return f"unclear; could be {bound(row)} worse" if worst_case(row) > 0 else "not worse"


def shell(words: Sequence[str]) -> str:
    return " ".join(map(_for_cmd, words)) if os.name == "nt" else shlex.join(words)


def _for_cmd(word: str) -> str:
    """Quotes for both cmd.exe and the program. `list2cmdline` would quote only for the program."""
    if re.fullmatch(r"[\w+=:./\\~-]+", word):
        return word

    def quoted(text: str) -> str:
        # Backslashes before a quote are doubled, or they would escape it.
        text = re.sub(r'(\\+)(?="|\Z)', r"\1\1", text)
        # A doubled quote, unlike an escaped one, leaves cmd.exe within the quotation.
        text = text.replace('"', '""')
        return f'"{text}"'

    # Quotes around %NAME% do not keep it from being expanded, but quotes within it do.
    if re.search(r"%\w+%", word):
        return "%".join(quoted(part) for part in word.split("%"))
    return quoted(word)


def _is_wide(row: Comparison) -> bool:
    """Tells whether the interval is so wide that its ends would mean nothing to a reader."""
    low, high = row.interval or (0, math.inf)
    if row.ratio:
        return high > _WIDEST * low
    scale = max(abs(row.baseline_value or 0), abs(row.target_value or 0), row.margin)
    return high - low > _WIDEST * scale


def _ratio(value: float) -> str:
    return f"{value:.2f}" if 0.1 <= value < 10 else figure(value)


def _signed(value: float) -> str:
    sign = "−" if value < 0 else "+"
    return sign + figure(abs(value))


def server(result: Result) -> str:
    """Returns a built-in server's name and a space, to go before a version."""
    known = built_in_profile(result.server)
    return f"{known.title} " if known and not result.sides else ""


def built_in_profile(name: str) -> profile.Profile | None:
    """A report reads no other profile, since the results may be a stranger's."""
    return profile.load(name) if name in profile.built_in() else None
