"""The answers of an investigation, and what to do about a finding."""

import shlex

from regbisect import scenario
from regbisect.domain.events import Question
from regbisect.domain.metrics import LOST
from regbisect.domain.result import Advice, Comparison, Investigation, Result
from regbisect.domain.text import code, count, listing
from regbisect.report.render.document import Block, titled_list
from regbisect.report.sections import suspects
from regbisect.report.text import remedies, words

_QUESTIONS: dict[Question, str] = {
    "work": "Which work got slower?",
    "release": "Which release?",
    "mended": "Is it fixed?",
    "setting": "Does a setting help?",
    "advice": "What should you do?",
    "suspects": "Which commits are suspect?",
    "commit": "Which commit?",
}
_LARGE = 0.5
_TOLD_ELSEWHERE = ("advice", "suspects", "commit")  # A report has these in its first lines.


def what_to_do(result: Result) -> list[Block]:
    if result.advice:
        first, *others = (remedies.in_words(result, advice, 4) for advice in result.advice)
        return titled_list("What to do", [first + _to_try(result.advice[0]), *others])
    is_clear = result.conclusion.reason == "cleared"
    lines = [nothing_to_do(result)] if is_clear and not result.diagnoses else []
    lead = result.lead
    are_releases = result.kind in ("run", "bisect") and result.source not in ("git", "local")
    if are_releases and lead and lead.verdict == "worse" and lead.baseline_variant == lead.variant:
        lines += [_going_back(result, lead), *_may_be_fixed(result, lead)]
    return titled_list("What to do", lines)


def _to_try(advice: Advice) -> str:
    return f" To try it: {code(advice.commands[0], 500)}" if advice.commands else ""


def nothing_to_do(result: Result) -> str:
    text = "No change is advised."
    replayed = {workload.scenario for workload in result.workloads}
    if replayed and replayed <= set(scenario.built_in()):
        text += (
            " If your own app feels slower, `regbisect record` captures its requests for"
            " `--scenario`."
        )
    return text


def _going_back(result: Result, lead: Comparison) -> str:
    old, new = words.sides(result, lead)
    if lead.answers:
        return f"If the answers of {old} are the right ones, going back from {new} helps."
    does_better = "is faster" if words.is_speed(lead) else "does better"
    advice = f"{old} {does_better} than {new}, so going back helps."
    if lead.request:
        advice = f"In that request, {advice}"
    return (
        f"{advice} `regbisect investigate` looks for a newer release or a setting that helps too."
    )


def _may_be_fixed(result: Result, lead: Comparison) -> list[str]:
    """Points to the last version of a run if it no longer shows the slowdown."""
    rows = [row for row in result.comparisons if words.is_alike(row, lead)]
    if result.kind != "run" or not rows:
        return []
    last = rows[-1]
    if last.target == lead.target:
        return []
    # One extra stall is allowed, because a busy machine often causes one.
    stalls = last.target_stalls > last.baseline_stalls + 1
    looks_as_bad = last.harm >= lead.harm / 2 or stalls
    if last.verdict == "worse" or last.less_work or looks_as_bad:
        return []
    old, new = words.sides(result, last)
    text = f"{new} was not shown to be worse than {old}, so it may be fixed there"
    return [f"{text}: {words.movement(last)}."]


def investigation(result: Result) -> list[Block]:
    texts = [answer(result, question) for question in _QUESTIONS if question not in _TOLD_ELSEWHERE]
    lines = [text for text in texts if text]
    is_told = result.advice and result.conclusion.reason != "cleared"
    return titled_list("The investigation", lines) if is_told else []


def answer(result: Result, question: Question) -> str:
    """Returns the question with its answer, or "" if the investigation did not get that far."""
    found = result.investigation
    if not found:
        return ""
    if question == "work":
        text = _which_work(result, found)
    elif question == "release" and found.releases is not None:
        text = _which_release(result, found)
    elif question == "mended" and found.mended:
        text = _is_it_fixed(result, found.mended, found.newest)
    elif question == "setting" and found.tried is not None:
        text = _which_setting(result, [code(shlex.join(setting)) for setting in found.tried])
    elif question == "advice" and result.advice:
        text = remedies.in_words(result, result.advice[0], 3) + _to_try(result.advice[0])
    elif question == "suspects" and result.ranking:
        (text,) = suspects.in_brief(result)
    elif question == "commit" and result.culprits:
        text = _change(result, result.culprits[0].comparison)
    else:
        return ""
    return f"{_QUESTIONS[question]} {text}"


def _change(result: Result, row: Comparison) -> str:
    old, new = words.sides(result, row)
    return f"From {old} to {new}, {words.figures(row)}"


def _which_work(result: Result, found: Investigation) -> str:
    worse = [row for row in (*result.steps, *result.worse_aside) if row.verdict == "worse"]
    if result.conclusion.outcome == "other_work":
        return "The two ends do other work, so their speeds do not compare."
    if not worse:
        return "No work was shown to be slower." if found.is_clear else "Not sure yet."
    slower = list(dict.fromkeys(row.variant for row in worse))
    sentences = [f"{words.capital(_kinds(slower))}."] if len(slower) > 1 else []
    sentences.append(_change(result, worse[0]))
    others = [row for row in result.deciding if row.variant not in slower and row.metric != LOST]
    others = [row for row in others if not (row.below_resolution or row.is_void)]
    unsure = [row.variant for row in others if words.worst_case(row) > _LARGE]
    if clear := [row.variant for row in others if row.variant not in unsure]:
        sentences.append(f"A slowdown above {_LARGE:.0%} is ruled out in {_kinds(clear)}.")
    if unsure:
        sentences.append(f"The rounds were too few to tell for {_kinds(unsure)}.")
    return " ".join(sentences)


def _kinds(variants: list[str | None]) -> str:
    names = (str(variant).removeprefix("scenario=") for variant in dict.fromkeys(variants))
    return listing([words.kind_title(name) for name in names], 10)


def _which_release(result: Result, found: Investigation) -> str:
    culprits = (found.releases or ())[:3]
    sentences = [_change(result, culprit.comparison) for culprit in culprits]
    if not culprits:
        sentences.append("No single release was confirmed as the cause.")
    for culprit in culprits:
        if package := result.guilty_package(culprit):
            sentences.append(f"The cause lies in {code(package.name)}.")
    return " ".join([*sentences, *not_offered(result)])


def not_offered(result: Result) -> list[str]:
    if not (result.investigation and result.investigation.not_offered):
        return []
    text = f"No release numbered {listing(result.investigation.not_offered)} was available to test."
    return [f"{text} If one exists, the slowdown may have begun there."]


def _is_it_fixed(result: Result, fixed: str, newest: Comparison | None) -> str:
    upgrades = [advice.target for advice in result.advice if advice.action == "upgrade"]
    if upgrades:
        opening = f"Yes, in {words.name(result, upgrades[0])}."
    elif not newest:
        opening = "No newer release could be measured."
    elif fixed == "no":
        opening = "No."
    else:
        opening = "Not sure."
    if not newest:
        return opening
    old, new = words.sides(result, newest)
    state = _state_of_newest(newest, fixed, old)
    return f"{opening} The newest that could be tested, {new}, {state}: {words.movement(newest)}."


def _state_of_newest(newest: Comparison, fixed: str, old: str) -> str:
    if newest.less_work or (fixed == "no" and newest.verdict != "worse"):
        return f"read fewer tokens or lost more replies than {old}"
    if fixed == "yes":
        return f"is close to {old} again"
    if newest.verdict == "worse":
        return f"is still {words.how_much(newest)} than {old}"
    return f"was neither shown to be close to {old} nor to be clearly worse"


def _which_setting(result: Result, tried: list[str]) -> str:
    best = next((advice for advice in result.advice if advice.action == "set"), None)
    if not best:
        if not tried:
            return "The logs and help texts of the two versions suggest no setting to try."
        return f"None of these settings was shown to restore the speed: {listing(tried, 16)}."
    assert best.comparison
    shows = "shows that" if best.logged else "does not show whether"
    return (
        f"Yes, {code(shlex.join(best.settings))}, out of {count(len(tried), 'setting')} tried:"
        f" {words.movement(best.comparison)}. The log {shows} it took effect."
    )
