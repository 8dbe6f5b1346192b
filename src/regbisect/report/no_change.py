"""The first lines of a report that found no change: what is ruled out, and what is not."""

import math

from regbisect.domain.metrics import ANSWERS, GPU_ONSET, LOST
from regbisect.domain.result import Comparison, Result
from regbisect.domain.spec import MOST_ROUNDS
from regbisect.domain.text import code, count, duration, listing
from regbisect.report import words
from regbisect.report.document import Lines
from regbisect.report.focus import most_doubtful
from regbisect.stats.contrast import FEWEST_FOR_SAME

# These warnings narrow an all-clear.
_GAPS = ("left_out", "only_thinking", "too_old", "starts_later", "few_rounds")
_MOST_GAINS = 4


def _worst_of_each_metric(rows: list[Comparison]) -> list[Comparison]:
    """Keeps, for each metric, the row whose interval allows the largest slowdown."""
    worst = {row.metric: row for row in sorted(rows, key=words.worst_case)}
    return list(worst.values())


def _widest(rows: list[Comparison]) -> Comparison:
    return max(rows, key=lambda row: words.worst_case(row) / row.margin)


def _limits(rows: list[Comparison], most: int = 6) -> str:
    return listing([f"{words.bound(row)} in {words.title(row)}" for row in rows], most)


def clearance(result: Result) -> tuple[str, Lines]:
    """Words an investigation that found no slowdown."""
    rows = [row for row in result.deciding if not (row.below_resolution or row.answers)]
    rows = [row for row in rows if row.metric != LOST]
    worst = _worst_of_each_metric([row for row in rows if row.verdict != "better"])
    lines: Lines = []
    if worst:
        scenarios = count(len({row.variant for row in rows}), "scenario")
        text = f"In {scenarios}, a slowdown above {_limits(worst, 8)} is ruled out."
        if any(row.verdict == "inconclusive" for row in result.requests):
            text += " That holds for the requests as a whole, and not for each one."
        lines.append(text)
    better = [row for row in rows if row.verdict == "better"][:_MOST_GAINS]
    lines += [f"Better in {words.subject(row)}: {words.movement(row)}." for row in better]
    old, new = words.sides(result, result.deciding[0])
    lines += _not_covered(result)
    title = f"Nothing got slower from {old} to {new}"
    undecided = [row for row in worst if row.verdict == "inconclusive"]
    if undecided:
        title += f" by more than {words.bound(_widest(undecided))}"
    return title, lines


def _not_covered(result: Result) -> Lines:
    """Names the work and the metrics that a finding of no change says nothing about."""
    lines: Lines = []
    compared = {row.variant for row in result.deciding if row.metric != LOST}
    planned = (broken.variant for broken in result.untestable)
    if work := [code(name) for name in dict.fromkeys(planned) if name and name not in compared]:
        lines.append(f"This says nothing about {listing(work)}, which could not be compared.")
    lines += [warning.message for warning in result.warnings if warning.code in _GAPS]
    judged = {row.metric for row in _judged(result)}
    rough = (row for row in result.deciding if row.metric not in (*judged, GPU_ONSET, ANSWERS))
    if titles := list(dict.fromkeys(map(words.title, rough))):
        lines.append(f"This says nothing about {listing(titles)}, which could not be judged here.")
    return lines


def no_change(result: Result) -> tuple[str, Lines]:
    if not result.deciding:
        return "Nothing could be compared", [why_nothing_was_compared(result)]
    if failure := _one_sided_failure(result):
        return failure, ["No other work was shown to be slower."]
    doubt = most_doubtful(result)
    if not doubt and result.is_too_coarse:
        row = result.deciding[0]
        title = f"Not sure: {code(row.metric)} has too few digits to show a change {_scope(result)}"
        return title, [_state_of(result, row)]
    if not doubt and all(row.answers for row in result.deciding):
        agreed = words.capital(words.movement(result.deciding[-1]))
        return f"The answers stay the same {_scope(result)}", [
            f"{agreed}. Others may still differ."
        ]
    if not doubt:
        return _same(result)
    if doubt.less_work:
        old, new = words.sides(result, doubt)
        why = "It lost replies or results, or handled far fewer tokens. That is no improvement."
        return f"{new} did less work than {old}", [why, _state_of(result, doubt)]
    # Only the length of the replies keeps further rounds from deciding throughput.
    if doubt.metric == "throughput" and not doubt.more_rounds:
        old, new = words.sides(result, doubt)
        title = f"Not sure: {new} gave far longer replies than {old}"
        why = "That alone can raise throughput. Cap both with `max_tokens`, and start again."
        return title, [why, _state_of(result, doubt)]
    return _not_sure(result, doubt)


def why_nothing_was_compared(result: Result) -> str:
    names = dict.fromkeys(words.name(result, broken.target) for broken in result.untestable)
    if names:
        return f"{listing(list(names))} could not be tested."
    return "No primary metric has values for both sides of a comparison."


def _one_sided_failure(result: Result) -> str:
    """Returns a title if one version fails in a variant in which the other works."""
    ran = {(setup.target, setup.variant) for setup in result.setups}
    for broken in result.untestable:
        for row in result.deciding:
            if not broken.variant or row.baseline_variant != row.variant:
                continue
            old, new = words.sides(result, row)
            work = code(broken.variant)
            if row.target == broken.target and (row.baseline, broken.variant) in ran:
                return f"{words.server(result)}{new} fails with {work}, where {old} works"
            if row.baseline == broken.target and (row.target, broken.variant) in ran:
                return f"Not sure: {old} fails with {work}, so {new} was not compared on that work"
    return ""


def _judged(result: Result) -> list[Comparison]:
    """Leaves out the rows that are too coarse to judge, unless all of them are."""
    timed = [row for row in result.deciding if not row.answers] or result.deciding
    return [row for row in timed if not row.below_resolution] or timed


def _worst_cases(result: Result) -> list[Comparison]:
    return _worst_of_each_metric([row for row in _judged(result) if row.metric != LOST])


def _ruled_out(result: Result) -> str:
    """Lists the limit on each metric's slowdown, or returns "" if any limit is too vague."""
    worst = _worst_cases(result)
    if any(words.is_vague(row) for row in worst):
        return ""
    return _limits(worst)


def _scope(result: Result) -> str:
    old, _ = words.sides(result, result.deciding[0])
    others = dict.fromkeys(words.sides(result, row)[1] for row in result.deciding)
    return f"from {old} to {listing(list(others), 3)}"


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
        words.may_stall(row) or row.rounds < FEWEST_FOR_SAME or row.metric == LOST
        for row in _judged(result)
    )
    limits = _ruled_out(result)
    if limits and not may_hide_more:
        lines.append(f"A slowdown above {limits} is ruled out.")
    if doubt.more_rounds:
        lines.append(_how_to_settle(result, doubt.rounds, doubt.more_rounds))
    return f"Not sure yet: {_suspicion(result, doubt)} so far", lines


def _state_of(result: Result, doubt: Comparison) -> str:
    old, new = words.sides(result, doubt)
    return (
        f"After {_rounds(result)}, {words.subject(doubt)} went from {old} to {new}:"
        f" {words.movement(doubt)}."
    )


def _suspicion(result: Result, doubt: Comparison) -> str:
    old, new = words.sides(result, doubt)
    if doubt.answers:
        return f"the answers of {new} were not shown to be those of {old}"
    if doubt.metric == LOST:
        return f"{new} lost {words.amount(doubt.target_value, '%')} of its replies"
    if words.may_stall(doubt) and (doubt.intermittent or words.harm(doubt) <= 1):
        return f"{new} stalled in {doubt.target_stalls} of {count(doubt.rounds, 'launch')}"
    if abs(words.harm(doubt)) > 1 and not _is_drowned(doubt):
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
    """Tells whether the estimate is so small beside its interval that its sign means nothing."""
    if not (row.ratio and row.interval and row.interval[0] > 0):
        return False
    low, high = row.interval
    return 10 * abs(math.log(row.ratio)) < math.log(high / low)
