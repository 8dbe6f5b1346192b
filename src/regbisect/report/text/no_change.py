"""The first lines of a report in which no change stands: what is ruled out, and what is not."""

import math

from regbisect.domain.metrics import ANSWERS, GPU_ONSET, LOST
from regbisect.domain.result import Comparison, Result, UntestableTarget
from regbisect.domain.spec import MOST_ROUNDS
from regbisect.domain.text import code, count, duration, figure, listing
from regbisect.report.render.document import Lines
from regbisect.report.text import alerts, words
from regbisect.search.survey import WIDEST
from regbisect.stats.contrast import FEWEST_FOR_SAME

_MOST_LISTED = 4
_VOID = {
    "copies_differ": "a version differed from itself, which is a false alarm",
    "metric_missing": "a deciding metric has no value on one side",
    "gpu_metric_missing": "a deciding GPU metric has no value on one side",
    "gpu_unused": "the GPU was not used",
    "zero": "a benchmark gave zero",
    "answers_differ": "the replies differ, and the answers were not tested",
    "steady_value": "the command got slower, and the number that it prints never changes",
    "same_commit": "a commit was compared with itself",
    "machines_disagree": "the workers disagree",
}


def _worst_of_each_metric(rows: list[Comparison]) -> list[Comparison]:
    """Keeps, for each metric, the row whose interval allows the largest slowdown."""
    worst = {row.metric: row for row in sorted(rows, key=words.worst_case)}
    return list(worst.values())


def _widest(rows: list[Comparison]) -> Comparison:
    return max(rows, key=lambda row: words.worst_case(row) / row.margin)


def _limits(rows: list[Comparison], most: int = 6) -> str:
    return listing([f"{words.bound(row)} in {words.title(row)}" for row in rows], most)


def _clearance(result: Result) -> tuple[str, Lines]:
    """Words an investigation that found no slowdown."""
    rows = [row for row in result.deciding if not (row.below_resolution or row.answers)]
    rows = [row for row in rows if row.metric != LOST]
    unbounded = [row for row in rows if row.verdict != "better" and not row.interval]
    rows = [row for row in rows if row not in unbounded]
    worst = _worst_of_each_metric([row for row in rows if row.verdict != "better"])
    lines: Lines = []
    if worst:
        scenarios = count(len({row.variant for row in rows}), "scenario")
        text = f"In {scenarios}, a slowdown above {_limits(worst, 8)} is ruled out."
        if any(row.verdict == "inconclusive" for row in result.requests):
            text += " That holds for the requests as a whole, and not for each one."
        lines.append(text)
    if unbounded:
        lines.append(_not_judged([words.subject(row) for row in unbounded]))
    better = [row for row in rows if row.verdict == "better"][:_MOST_LISTED]
    lines += [f"Better in {words.subject(row)}: {words.movement(row)}." for row in better]
    old, new = words.sides(result, result.deciding[0])
    lines += _not_covered(result)
    lines += [warning.message for warning in result.warnings if warning.code in ("frugal", "depth")]
    is_brief = _is_frugal(result)
    slower = "steadily slower" if is_brief else "slower"
    title = f"Nothing got {slower} from {old} to {new}"
    undecided = [row for row in worst if is_brief or row.verdict == "inconclusive"]
    if undecided:
        title += f" by more than {words.bound(_widest(undecided))}"
    return title, lines


def _is_frugal(result: Result) -> bool:
    return any(warning.code == "frugal" for warning in result.warnings)


def _not_covered(result: Result) -> Lines:
    """Names the work and the metrics that a finding of no change says nothing about."""
    lines: Lines = []
    compared = {row.variant for row in result.deciding if row.metric != LOST}
    planned = (broken.variant for broken in result.untestable)
    if work := [code(name) for name in dict.fromkeys(planned) if name and name not in compared]:
        lines.append(f"This says nothing about {listing(work)}, which could not be compared.")
    lines += [warning.message for warning in result.warnings if warning.is_grave]
    judged = {row.metric for row in _judged(result)}
    rough = (
        row for row in result.deciding if row.metric not in (*judged, GPU_ONSET, ANSWERS, LOST)
    )
    if titles := list(dict.fromkeys(map(words.title, rough))):
        lines.append(_not_judged(titles))
    return lines


def _not_judged(subjects: list[str]) -> str:
    return f"This says nothing about {listing(subjects)}, which could not be judged here."


def no_change(result: Result) -> tuple[str, Lines]:
    conclusion = result.conclusion
    row, broken = conclusion.comparison, conclusion.untestable
    match conclusion.reason:
        case "void":
            return _void(result)
        case "amount" | "lost_work" if row:
            return _other_work(result, row)
        case "new" | "baseline_untestable" | "undecidable" if broken:
            return _without_a_side(result, broken)
        case "quiet_night":
            return _quiet_night(result)
        case "cleared" | "within_margin" if not any(map(words.is_speed, result.deciding)):
            return _other_than_speed(result)
        case "cleared":
            return _clearance(result)
        case "within_margin":
            return _same(result)
        case "answers" if row:
            return _unsure_answers(result, row)
        case "too_coarse" if row:
            title = f"Not sure: {code(row.metric)} has too few digits to show a change"
            return f"{title} {_scope(result)}", [_state_of(result, row)]
        case "undecidable" if row:
            title = f"Not sure: {words.title(row)}{words.in_work(row)} could not be judged here"
            return title, [_state_of(result, row), *_not_covered(result)]
        case "noise" if row:
            return _not_sure(result, row)
        case "unfinished":
            return "Not sure yet: nothing was shown to be worse so far", []
    return "Nothing could be compared", [why_nothing_was_compared(result)]


def _quiet_night(result: Result) -> tuple[str, Lines]:
    """The report of a creep that has grown says so, though it raises no alert."""
    if result.grown:
        alert = result.grown[0]
        lines: Lines = [f"{alerts.title(alert)}.", alerts.details(alert)]
        return f"No new alert, but alert {alert.number} has grown", lines
    return "No new slowdown showed", _not_covered(result)


def _void(result: Result) -> tuple[str, Lines]:
    kind = result.conclusion.warning
    lines: Lines = [warning.message for warning in result.warnings if warning.code == kind]
    return f"Not sure: {_VOID.get(kind or '', 'the comparison does not hold')}", lines[
        :_MOST_LISTED
    ]


def _other_work(result: Result, row: Comparison) -> tuple[str, Lines]:
    old, new = words.sides(result, row)
    work = row.other_work
    if not work:
        why = "It lost replies or results. That is no improvement."
        return f"{new} did less work than {old}", [why, _state_of(result, row)]
    if work.kind == "result_lines":
        how = "did less work than" if row.less_work else "did other work than"
        title = f"{new} {how} {old}: it prints {count(work.after, 'result')}, and not {work.before}"
        hint = "Lines cannot be matched. Print one JSON object, with a key for each result."
        return title, [hint]
    is_prompt = work.kind == "prompt_tokens"
    verb, tokens = ("reads", "prompt tokens") if is_prompt else ("writes", "tokens")
    if work.after > work.before:
        title = f"{new} {verb} {figure(work.after / work.before)}× as many {tokens} as {old}"
    else:
        fewer = 1 - work.after / work.before
        title = f"{new} did less work than {old}: it {verb} {fewer:.0%} fewer {tokens}"
    lines: Lines = [
        f"A launch {verb} {work.after:,} {tokens}, in place of {work.before:,}. That alone can"
        f" change {words.title(row)}, so its speed gets no verdict.",
        _state_of(result, row),
    ]
    if not is_prompt:
        lines.append("Cap the replies of both with `max_tokens`, and start again.")
    elif not result.sides:
        lines.append("Look for another template, tokenizer or context length.")
    return f"{words.server(result)}{title}{words.in_work(row)}", lines


def _without_a_side(result: Result, broken: UntestableTarget) -> tuple[str, Lines]:
    name = words.name(result, broken.target)
    if result.conclusion.reason == "new":
        why = f"{name} lacks a file that the command names"
        return "The benchmark is new", [f"{why}, so there is nothing to compare with yet."]
    work = f" with {code(broken.variant)}" if broken.variant else ""
    lines: Lines = [f"It could not be measured: {words.first_line(broken.reason)}"]
    return f"Not sure: {name} fails{work}, so nothing was compared with it", lines


def _unsure_answers(result: Result, row: Comparison) -> tuple[str, Lines]:
    old, new = words.sides(result, row)
    lines: Lines = [f"{words.capital(words.movement(row))}."]
    if row.answers and row.answers.verdict == "unsure":
        lines.append("A `--scenario` with more requests can tell.")
    return f"Not sure: the answers of {new} were not shown to be those of {old}", lines


def _other_than_speed(result: Result) -> tuple[str, Lines]:
    """The headline speaks of what was judged."""
    row = next((row for row in result.deciding if words.is_memory(row)), result.deciding[-1])
    lines: Lines = []
    if row.answers:
        title = f"The answers stay the same {_scope(result)}"
        lines.append(f"{words.capital(words.movement(row))}. Others may still differ.")
    elif row.metric != LOST:
        title = f"Memory is no worse {_scope(result)}"
        if limits := _ruled_out(result):
            lines.append(f"After {_rounds(result)}, a rise above {limits} is ruled out.")
    elif any(one.baseline_value or one.target_value for one in result.deciding):
        title = f"No more replies were lost {_scope(result)}"
        lines.append(_state_of(result, row))
    else:
        requests = row.rounds * sum(workload.requests for workload in result.workloads)
        title = f"No reply was lost {_scope(result)}"
        title += f", in {count(requests or row.rounds, 'request')} to each"
    return title, [*lines, "Speed was not judged.", *_not_covered(result)]


def why_nothing_was_compared(result: Result) -> str:
    if names := words.distinct(words.name(result, broken.target) for broken in result.untestable):
        return f"{names} could not be tested."
    return "No primary metric has values for both sides of a comparison."


def _judged(result: Result) -> list[Comparison]:
    """Leaves out the rows that are too coarse to judge, unless all of them are."""
    timed = [row for row in result.deciding if not row.answers] or result.deciding
    return [row for row in timed if not row.below_resolution] or timed


def _worst_cases(result: Result) -> list[Comparison]:
    return _worst_of_each_metric([row for row in _judged(result) if row.metric != LOST])


def _ruled_out(result: Result) -> str:
    """Lists the limit on each metric's slowdown, where it is not too vague."""
    return _limits([row for row in _worst_cases(result) if not words.is_vague(row)])


def _scope(result: Result) -> str:
    old, _ = words.sides(result, result.deciding[0])
    others = [words.sides(result, row)[1] for row in result.deciding]
    return f"from {old} to {words.distinct(others, 3)}"


def _rounds(result: Result) -> str:
    return count(max(row.rounds for row in result.deciding), "interleaved round")


def _same(result: Result) -> tuple[str, Lines]:
    widest = _widest(_worst_cases(result) or _judged(result))
    if widest.ratio:
        margin = f"{100 * widest.margin:g}%"
    else:
        margin = words.amount(widest.margin, widest.unit)
    if len({row.metric for row in result.deciding}) == 1 and result.kind == "explain":
        margin += f" in {words.title(widest)}"
    lines: Lines = []
    if limits := _ruled_out(result):
        lines.append(f"After {_rounds(result)}, a slowdown above {limits} is ruled out.")
    if min(row.rounds for row in _judged(result)) < FEWEST_FOR_SAME:
        lines.append("Rare stalls were not ruled out: the rounds were too few for that.")
    else:
        lines.append("A test this short can miss freezes that hit fewer than 20% of launches.")
    lines += _not_covered(result)
    return f"No change beyond {margin} {_scope(result)}", lines


def _not_sure(result: Result, doubt: Comparison) -> tuple[str, Lines]:
    lines: Lines = [_state_of(result, doubt)]
    # The intervals do not cover stalls or lost replies, which a few rounds can also miss.
    may_hide_more = any(
        row.may_stall or row.rounds < FEWEST_FOR_SAME or row.metric == LOST
        for row in _judged(result)
    )
    limits = _ruled_out(result)
    if limits and (_is_frugal(result) or not may_hide_more):
        slowdown = "steady slowdown" if may_hide_more else "slowdown"
        lines.append(f"A {slowdown} above {limits} is ruled out.")
        if vague := [words.title(row) for row in _worst_cases(result) if words.is_vague(row)]:
            lines.append(f"In {listing(vague)}, even a large one is still possible.")
    if doubt.more_rounds:
        lines.append(_how_to_settle(result, doubt.rounds, doubt.more_rounds))
    if gain := next((step for step in result.steps if step.verdict == "better"), None):
        title = words.has_changed(result, gain)
        return f"Not sure yet: {title}, but its {words.title(doubt)} may have suffered", lines
    return f"Not sure yet: {_suspicion(result, doubt)} so far", lines


def _state_of(result: Result, doubt: Comparison) -> str:
    old, new = words.sides(result, doubt)
    return (
        f"After {_rounds(result)}, {words.subject(doubt)} went from {old} to {new}:"
        f" {words.movement(doubt)}."
    )


def _suspicion(result: Result, doubt: Comparison) -> str:
    old, new = words.sides(result, doubt)
    if doubt.metric == LOST:
        return f"{new} lost {words.amount(doubt.target_value, '%')} of its replies"
    if doubt.may_stall and (doubt.intermittent or doubt.harm <= 1):
        return f"{new} stalled in {doubt.target_stalls} of {count(doubt.rounds, 'launch')}"
    if abs(doubt.harm) > 1 and not _is_drowned(doubt):
        return f"{new} has about {words.how_much(doubt)} {words.title(doubt)} than {old}"
    return f"no change has shown {_scope(result)}"


def _how_to_settle(result: Result, played: int, more: int) -> str:
    if played + more > MOST_ROUNDS:
        return (
            "The launches vary too much for more rounds to settle it. Stop other programs, and"
            " start again."
        )
    time = f", or {duration(more * result.seconds_a_round)}," if result.seconds_a_round else ""
    return f"About {count(more, 'more round')}{time} should settle it."


def _is_drowned(row: Comparison) -> bool:
    """Tells whether the estimate is small, and its interval so wide that its sign means nothing."""
    if not (row.ratio and row.interval and row.interval[0] > 0) or abs(row.harm) > WIDEST:
        return False
    low, high = row.interval
    return 10 * abs(math.log(row.ratio)) < math.log(high / low)
