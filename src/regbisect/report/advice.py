"""The answers of an investigation, and what to do about a finding."""

import shlex

from regbisect import scenario
from regbisect.artifacts.sources import versions
from regbisect.domain.events import Question
from regbisect.domain.metrics import LOST
from regbisect.domain.result import Advice, Comparison, Result
from regbisect.domain.text import code, count, listing
from regbisect.report import words
from regbisect.report.document import Block, Bullets, Heading
from regbisect.report.focus import guilty_package, leading

_QUESTIONS: dict[Question, str] = {
    "work": "Which work got slower?",
    "release": "Which release?",
    "mended": "Is it mended?",
    "setting": "Does a setting help?",
    "commit": "Which commit?",
}


def what_to_do(result: Result, *, has_prompts: bool = True) -> list[Block]:
    lead, lines = leading(result), _advised(result)
    if result.investigation and result.investigation.is_clear:
        lines = ["No change is advised, so no other release and no setting was tried."]
        if all(workload.scenario in scenario.built_in() for workload in result.workloads):
            lines[0] += (
                " If your own app feels slower, `regbisect record` captures its requests for"
                " `--scenario`."
            )
    if lead and lead.verdict == "worse" and result.kind in ("run", "bisect"):
        old, new = words.sides(result, lead)
        if result.source not in ("git", "local") and lead.baseline_variant == lead.variant:
            is_speed = lead.metric != LOST and not lead.unit.startswith("MB")
            does_better = "is faster" if is_speed else "does better"
            lines.append(
                f"{old} {does_better} than {new}, so going back helps. `regbisect investigate`"
                " looks for a newer release or a setting that does."
            )
            lines += _may_be_mended(result, lead)
        own = "" if has_prompts else " --scenario YOURS"
        lines.append(f"To measure this on another machine: `regbisect verify report.zip{own}`.")
    return [Heading("What to do"), Bullets(lines)] if lines else []


def _may_be_mended(result: Result, lead: Comparison) -> list[str]:
    alike = [
        row
        for row in result.comparisons
        if (row.metric, row.variant) == (lead.metric, lead.variant)
    ]
    if not (result.kind == "run" and alike) or (last := alike[-1]).target == lead.target:
        return []
    stalls = last.target_stalls > last.baseline_stalls + 1  # a busy machine often makes one
    looks_as_bad = words.harm(last) >= words.harm(lead) / 2 or stalls
    if last.verdict == "worse" or last.less_work or looks_as_bad:
        return []
    old, new = words.sides(result, last)
    told = f"{new} was not shown to be worse than {old}, so it may be mended there"
    return [f"{told}: {words.movement(last)}."]


def answers(result: Result) -> list[Block]:
    lines = [
        *filter(None, (answer(result, question) for question in _QUESTIONS if question != "commit"))
    ]
    return [Heading("The investigation"), Bullets(lines)] if lines and result.advice else []


def answer(result: Result, question: Question) -> str:
    """Nothing for a question that was not reached."""
    if not (found := result.investigation):
        return ""
    text = ""
    if question == "work":
        step = next((row for row in result.steps if row.verdict == "worse"), None)
        none = "None was shown to." if found.is_clear else "Not sure yet."
        text = _change(result, step) if step else none
    elif question == "release" and found.releases is not None:
        text = (
            " ".join(_change(result, culprit.comparison) for culprit in found.releases[:3])
            or "No single one was confirmed."
        )
        packages = filter(None, (guilty_package(result, one) for one in found.releases[:3]))
        text += "".join(f" The cause lies in {code(one.name)}." for one in packages)
        text += (
            f" By their numbers, {listing(found.not_offered)} lie in that gap, and were not"
            " on offer." * bool(found.not_offered)
        )
    elif question == "mended" and found.mended:
        text = _mended(result, found.mended, found.newest)
    elif question == "setting" and found.tried is not None:
        text = _setting(result, [code(shlex.join(one)) for one in found.tried])
    elif question == "commit" and result.culprits:
        text = _change(result, result.culprits[0].comparison)
    return text and f"{_QUESTIONS[question]} {text}"


def _change(result: Result, row: Comparison) -> str:
    old, new = words.sides(result, row)
    return f"From {old} to {new}, {words.measured(row)}: {words.movement(row)}."


def _mended(result: Result, mended: str, newest: Comparison | None) -> str:
    cures = [words.name(result, one.target) for one in result.advice if one.action == "upgrade"]
    if not newest:
        return f"Yes, in {cures[0]}." if cures else "No newer release could be measured."
    old, new = words.sides(result, newest)
    state = {
        "yes": f"is close to {old} again",
        "no": f"is still {words.how_much(newest)} than {old}",
        "unsure": f"was neither shown to be close to {old} nor to be clearly worse",
    }["no" if mended == "unsure" and newest.verdict == "worse" else mended]
    if newest.less_work or (mended == "no" and newest.verdict != "worse"):
        state = f"does less work than {old}"
    opening = f"Yes, in {cures[0]}." if cures else "No." if mended == "no" else "Not sure."
    return f"{opening} The newest that could be tested, {new}, {state}: {words.movement(newest)}."


def _setting(result: Result, tried: list[str]) -> str:
    if not (best := next((one for one in result.advice if one.action == "set"), None)):
        if not tried:
            return "The two versions' logs and help name none to try."
        return f"None of these was measured to: {listing(tried, 16)}."
    assert best.comparison
    logged = "The log shows that it took effect." if best.logged else "The log does not show it."
    return (
        f"Yes, {code(shlex.join(best.settings))}, of {count(len(tried), 'candidate')}:"
        f" {words.movement(best.comparison)}. {logged}"
    )


def _advised(result: Result) -> list[str]:
    lines: list[str] = []
    for advice in result.advice:
        name, verb = words.name(result, advice.target), "Or " if lines else ""
        if advice.action == "upgrade" and lines:
            lines.append(f"{name} is good too.{_costs(advice)}")
        elif advice.action == "upgrade":
            row = advice.comparison
            assert row
            lines.append(
                f"Upgrade to {name}, which is close to {words.sides(result, row)[0]} again:"
                f" {words.measured(row)} {words.movement(row)}.{_costs(advice)}"
            )
        elif advice.action == "set":
            how = (
                "as a flag"
                if advice.settings[0].startswith("-")
                else "in the server's environment"
                if advice.settings[0].partition("=")[0].isupper()
                else "as a request option"
            )
            lines.append(
                f"{verb}{'set' if verb else 'Set'} {code(shlex.join(advice.settings))}"
                f" {how}. On {name} that brings back {advice.recovered:.0%} of the"
                f" loss.{_costs(advice) or ' No cost was measured.'}"
            )
        elif advice.action == "pin":
            row = advice.comparison
            assert row
            lines.append(
                f"{verb}{'keep' if verb else 'Keep'} {name} and install {_packages(advice)}."
                f" That is close to {words.sides(result, row)[0]} again: {words.measured(row)}"
                f" {words.movement(row)}.{_costs(advice)}"
            )
        elif advice.action == "stay":
            beside = f" Install {_packages(advice)} with it." * bool(advice.packages)
            lines.append(
                f"{verb}{'stay' if verb else 'Stay'} on {name}, the last release that was measured"
                f" before the slowdown.{beside}{_earlier_steps(result, advice.target)}"
            )
        else:
            culprit = result.culprits[0] if result.culprits else None
            inside = culprit and guilty_package(result, culprit)
            whose = f" of {code(inside.name)}" if inside else ""
            lines[-1] += (
                f" The newest release is still slower, so report it to the maintainers{whose}."
            )
    return lines


def _packages(advice: Advice) -> str:
    return listing([code(f"{name}=={version}") for name, version in advice.packages.items()])


def _earlier_steps(result: Result, name: str) -> str:
    steps = (result.investigation and result.investigation.releases) or ()
    return "".join(
        f" It already has the smaller step at {words.sides(result, row)[1]}: {words.change(row)}."
        for row in (step.comparison for step in steps)
        if versions.order(row.target) <= versions.order(name) and result.source != "local"
    )


def _costs(advice: Advice) -> str:
    costs = [
        f"{words.title(row)}{f' with {code(row.variant)}' * bool(row.variant)} is"
        f" {words.how_much(row)}"
        f" ({words.amount(row.baseline_value, row.unit)} →"
        f" {words.amount(row.target_value, row.unit)})"
        for row in advice.costs
    ]
    return f" The cost: {listing(costs)}." if costs else ""
