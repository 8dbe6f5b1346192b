"""Words each piece of advice: what to do, what it gains and costs, and what to type."""

import shlex
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import date

from regbisect.artifacts.sources import versions
from regbisect.domain.result import Advice, Comparison, Installation, Result
from regbisect.domain.settings import Change, changes_in
from regbisect.domain.text import code, count, listing
from regbisect.report.render.document import Block, Code, Paragraph
from regbisect.report.text import words
from regbisect.report.text.commands import SERVE, security_fix, way_of
from regbisect.stats.bars import QUIET_ROUNDS

_PLACES = {
    "env": "set {} in the server's environment",
    "options": "send {} among the options of each request",
    "flags": "start the server with {}",
    "app": "choose the value of {} in the app's own settings, which override that variable",
    "model_dir": "set {}",
    "unset": "take away your own setting {}",
}


def in_words(result: Result, advice: Advice, most_costs: int) -> str:
    if advice.action == "report":
        return instruction(result, advice)
    return words.joined(
        instruction(result, advice),
        _gain(result, advice),
        costs(result, advice, most_costs),
        _scope(advice),
        _risks(result, advice),
    )


def in_brief(result: Result, advice: Advice) -> str:
    """Words an alternative by its drawbacks alone."""
    drawbacks = costs(result, advice, 2), _doubt(advice), _risks(result, advice)
    return words.joined(instruction(result, advice), *drawbacks)


def commands(result: Result) -> list[Block]:
    blocks: list[Block] = []
    for advice in result.advice:
        if own := [*to_try(advice), *to_keep(result, advice), *to_undo(advice)]:
            blocks += [Paragraph(instruction(result, advice)), *own]
    return blocks


def instruction(result: Result, advice: Advice) -> str:
    """All but the first piece of advice are worded as alternatives."""
    if advice.action == "report":
        return _report_it(result)
    text = _action(result, advice)
    return f"{words.capital(text)}." if advice == result.advice[0] else f"Or {text}."


def _action(result: Result, advice: Advice) -> str:
    name = words.name(result, advice.target)
    pins = listing([code(f"{package}=={pin}") for package, pin in advice.packages.items()])
    match advice.action:
        case "upgrade":
            return f"upgrade to {name}"
        case "set":
            return where_to_set(changes_in(advice.settings), result.installation)
        case "pin":
            return f"keep {name}, and install {pins}"
        case "patch":
            return f"apply `undo.patch` to {name}"
    text = f"{_way_back(result, advice.target)} {name}"
    return f"{text}, with {pins}" if pins else text


def _way_back(result: Result, release: str) -> str:
    own = result.installation.version if result.installation else None
    if own == release:
        return "stay on"
    is_ahead = own and versions.is_stable(release) and versions.order(own) < versions.order(release)
    return "upgrade no further than" if is_ahead else "go back to"


def where_to_set(changes: Sequence[Change], installation: Installation | None) -> str:
    by_place = defaultdict(list)
    for change in changes:
        own = (change.name,) if change.part == "unset" else change.words
        is_the_apps = installation and change.name in installation.set_by_app
        by_place["app" if is_the_apps else change.part].append(code(shlex.join(own)))
    return ", and ".join(_PLACES[part].format(listing(own)) for part, own in by_place.items())


def _gain(result: Result, advice: Advice) -> str:
    row = advice.comparison
    if not row:
        return ""
    if row.answers:
        return f"Against {words.name(result, row.baseline)}, {words.movement(row)}."
    figures = (
        f"{words.title(row)}{words.in_work(row)} is then {words.amount(row.target_value, row.unit)}"
    )
    before = words.amount(row.baseline_value, row.unit)
    old = words.name(result, row.baseline)
    if advice.action in ("upgrade", "pin"):
        text = f"{words.capital(figures)}, against {before} on {old}."
    else:
        text = f"{words.capital(figures)}, in place of {before} on {old}."
        if advice.recovered is not None:
            text += f" That brings back {advice.recovered:.0%} of the loss."
    return words.joined(text, _doubt(advice))


def _doubt(advice: Advice) -> str:
    row = advice.comparison
    if not (row and advice.action in ("upgrade", "pin", "set") and row.rounds < QUIET_ROUNDS):
        return ""
    return f"Rare stalls were not ruled out in {count(row.rounds, 'round')}."


def costs(result: Result, advice: Advice, most: int) -> str:
    named = [f"it fails in {words.kind_title(kind)}" for kind in advice.fails]
    named += [
        f"{words.unquoted(fact)} falls from {words.unquoted(old)} to {words.unquoted(new)}"
        for fact, (old, new) in advice.shrinks.items()
    ]
    rows = sorted(advice.costs, key=lambda row: (bool(row.answers), row.harm), reverse=True)
    named += [_cost(result, row) for row in rows]
    text = f"The cost: {listing(named, most)}." if named else ""
    if advice.answers == "same":
        text += " Its answers were tested, and stay the same."
    elif advice.answers == "inconclusive":
        text += " Whether its answers stay the same could not be told."
    elif not (advice.answers or result.complete or result.server == "command"):
        text += " Its answers have not been tested yet."
    for step in advice.keeps:
        _, new = words.sides(result, step)
        text += f" It still has the smaller slowdown that came with {new}: {words.change(step)}."
    return text.strip()


def _risks(result: Result, advice: Advice) -> str:
    """Says what going back gives up, beyond what was measured."""
    sentences = []
    if models := [f"{code(name)} (from {release})" for name, release in advice.cannot_load.items()]:
        sentences.append(f"It cannot load your {listing(models, 4)}.")
    for release in advice.lacks_fixes:
        sentences.append(f"It lacks a security fix of {release}: {security_fix(result, release)}.")
    own = result.installation.version if result.installation else None
    days = [result.targets[name].date for name in (advice.target, own) if name in result.targets]
    if advice.action == "stay" and len(days) == 2 and all(days):
        with suppress(ValueError):  # A stranger's journal may hold anything as a date.
            old, new = (date.fromisoformat(str(day)[:10]) for day in days)
            if (months := (new - old).days // 30) > 0:
                sentences.append(f"It gives up {count(months, 'month')} of fixes.")
    return " ".join(sentences)


def _cost(result: Result, row: Comparison) -> str:
    if row.answers:
        return f"its answers differ in {row.answers.differing} of {row.answers.requests} requests"
    than = "" if row.baseline == row.target else f" than on {words.name(result, row.baseline)}"
    what = f"{words.title(row)}{words.in_work(row)}"
    return f"{what} is {words.how_much(row)}{than} ({words.before_and_after(row)})"


def _scope(advice: Advice) -> str:
    """Says on which work the advice was measured, where there are several kinds."""
    checked = [words.kind_title(kind) for kind in advice.checked]
    unchecked = [words.kind_title(kind) for kind in advice.unchecked]
    sentences = []
    if len(checked) > 1:
        other = "other " if advice.has_costs else ""
        sentences.append(f"No {other}large cost showed in {len(checked)} kinds of work.")
    elif unchecked and checked:
        return f"It was measured only on {checked[0]}."
    if unchecked:
        sentences.append(f"It was not checked on {listing(unchecked, 10)}.")
    return " ".join(sentences)


def to_try(advice: Advice) -> list[Block]:
    commands = [command for command in advice.commands if SERVE in command]
    return _commands("To try it without installing anything, stop your server and run", commands)


def to_keep(result: Result, advice: Advice) -> list[Block]:
    commands = [command for command in advice.commands if SERVE not in command]
    if advice.action == "patch":
        purpose = "To do so, copy it from the results into your checkout, and before you build run"
        return _commands(purpose, commands)
    way = way_of(result)
    purpose = "To keep it" if len(commands) < len(advice.commands) else "To do so"
    if way and way.before and (way.set or advice.action != "set"):
        purpose += f", {way.before}"
    blocks = _commands(purpose, commands)
    if blocks and way and way.updates and advice.action == "stay":
        blocks.append(Paragraph(way.updates))
    return blocks


def to_undo(advice: Advice) -> list[Block]:
    return _commands("To undo that", advice.undo)


def _commands(purpose: str, commands: Sequence[str]) -> list[Block]:
    return [Paragraph(f"{purpose}:"), Code("\n".join(commands))] if commands else []


def _report_it(result: Result) -> str:
    package = result.guilty_package(result.culprits[0]) if result.culprits else None
    newest = result.investigation.newest if result.investigation else None
    state = "does less work" if newest and newest.verdict != "worse" else "is no better"
    name = f", {words.name(result, newest.target)}," if newest else ""
    opening = f"The newest release on offer{name} {state}"
    if not package:
        return f"{opening}, so report it to the maintainers."
    pins = [advice.packages.get(package.name) for advice in result.advice if advice.action == "pin"]
    if pins and pins[0] != package.previous:
        return f"{opening}, so ask for the newer {code(package.name)} in it."
    return f"{opening}, so report it to the maintainers of {code(package.name)}."
