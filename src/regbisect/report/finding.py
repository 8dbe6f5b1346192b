"""The first lines of a report: what was found, how large it is, and how sure."""

import math
import shlex
from functools import partial

from regbisect.domain.metrics import LOST
from regbisect.domain.result import Claim, Comparison, Culprit, Inside, Result
from regbisect.domain.spec import MOST_ROUNDS
from regbisect.domain.target import short
from regbisect.domain.text import code, count, duration, listing
from regbisect.report import words
from regbisect.report.document import Block, Bullets, Heading, Link
from regbisect.report.focus import guilty_package, leading, most_doubtful
from regbisect.servers import profile
from regbisect.stats.assess import ALPHA
from regbisect.stats.contrast import FEWEST_FOR_SAME

_SURE = f"The chance that noise alone gives such a finding is at most {ALPHA:.0%}."
_MOST_STEPS = 4
Lines = list[str | Link]


def finding(result: Result) -> list[Block]:
    lead = leading(result)
    if result.claim and result.verified:
        title, lines = _verification(result, result.claim)
    elif result.culprits:
        title, lines = _blame(result, result.culprits[0])
    elif result.investigation and result.investigation.is_clear:
        title, lines = _clearance(result)
    elif lead and not (result.investigation and lead.verdict == "better"):
        title, lines = _change(result, lead)
    else:
        title, lines = _no_change(result)
    if lead and lead.backends and lead.baseline_variant == lead.variant:
        before, after = map(code, lead.backends)
        is_ours = result.targets[lead.target].commit
        cause = (
            "our build rather than the code; `--build-args` chooses the backend"
            if is_ours
            else "packaging or a driver rather than the code"
        )
        lines.insert(0, f"{title}, but that may be {cause}.")
        title = (
            f"The loaded backend changes from {before} to {after} at {words.sides(result, lead)[1]}"
        )
    if synthetic := [workload for workload in result.workloads if workload.synthetic]:
        some = listing([code(workload.variant) for workload in synthetic])
        measured = "Measured" if len(synthetic) == len(result.workloads) else f"{some}: measured"
        lines.insert(
            min(2, len(lines)),
            f"{measured} on a tiny synthetic model with random weights. It shows the server's own"
            " overhead, and cannot show regressions in GPU kernels.",
        )
    if result.source == "pypi" and result.deciding and not (lead and lead.verdict == "worse"):
        lines.append(_dependencies(result))
    if result.kind == "bisect" and not result.culprits:
        title = f"Nothing to blame. {title}" if result.complete else title
        if lead and lead.verdict != result.sought:
            lines.append("`--find-fix` searches for an improvement; without it, for a slowdown.")
    if result.kind == "explain" and result.complete and not lead:
        title, lines = "Nothing to explain", [f"{title}."]
    if not result.complete:
        lines.insert(0, "This job is unfinished; these are its findings so far.")
    return [Heading(title, 1), Bullets(lines)]


def _dependencies(result: Result) -> str:
    """What a comparison of Python releases cannot have seen."""
    which = (
        "Each release ran with the dependencies of its own day, and yours may be newer."
        if all(result.targets[row.baseline].date for row in result.deciding)
        else "The index gives no dates, so every release ran with today's dependencies, and a"
        " slowdown in one of those cannot show."
    )
    return f"{which} `--versions ./OLD-VENV,./NEW-VENV` compares two environments as they are."


def _blame(result: Result, culprit: Culprit) -> tuple[str, Lines]:
    row, previous = culprit.comparison, words.name(result, culprit.previous)
    last = words.name(result, culprit.candidates[-1])
    who = last if culprit.target else f"one of {len(culprit.candidates)} after {previous}"
    kind = "commit " if culprit.target and result.targets[culprit.target].commit else ""
    title = f"{_server(result)}{kind}{who} made {words.title(row)} {words.how_much(row)}"
    if package := guilty_package(result, culprit):
        version = f" {code(package.target)}" if package.target else ""
        title = (
            f"{code(package.name)}{version}, which {_server(result)}{who} pulls in, made"
            f" {words.title(row)} {words.how_much(row)}"
        )
    if culprit.settings:
        kind, setting = "", code(shlex.join(culprit.settings))
        previous, title = (
            words.sides(result, row)[0],
            f"{setting} made {words.title(row)} {words.how_much(row)} on {_server(result)}{last}",
        )
    title += _how_often(row)
    if row.metric == LOST:
        how_many = "more" if row.verdict == "worse" else "fewer"
        title = f"{_server(result)}{kind}{who} made {how_many} replies get lost"
    title = title if _server(result) else _capital(title)
    sure = f"Confirmed in {count(row.rounds, 'fresh round')}. {_SURE}"
    if culprit.revert:
        end = words.name(result, culprit.revert.comparison.baseline)
        undone = min(1, max(0, culprit.revert.recovered))
        sure += f" Reverting it on {end} undoes {undone:.0%} of the change."
        title += ", but reverting it does not help" * (
            not (culprit.revert.comparison.changed or culprit.revert.comparison.less_work)
        )
    lines: Lines = [
        *map(partial(words.described, result), culprit.candidates[:1] if kind else ()),
        f"{words.measured(row)} against {previous}: {words.movement(row)}.",
        sure,
    ]
    if inside := culprit.inside:
        lines.insert(len(lines) - 2, _inside(inside))
    if len(result.culprits) > 1:
        lines.append(f"It is the largest of {len(result.culprits)} steps; all are listed below.")
    return title, lines


def _inside(inside: Inside) -> str | Link:
    name, previous, last = code(inside.name), code(short(inside.previous)), code(short(inside.last))
    together = f" It needs the change of {listing([*map(code, inside.together)])} too."
    together *= bool(inside.together)
    if not inside.target:
        shown = f" The change lies in it.{together}" * bool(inside.comparison)
        return f"It moves {name} from {previous} to {last}, a range that was not narrowed.{shown}"
    text = f"The cause lies in {name}, at {last}" + f" {code(inside.subject)}" * bool(
        inside.subject
    )
    text += (
        f". Against {previous}: {words.movement(inside.comparison)}." if inside.comparison else "."
    )
    return Link(text, inside.url) if inside.url else text + together


def _change(result: Result, lead: Comparison) -> tuple[str, Lines]:
    old, new = words.sides(result, lead)
    what = f"{words.how_much(lead)} {words.title(lead)}"
    title = f"{_server(result)}{new} has {what} than {old}{_how_often(lead)}"
    if lead.metric == LOST:
        shares = (words.amount(share, "%") for share in (lead.target_value, lead.baseline_value))
        title = (
            f"{_server(result)}{new} lost {next(shares)} of its replies, and {old} {next(shares)}"
        )
    lines: Lines = [
        f"{words.measured(lead)}: {words.movement(lead)}."
        + " No single step was confirmed." * (lead not in result.steps),
        f"Measured in {count(lead.rounds, 'interleaved round')}. {_SURE}",
    ]
    if len({row.baseline_variant for row in result.comparisons}) > 1:
        return title, lines + _by_variant(result)
    others = {
        (step.baseline, step.target, step.variant, step.verdict, step.metric == LOST): step
        for step in reversed(result.steps)
    }
    others.pop((lead.baseline, lead.target, lead.variant, lead.verdict, lead.metric == LOST), None)
    also = list(reversed(others.values()))[:_MOST_STEPS]
    return title, [*lines, *(_also(result, step) for step in also)]


def _also(result: Result, step: Comparison) -> str:
    """A step back must not read as a cure."""
    text = f"Also {step.verdict} between {_step(result, step)}."
    for row in result.comparisons if step.verdict == "better" else ():
        if (row.target_id, row.metric, row.verdict) == (step.target_id, step.metric, "worse"):
            old, new = words.sides(result, row)
            text += f" {new} is still {words.how_much(row)} than {old}."
    return text


def _verification(result: Result, claim: Claim) -> tuple[str, Lines]:
    theirs = claim.comparison
    ours = (
        next((row for row in result.deciding if row.metric != LOST), None)
        if theirs.metric != LOST
        else None
    )
    ours = ours or next(iter(result.deciding), None)
    old, new = words.sides(result, ours or theirs)
    found = (
        f"{_server(result)}{new} has {words.how_much(ours or theirs)}"
        f" {words.title(ours or theirs)} than {old}"
    )
    title = {
        "reproduced": f"Reproduced: {found}",
        "not_reproduced": f"Not reproduced: {new} against {old}, on this machine",
        "inconclusive": f"Not sure yet whether {new} against {old} is reproduced here",
    }[result.verified or "inconclusive"]
    lines: Lines = [f"Reported, {words.measured(theirs)}: {words.movement(theirs)}."]
    if not ours:
        return title, [*lines, *_no_change(result)[1]]
    lines.append(f"Here, in {count(ours.rounds, 'interleaved round')}: {words.movement(ours)}.")
    if result.verified == "reproduced":
        lines += ["The change is far smaller here."] * (ours.size < theirs.size / 3)
    elif result.verified == "not_reproduced":
        lines.append(
            "That does not refute the report: it may need the reporter's machine or model."
        )
    return title, lines


def _how_often(row: Comparison) -> str:
    stalls = max(row.baseline_stalls, row.target_stalls)
    return f", intermittently: in {stalls} of {count(row.rounds, 'launch')}" * row.intermittent


def _step(result: Result, row: Comparison) -> str:
    old, new = words.sides(result, row)
    return f"{old} and {new}, in {words.subject(row)}: {words.movement(row)}"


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
    return [
        f"{title}: {listing([*map(code, names)], 10)}." for title, names in groups.items() if names
    ]


def _clearance(result: Result) -> tuple[str, Lines]:
    rows = [row for row in result.deciding if not row.below_resolution and row.metric != LOST]
    old, new = words.sides(result, result.deciding[0])
    worst = {
        row.metric: row for row in sorted(rows, key=words.worst_case) if row.verdict != "better"
    }
    limits = listing([f"{words.bound(row)} in {words.title(row)}" for row in worst.values()], 8)
    work = count(len({row.variant for row in rows}), "scenario")
    lines: Lines = [f"In {work}, a slowdown above {limits} is ruled out."] if limits else []
    if lines and any(row.verdict == "inconclusive" for row in result.requests):
        lines = [f"{lines[0]} That holds for the requests as a whole, and not for each one."]
    better = [row for row in rows if row.verdict == "better"][:_MOST_STEPS]
    lines += [f"Better in {words.subject(row)}: {words.movement(row)}." for row in better]
    undecided = [row for row in worst.values() if row.verdict == "inconclusive"]
    widest = max(undecided, key=lambda row: words.worst_case(row) / row.margin, default=None)
    beyond = f" by more than {words.bound(widest)}" if widest else ""
    return f"Nothing got slower from {old} to {new}{beyond}", lines


def _no_change(result: Result) -> tuple[str, Lines]:
    if not (rows := result.deciding):
        broken = listing(
            list(dict.fromkeys(words.name(result, broken.target) for broken in result.untestable))
        )
        why = (
            f"{broken} could not be tested."
            if broken
            else "No primary metric has values on two sides."
        )
        return "Nothing could be compared", [why]
    ran = {(setup.target, setup.variant) for setup in result.setups}
    for one in (one for one in result.untestable if one.variant):
        if row := next((row for row in rows if row.target == one.target), None):
            old, new = words.sides(result, row)
            if (row.baseline, one.variant) in ran and row.baseline_variant == row.variant:
                title = f"{_server(result)}{new} fails with {code(one.variant)}, where {old} works"
                return title, ["No other work was shown to be slower."]
    judged = [row for row in rows if not row.below_resolution] or rows
    others = listing(list(dict.fromkeys(words.sides(result, row)[1] for row in rows)), 3)
    scope = f"from {words.sides(result, rows[0])[0]} to {others}"
    rounds = count(max(row.rounds for row in rows), "interleaved round")
    worst = {
        row.metric: row for row in sorted(judged, key=words.worst_case) if row.metric != LOST
    }.values()
    bounded = bool(worst) and not any(map(words.is_vague, worst))
    limits = listing([f"{words.bound(row)} in {words.title(row)}" for row in worst if bounded])
    if not (doubt := most_doubtful(result)):
        widest = max(worst or judged, key=lambda row: words.worst_case(row) / row.margin)
        margin = (
            f"{100 * widest.margin:g}%"
            if widest.ratio
            else words.amount(widest.margin, widest.unit)
        )
        rare = "A stall in fewer than one launch in five may have gone unseen."
        ruled_out = [f"After {rounds}, a slowdown above {limits} is ruled out."] * bounded
        return f"No change beyond {margin} {scope}", [*ruled_out, rare]
    old, new = words.sides(result, doubt)
    lines: Lines = [
        f"After {rounds}, {words.subject(doubt)} went from {old} to {new}: {words.movement(doubt)}."
    ]
    if doubt.less_work:
        why = "It lost replies or results, or handled far fewer tokens. That is no improvement."
        return f"{new} did less work than {old}", [why, *lines]
    if doubt.metric == LOST:
        so_far = f"{new} lost {words.amount(doubt.target_value, '%')} of its replies"
    elif words.may_stall(doubt) and (doubt.intermittent or words.harm(doubt) <= 1):
        so_far = f"{new} stalled in {doubt.target_stalls} of {count(doubt.rounds, 'launch')}"
    elif abs(words.harm(doubt)) > 1 and not _is_drowned(doubt):
        so_far = f"{new} has about {words.how_much(doubt)} {words.title(doubt)} than {old}"
    else:
        so_far = f"no change has shown {scope}"
    hidden = any(
        words.may_stall(row) or row.rounds < FEWEST_FOR_SAME or row.metric == LOST for row in judged
    )
    if bounded and not hidden:
        lines.append(f"A slowdown above {limits} is ruled out.")
    if more := doubt.more_rounds:
        time = f", or {duration(more * result.seconds_a_round)}," if result.seconds_a_round else ""
        lines.append(
            f"About {count(more, 'more round')}{time} should settle it."
            if doubt.rounds + more <= MOST_ROUNDS
            else "The launches vary too much for more rounds to settle it. Stop other programs, or"
            " give the server fewer threads, and start anew."
        )
    return f"Not sure yet: {so_far} so far", lines


def _is_drowned(row: Comparison) -> bool:
    """The estimate is so small beside its interval that its sign says nothing."""
    if not (row.ratio and row.interval and row.interval[0] > 0):
        return False
    return 10 * abs(math.log(row.ratio)) < math.log(row.interval[1] / row.interval[0])


def _server(result: Result) -> str:
    return f"{profile.load(result.server).title} " if result.server in profile.built_in() else ""


def _capital(text: str) -> str:
    return text[:1].upper() + text[1:]
