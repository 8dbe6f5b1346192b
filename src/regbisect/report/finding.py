"""The first lines of a report: what was found, how large it is, and how sure."""

import math
import shlex
from collections import defaultdict

from regbisect.domain.metrics import ANSWERS, GPU_ONSET, LOST, server_metric
from regbisect.domain.result import Claim, Comparison, Culprit, Inside, Result
from regbisect.domain.spec import MOST_ROUNDS
from regbisect.domain.target import short
from regbisect.domain.text import code, count, duration, listing
from regbisect.report import alerts, answers, sides, words
from regbisect.report.document import Block, Bullets, Heading, Link
from regbisect.report.focus import guilty_package, leading, most_doubtful, worse_aside
from regbisect.servers import profile
from regbisect.stats.assess import ALPHA
from regbisect.stats.contrast import FEWEST_FOR_SAME

_SURE = f"The chance that noise alone gives such a finding is at most {ALPHA:.0%}."
# These warnings narrow an all-clear.
_GAPS = ("left_out", "only_thinking", "too_old", "starts_later", "few_rounds")
_MOST_STEPS = 4
_WORTH_NAMING = 0.1  # A suspect needs so much of the belief.
Lines = list[str | Link]


def finding(result: Result) -> list[Block]:
    lead = leading(result)
    title, lines = _main_finding(result, lead)
    if lead and lead.backends and lead.baseline_variant == lead.variant:
        lines.insert(0, f"{title}, but that may be {_backend_cause(result, lead)}.")
        before, after = lead.backends
        _, new = words.sides(result, lead)
        title = f"The loaded backend changes from {code(before)} to {code(after)} at {new}"
    if (note := _synthetic_note(result)) and not (lead and lead.answers):
        lines.insert(2, note)
    found_slowdown = lead is not None and lead.verdict == "worse"
    if result.source == "pypi" and result.deciding and not found_slowdown:
        lines.append(_dependencies(result))
    if result.kind == "bisect" and not result.culprits:
        if result.complete:
            title = f"Nothing to blame. {title}"
        if lead and lead.verdict != result.sought:
            lines.append("`bisect` looks for a slowdown, or with `--find-fix` for an improvement.")
    if result.kind == "explain" and result.complete and not lead:
        lines = [f"{title}."]
        title = "Nothing to explain"
    lines[:0] = sides.other_work(result)
    lines += what_else(result)
    lines += [alerts.details(one) for one in result.alerts if one.kind == "machine" and lead]
    lines[:0] = answers.aside(result, lead)
    if not result.complete:
        lines[:0] = ["This job is unfinished; these are its findings so far.", *suspects(result)]
    return [Heading(title, 1), Bullets(lines)]


def suspects(result: Result) -> list[str]:
    likely = [suspect for suspect in result.suspects if suspect.chance >= _WORTH_NAMING]
    named = [f"{code(suspect.target)} ({suspect.chance:.0%})" for suspect in likely]
    return [f"The search suspects {listing(named)}, which is not confirmed."] if named else []


def what_else(result: Result) -> list[str]:
    """Says of every other slowdown whether a culprit made it too."""
    lines = []
    by_culprit = defaultdict(list)
    for row in result.also:
        by_culprit[row.target].append((words.title(row), row.variant))
    for culprit, slowdowns in by_culprit.items():
        lines.append(f"{words.name(result, culprit)} also worsened {_listed(slowdowns)}.")
    left = []
    for item in result.unexplained if result.culprits else ():
        known = server_metric(item.metric) if result.workloads or item.metric == LOST else None
        left.append((known.title if known else code(item.metric), item.variant))
    if left:
        found = "was found" if result.complete else "has been looked for yet"
        lines.append(f"No cause {found} for the worse {_listed(left)}.")
    return lines


def _listed(slowdowns: list[tuple[str, str | None]]) -> str:
    """Each metric is named once, with its kinds of work."""
    places = defaultdict(list)
    for title, variant in slowdowns:
        places[title].append(words.in_variant(variant))
    phrases = []
    for title, (first, *others) in places.items():
        phrases.append(
            title + listing([first, *(place.removeprefix(" in ").strip() for place in others)], 4)
        )
    return "; ".join(phrases[:_MOST_STEPS]) + ("; and more" if phrases[_MOST_STEPS:] else "")


def _main_finding(result: Result, lead: Comparison | None) -> tuple[str, Lines]:
    if result.claim and result.verified:
        return _verification(result, result.claim)
    if lead and (lead.baseline, lead.baseline_variant) == (lead.target, lead.variant):
        return _false_alarm(result, lead)
    if result.alerts and not result.culprits:
        alert = min(result.alerts, key=lambda alert: alert.kind == "machine")
        return alerts.title(alert), [alerts.details(alert)]
    if result.culprits:
        return _blame(result, result.culprits[0])
    if result.investigation and result.investigation.is_clear:
        return _clearance(result)
    # An investigation asks what got slower, so an improvement is not its finding.
    if lead and not (result.investigation and lead.verdict == "better"):
        return _change(result, lead)
    if aside := worse_aside(result):
        return _aside(result, aside)
    return _no_change(result)


def _false_alarm(result: Result, lead: Comparison) -> tuple[str, Lines]:
    title = f"A false alarm: {words.name(result, lead.target)} differed from itself"
    figures = f"{words.measured(lead)}: {words.movement(lead)}."
    return title, [figures, "No other finding with this set-up can be trusted until that is gone."]


def _aside(result: Result, rows: list[Comparison]) -> tuple[str, Lines]:
    """What is shown to be worse leads, even where the metrics that decide show nothing."""
    rows = sorted(rows, key=words.harm, reverse=True)[:_MOST_STEPS]
    old, new = words.sides(result, rows[0])
    what = f"{words.how_much(rows[0])} {words.title(rows[0])}"
    title = f"{_server(result)}{new} has {what} than {old}"
    lines: Lines = [f"{words.measured(row)}: {words.movement(row)}." for row in rows]
    deciding = listing(list(dict.fromkeys(code(row.metric) for row in result.deciding)))
    lines.append(
        f"This job is decided by {deciding}, where no slowdown was shown."
        f" `--metric {words.unquoted(rows[0].metric)}` follows this one."
    )
    return title, lines


def _backend_cause(result: Result, lead: Comparison) -> str:
    if result.targets[lead.target].commit:
        return "our build rather than the code; `--build-args` chooses the backend"
    return "packaging or a driver rather than the code"


def _synthetic_note(result: Result) -> str:
    places = [words.in_variant(work.variant) for work in result.workloads if work.synthetic]
    if not places:
        return ""
    are_all = len(places) == len(result.workloads)
    measured = "Measured" if are_all else words.capital(f"{listing(places).strip()}, measured")
    return (
        f"{measured} on a tiny synthetic model with random weights. It shows the server's own"
        " overhead, and cannot show regressions in GPU kernels."
    )


def _dependencies(result: Result) -> str:
    """Warns that a comparison of Python releases can miss a slowdown in a dependency."""
    if all(result.targets[row.baseline].date for row in result.deciding):
        which = "Each release ran with the dependencies of its own day, and yours may be newer."
    else:
        which = (
            "The index gives no dates, so every release ran with today's dependencies, and a"
            " slowdown in one of those cannot show."
        )
    return f"{which} `--versions ./OLD-VENV,./NEW-VENV` compares two environments as they are."


def _blame(result: Result, culprit: Culprit) -> tuple[str, Lines]:
    row = culprit.comparison
    lines: Lines = []
    if _is_commit(result, culprit):
        lines.append(words.described(result, culprit.candidates[0]))
    if culprit.inside:
        lines.append(_inside(culprit.inside))
    if culprit.settings:
        previous, _ = words.sides(result, row)
    else:
        previous = words.name(result, culprit.previous)
    lines.append(f"{words.measured(row)} against {previous}: {words.movement(row)}.")
    sure = f"Confirmed in {count(row.rounds, 'round')}. {_how_sure(row)}"
    if culprit.revert:
        end = words.name(result, culprit.revert.comparison.baseline)
        undone = min(1, max(0, culprit.revert.recovered))
        sure += f" Reverting it on {end} undoes {undone:.0%} of the change."
    lines.append(sure)
    if len(result.culprits) > 1:
        lines.append(f"It is the largest of {len(result.culprits)} steps; all are listed below.")
    return _blame_title(result, culprit), lines


def _how_sure(row: Comparison) -> str:
    return "Another batch size and order of requests do not explain it." if row.answers else _SURE


def _is_commit(result: Result, culprit: Culprit) -> bool:
    if culprit.settings or not culprit.target:
        return False
    return bool(result.targets[culprit.target].commit)


def _blame_title(result: Result, culprit: Culprit) -> str:
    row = culprit.comparison
    server = _server(result)
    last = words.name(result, culprit.candidates[-1])
    if culprit.target:
        who = f"{server}commit {last}" if _is_commit(result, culprit) else f"{server}{last}"
    else:
        noun = "commits" if result.targets[row.target].commit else "releases"
        previous = words.name(result, culprit.previous)
        who = f"one of the {len(culprit.candidates)} {server}{noun} after {previous}"
    effect = f"made {words.title(row)} {words.how_much(row)}{words.in_work(row)}"
    if row.answers:
        effect = "changed the answers" + ("" if row.verdict == "worse" else " to the newer ones")
    package = guilty_package(result, culprit)
    if row.metric == LOST:
        how_many = "more" if row.verdict == "worse" else "fewer"
        title = f"{who} made {how_many} replies get lost{words.in_work(row)}"
    elif culprit.settings:
        title = f"{code(shlex.join(culprit.settings))} {effect} on {server}{last}{_how_often(row)}"
    elif package:
        version = f" {code(package.target)}" if package.target else ""
        pulled = result.targets[row.target].packages.get(package.name, package.target)
        how = "it in" if package.target in (pulled, None) else f"in its {code(pulled)}"
        title = f"{code(package.name)}{version} {effect}{_how_often(row)}, and {who} pulls {how}"
    else:
        title = f"{who} {effect}{_how_often(row)}"
    if culprit.revert:
        reverted = culprit.revert.comparison
        if not reverted.changed and not reverted.less_work:
            title += ", but reverting it does not help"
    # A server's name, such as llama.cpp, keeps its own spelling.
    return title if server and title.startswith(server) else words.capital(title)


def _inside(inside: Inside) -> str | Link:
    """Says where in a dependency's history the change lies."""
    name = code(inside.name)
    previous = code(short(inside.previous))
    last = code(short(inside.last))
    together = ""
    if inside.together:
        others = listing([code(package) for package in inside.together])
        together = f" It shows only if {others} changed too."
    if not inside.target:
        text = f"It moves {name} from {previous} to {last}, and that range was not narrowed down."
        if inside.comparison:
            text += f" The cause lies in that range.{together}"
        return text
    subject = f" {code(inside.subject)}" if inside.subject else ""
    text = f"The cause lies in {name}, at {last}{subject}."
    if inside.comparison:
        text += f" Against {previous}: {words.movement(inside.comparison)}."
    return Link(text + together, inside.url) if inside.url else text + together


def _change(result: Result, lead: Comparison) -> tuple[str, Lines]:
    old, new = words.sides(result, lead)
    if lead.metric == LOST:
        before = words.amount(lead.baseline_value, "%")
        after = words.amount(lead.target_value, "%")
        title = f"{_server(result)}{new} lost {after} of its replies, while {old} lost {before}"
    elif lead.answers:
        title = f"{_server(result)}{new} answers differently from {old}{words.in_work(lead)}"
    else:
        what = f"{words.how_much(lead)} {words.title(lead)}"
        where = (" in one request" if lead.request else "") + words.in_work(lead)
        title = f"{_server(result)}{new} has {what} than {old}{where}{_how_often(lead)}"
    figures = f"{words.measured(lead)}: {words.movement(lead)}."
    if lead not in result.steps:
        figures += " No single step was confirmed."
    lines: Lines = [
        figures,
        f"Measured in {count(lead.rounds, 'interleaved round')}. {_how_sure(lead)}",
    ]
    if len({row.baseline_variant for row in result.comparisons}) > 1:
        lines += _by_variant(result)
    else:
        lines += [_also(result, step) for step in _other_steps(result, lead)[:_MOST_STEPS]]
    return title, lines


def _other_steps(result: Result, lead: Comparison) -> list[Comparison]:
    """A step often shows in several metrics, so only its first row is kept."""

    def identity(row: Comparison) -> tuple[object, ...]:
        return row.baseline, row.target, row.variant, row.verdict, row.metric == LOST

    steps = {identity(step): step for step in reversed(result.steps)}
    steps.pop(identity(lead), None)
    return list(reversed(steps.values()))


def _also(result: Result, step: Comparison) -> str:
    """A partial recovery must not read as a fix, so this says if the version is still worse."""
    old, new = words.sides(result, step)
    text = (
        f"Also {step.verdict} between {old} and {new}, in {words.subject(step)}:"
        f" {words.movement(step)}."
    )
    if step.verdict != "better":
        return text
    for row in result.comparisons:
        if row.target_id == step.target_id and row.metric == step.metric and row.verdict == "worse":
            baseline, target = words.sides(result, row)
            text += f" {target} is still {words.how_much(row)} than {baseline}."
    return text


def _verification(result: Result, claim: Claim) -> tuple[str, Lines]:
    theirs = claim.comparison
    ours = _counterpart(result, theirs)
    row = ours or theirs
    old, new = words.sides(result, row)
    if result.verified == "reproduced":
        what = f"{words.how_much(row)} {words.title(row)}"
        title = f"Reproduced: {_server(result)}{new} has {what} than {old}"
    elif result.verified == "not_reproduced":
        title = f"Not reproduced: {new} against {old}, on this machine"
    else:
        title = f"Not sure yet whether {new} against {old} is reproduced here"
    lines: Lines = [f"Reported, {words.measured(theirs)}: {words.movement(theirs)}."]
    if not ours:
        return title, [*lines, _why_nothing_was_compared(result)]
    lines.append(f"Here, in {count(ours.rounds, 'interleaved round')}: {words.movement(ours)}.")
    if result.verified == "reproduced" and ours.size < theirs.size / 3 and not ours.answers:
        lines.append("The change is far smaller here.")
    if result.verified == "not_reproduced":
        lines.append(
            "That does not refute the report: it may need the reporter's machine or model."
        )
    return title, lines


def _counterpart(result: Result, theirs: Comparison) -> Comparison | None:
    """Picks our row to show beside the reported one. Lost replies are the last choice for speed."""
    if theirs.metric != LOST:
        for row in result.deciding:
            if row.metric != LOST:
                return row
    return result.deciding[0] if result.deciding else None


def _how_often(row: Comparison) -> str:
    if not row.intermittent:
        return ""
    stalls = max(row.baseline_stalls, row.target_stalls)
    return f", intermittently: in {stalls} of {count(row.rounds, 'launch')}"


def _by_variant(result: Result) -> Lines:
    verdicts: dict[str, set[str]] = {}
    for row in (*result.comparisons, *result.steps):
        if row.primary and not row.below_resolution:
            verdicts.setdefault(str(row.variant), set()).add(row.verdict)
    margin = next((row.margin for row in result.comparisons if row.ratio), 0.05)
    groups = {
        "Worse": [name for name, seen in verdicts.items() if "worse" in seen],
        "Better": [name for name, seen in verdicts.items() if "better" in seen],
        f"The same within {100 * margin:g}%": [
            name for name, seen in verdicts.items() if seen == {"same"}
        ],
        "No change shown": [
            name for name, seen in verdicts.items() if seen - {"same"} == {"inconclusive"}
        ],
    }
    lines: Lines = []
    for title, names in groups.items():
        if names:
            kinds = [words.kind_title(name.removeprefix("scenario=")) for name in names]
            lines.append(f"{title}: {listing(kinds, 10)}.")
    return lines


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
    worst = _worst_of_each_metric([row for row in rows if row.verdict != "better"])
    lines: Lines = []
    if worst:
        scenarios = count(len({row.variant for row in rows}), "scenario")
        text = f"In {scenarios}, a slowdown above {_limits(worst, 8)} is ruled out."
        if any(row.verdict == "inconclusive" for row in result.requests):
            text += " That holds for the requests as a whole, and not for each one."
        lines.append(text)
    better = [row for row in rows if row.verdict == "better"][:_MOST_STEPS]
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


def _no_change(result: Result) -> tuple[str, Lines]:
    if not result.deciding:
        return "Nothing could be compared", [_why_nothing_was_compared(result)]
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
    return _not_sure(result, doubt)


def _why_nothing_was_compared(result: Result) -> str:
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
                return f"{_server(result)}{new} fails with {work}, where {old} works"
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


def _server(result: Result) -> str:
    """Returns a built-in server's name and a space, to go before a version."""
    if result.sides:
        return ""
    return f"{profile.load(result.server).title} " if result.server in profile.built_in() else ""
