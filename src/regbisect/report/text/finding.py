"""The first lines of a report: what was found, how large it is, and how sure."""

import shlex
from collections import defaultdict

from regbisect.domain.metrics import LOST
from regbisect.domain.result import (
    Claim,
    Comparison,
    Culprit,
    Inside,
    Result,
    Tokens,
    UntestableTarget,
)
from regbisect.domain.target import short
from regbisect.domain.text import code, count, listing
from regbisect.report.render.document import Bullets, Heading, Lines, Link
from regbisect.report.sections import answers
from regbisect.report.text import alerts, words
from regbisect.report.text.no_change import no_change, why_nothing_was_compared
from regbisect.stats import work
from regbisect.stats.assess import ALPHA

_SURE = f"The chance that noise alone gives such a finding is at most {ALPHA:.0%}."
_MOST_STEPS = 4
_TOKENS: dict[Tokens, str] = {
    "prompt_tokens": "The prompts have",
    "output_tokens": "The replies have",
}
_WORTH_NAMING = 0.1  # A suspect needs so much of the belief.


def finding(result: Result) -> tuple[Heading, Bullets]:
    lead = result.lead
    title, lines = _headline(result)
    if lead and lead.backends and lead.baseline_variant == lead.variant:
        lines.insert(0, f"{title}, but that may be {_backend_cause(result, lead)}.")
        before, after = lead.backends
        _, new = words.sides(result, lead)
        title = f"The loaded backend changes from {code(before)} to {code(after)} at {new}"
        title += f", which has {words.how_much(lead)} {words.title(lead)}"
    if (note := _synthetic_note(result)) and not (lead and lead.answers):
        lines.insert(2, note)
    if result.source == "pypi" and result.deciding and result.conclusion.outcome != "worse":
        lines.append(_dependencies(result))
    if result.kind == "bisect" and not result.culprits:
        if result.complete:
            title = f"Nothing to blame. {title}"
        if lead and lead.verdict != result.sought:
            lines.append("`bisect` looks for a slowdown, or with `--find-fix` for an improvement.")
    if result.kind == "explain" and result.complete and not lead:
        lines = [f"{title}."]
        title = "Nothing to explain"
    lines[:0] = _other_work(result)
    lines += what_else(result)
    lines += [alerts.details(one) for one in result.alerts if one.kind == "machine"]
    lines += _directions(result)
    lines[:0] = answers.aside(result)
    if not result.complete:
        lines[:0] = [words.UNFINISHED, *suspects(result)]
    return Heading(title, 1), Bullets(lines)


def suspects(result: Result) -> list[str]:
    believed = () if result.ranking else result.suspects
    likely = [suspect for suspect in believed if suspect.chance >= _WORTH_NAMING]
    named = [f"{code(suspect.target)} ({suspect.chance:.0%})" for suspect in likely]
    return [f"The search suspects {listing(named)}, which is not confirmed."] if named else []


def what_else(result: Result) -> list[str]:
    """Says of every other slowdown whether a culprit made it too."""
    lines = []
    for other in result.culprits[1:]:
        if not words.is_alike(other.comparison, result.culprits[0].comparison):
            lines.append(f"{_blame_title(result, other)}.")
    by_culprit = defaultdict(list)
    for row in result.also:
        by_culprit[row.target].append((words.title(row), row.variant))
    for culprit, slowdowns in by_culprit.items():
        lines.append(f"{words.name(result, culprit)} also worsened {_listed(slowdowns)}.")
    left = []
    for item in result.unexplained if result.culprits else ():
        is_ours = bool(result.workloads) or item.metric == LOST
        left.append((words.metric_title(item.metric, is_ours=is_ours), item.variant))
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
        further = [place.removeprefix(" in ").strip() for place in others]
        phrases.append(title + listing([first, *further], 4))
    return "; ".join(phrases[:_MOST_STEPS]) + ("; and more" if phrases[_MOST_STEPS:] else "")


def _other_work(result: Result) -> list[str]:
    """Says how the sides' work differs, and what that leaves to compare."""
    sentences = []
    for kind, opening in _TOKENS.items():
        counts = [getattr(side, kind) for side in result.sides]
        if counts and work.differs(kind, min(counts), max(counts)):
            sentences.append(f"{opening} {listing([f'{number:,}' for number in counts])} tokens.")
    if len({side.scenario for side in result.sides}) > 1:
        return [words.joined("The sides replay different requests.", *sentences)]
    if not sentences:
        return []
    if judged := words.distinct(map(words.title, result.deciding)):
        sentences.append(f"The verdict is on {judged} alone.")
    return [words.joined("The sides did different work for the same requests.", *sentences)]


def _headline(result: Result) -> tuple[str, Lines]:
    conclusion, lead = result.conclusion, result.lead
    if result.claim and result.verified:
        return _verification(result, result.claim)
    if conclusion.reason == "untestable" and conclusion.untestable:
        return _failure(result, conclusion.untestable)
    if not lead:
        title, lines = no_change(result)
        return title, [*lines, *_set_aside(result)]
    if conclusion.reason == "alert":
        alert = next(alert for alert in result.alerts if alert.comparison)
        return alerts.title(alert), [alerts.details(alert)]
    if conclusion.reason == "culprit":
        return _blame(result, next(one for one in result.culprits if one.comparison == lead))
    if conclusion.reason == "aside":
        return _aside(result, lead)
    return _change(result, lead)


def _failure(result: Result, broken: UntestableTarget) -> tuple[str, Lines]:
    title = f"{words.server(result)}{words.name(result, broken.target)} fails"
    if broken.variant:
        title += f" with {code(broken.variant)}"
    others = [setup for setup in result.setups if setup.target != broken.target]
    if working := [setup for setup in others if broken.variant in (None, setup.variant)]:
        title += f", where {words.name(result, working[0].target)} works"
    lines: Lines = [f"It could not be measured: {words.first_line(broken.reason)}"]
    if result.deciding:
        lines.append("Nothing that could be compared was shown to be slower.")
    return title, [*lines, *_set_aside(result)]


def _set_aside(result: Result) -> Lines:
    """Lists the changes that were measured, where the conclusion does not rest on them."""
    if result.conclusion.outcome == "same":
        return []
    lines: Lines = []
    for step in [step for step in result.steps if not step.answers][:_MOST_STEPS]:
        old, new = words.sides(result, step)
        lines.append(f"From {old} to {new}, {words.subject(step)} was {words.movement(step)}.")
    return lines


def _directions(result: Result) -> list[str]:
    """A command does not say whether more of a number is better, so the report does."""
    keys = defaultdict(list)
    for row in result.comparisons if result.server == "command" else ():
        if not row.unit:
            keys["higher" if row.higher_is_better else "lower"].append(code(row.metric))
    phrases = [
        f"{direction} is better for {words.distinct(names)}" for direction, names in keys.items()
    ]
    if not phrases:
        return []
    return [f"{words.capital(', and '.join(phrases))}. `--better KEY=higher|lower` changes that."]


def _aside(result: Result, lead: Comparison) -> tuple[str, Lines]:
    """What is shown to be worse leads, even where the metrics that decide show nothing."""
    rows = sorted(result.worse_aside, key=lambda row: row.harm, reverse=True)[:_MOST_STEPS]
    lines: Lines = [words.figures(row) for row in rows]
    deciding = words.distinct(code(row.metric) for row in result.deciding)
    lines.append(
        f"This job is decided by {deciding}, where no slowdown was shown."
        f" `--metric {words.unquoted(lead.metric)}` follows this one."
    )
    return words.server(result) + words.has_changed(result, lead), lines


def _backend_cause(result: Result, lead: Comparison) -> str:
    if result.targets[lead.target].commit:
        return "our build rather than the code; `--build-args` chooses the backend"
    return "packaging or a driver rather than the code"


def _synthetic_note(result: Result) -> str:
    places = [words.in_variant(info.variant) for info in result.workloads if info.synthetic]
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
        lines.append(inside(culprit.inside))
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
    steps = [other for other in result.culprits if words.is_alike(other.comparison, row)]
    if len(steps) > 1:
        lines.append(f"It is the largest of {len(steps)} steps; all are listed below.")
    return _blame_title(result, culprit), lines


def _how_sure(row: Comparison) -> str:
    return "Another batch size and order of requests do not explain it." if row.answers else _SURE


def _is_commit(result: Result, culprit: Culprit) -> bool:
    if culprit.settings or not culprit.target:
        return False
    return bool(result.targets[culprit.target].commit)


def _blame_title(result: Result, culprit: Culprit) -> str:
    row = culprit.comparison
    server = words.server(result)
    last = words.name(result, culprit.candidates[-1])
    if culprit.target:
        who = f"{server}commit {last}" if _is_commit(result, culprit) else f"{server}{last}"
    else:
        noun = "commits" if result.targets[row.target].commit else "releases"
        previous = words.name(result, culprit.previous)
        who = f"one of the {len(culprit.candidates)} {server}{noun} after {previous}"
    effect = words.effect(row)
    if not row.answers:
        effect += words.in_work(row)
    elif row.verdict != "worse":
        effect += " to the newer ones"
    package = result.guilty_package(culprit)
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


def inside(found: Inside) -> str | Link:
    """Says where in a dependency's history the change lies."""
    text = _in_stock_builds(found) if found.is_stock else _in_dependency(found)
    return Link(text, found.url) if found.url else text


def _in_stock_builds(found: Inside) -> str:
    name, previous, last = map(code, (found.name, found.previous, found.last))
    opening = f"It moves the pin of {name}, whose stock builds show the slowdown too"
    if not (found.target and found.comparison):
        return f"{opening}, somewhere from {previous} to {last}."
    subject = f" {code(found.subject)}" if found.subject else ""
    against = f"Against {previous}: {words.movement(found.comparison)}."
    return f"{opening}, from build {last} on{subject}. {against}"


def _in_dependency(found: Inside) -> str:
    name = code(found.name)
    previous = code(short(found.previous))
    last = code(short(found.last))
    together = ""
    if found.together:
        others = listing([code(package) for package in found.together])
        together = f" It shows only if {others} changed too."
    if not found.target:
        text = f"It moves {name} from {previous} to {last}, and that range was not narrowed down."
        if found.comparison:
            text += f" The cause lies in that range.{together}"
        return text
    subject = f" {code(found.subject)}" if found.subject else ""
    text = f"The cause lies in {name}, at {last}{subject}."
    if found.comparison:
        text += f" Against {previous}: {words.movement(found.comparison)}."
    return text + together


def _change(result: Result, lead: Comparison) -> tuple[str, Lines]:
    old, new = words.sides(result, lead)
    if lead.metric == LOST:
        before = words.amount(lead.baseline_value, "%")
        after = words.amount(lead.target_value, "%")
        title = f"{new} lost {after} of its replies, while {old} lost {before}"
    elif lead.answers:
        title = f"{new} answers differently from {old}{words.in_work(lead)}"
    else:
        where = (" in one request" if lead.request else "") + words.in_work(lead)
        title = f"{words.has_changed(result, lead)}{where}{_how_often(lead)}"
    figures = words.figures(lead)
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
    if lead.verdict == "better":
        lines += [_price(result, row) for row in result.worse_aside[:_MOST_STEPS]]
    return words.server(result) + title, lines


def _price(result: Result, row: Comparison) -> str:
    _, new = words.sides(result, row)
    return f"But {new} has {words.how_much(row)} {words.title(row)}: {words.before_and_after(row)}."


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
    alike = (row for row in result.deciding if row.metric != LOST)
    ours = result.conclusion.comparison or next(alike, None)
    row = ours or theirs
    old, new = words.sides(result, row)
    if result.conclusion.reason == "reproduced":
        title = f"Reproduced: {words.server(result)}{words.has_changed(result, row)}"
    elif result.conclusion.reason == "not_reproduced":
        title = f"Not reproduced: {new} against {old}, on this machine"
    else:
        title = f"Not sure yet whether {new} against {old} is reproduced here"
    lines: Lines = [f"Reported, {words.figures(theirs)}"]
    if not ours:
        return title, [*lines, why_nothing_was_compared(result)]
    lines.append(f"Here, in {count(ours.rounds, 'interleaved round')}: {words.movement(ours)}.")
    if result.verified == "reproduced" and ours.size < theirs.size / 3 and not ours.answers:
        lines.append("The change is far smaller here.")
    if result.verified == "not_reproduced":
        lines.append(
            "That does not refute the report: it may need the reporter's machine or model."
        )
    if result.conclusion.reason == "void":
        lines += [one.message for one in result.warnings if one.code == result.conclusion.warning]
    return title, lines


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
