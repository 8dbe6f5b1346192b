"""Words the events of a running job for the terminal."""

from datetime import date

from regbisect.domain import events
from regbisect.domain.messages import Message
from regbisect.domain.result import Culprit, Diagnosis
from regbisect.domain.target import Target
from regbisect.domain.text import code, count, duration, listing
from regbisect.report.text import advice, diagnoses, words
from regbisect.report.text.warnings import warning
from regbisect.search.budget import COMPARING
from regbisect.stats.contrast import FEWEST_FOR_SAME

_VERBS = {"wait": "Waiting for another regbisect job"}
_STEPS: dict[events.Question, str] = {
    "work": "finding what got slower",
    "release": "finding the release that did it",
    "mended": "trying newer releases",
    "setting": "trying settings",
    "advice": "checking the advice on all the work",
    "commit": "looking for the cause, for the maintainers. You can stop here with Ctrl-C",
}
_STAGES = {"ends": "Checking the ends, round", "revert": "Revert proof, round"}


def is_warning(event: events.Event) -> bool:
    return isinstance(event, Message) and event.effect != "progress"


def message(event: events.Event) -> str:
    match event:
        case Message():
            return warning(event).message
        case events.Activity(verb, subject):
            doing = _VERBS.get(verb, verb.title() + "ing")
            return f"{doing} {subject}".strip()
        case events.StepBegan(number, steps, question, seconds):
            text = f"Step {number} of {steps}: {_STEPS[question]}."
            if not seconds:
                return text
            return f"{text} That usually takes {duration(seconds[0])} to {duration(seconds[1])}."
        case events.FirstLook():
            return _first_look(event)
        case events.RoundDone():
            return _round(event)
        case events.Forecast(seconds):
            clear = duration(seconds * 5)
            same = duration(seconds * FEWEST_FOR_SAME)
            most = duration(seconds * COMPARING.rounds)
            return (
                f"A round takes {duration(seconds)}. A clear change shows in about {clear},"
                f" and ruling one out usually takes {same} to {most}."
            )
        case events.Confirmed(target, culprit):
            return _confirmed(target, culprit)
        case events.Answered(question, result):
            return advice.answer(result, question)
        case events.Trying(suspicion):
            return diagnoses.trying(suspicion)
        case Diagnosis():
            return diagnoses.message(event)
        case events.Planned():
            return _plan(event)
        case events.Narrowed(noun, left, (old, new), suspects):
            leaders = ", ".join(f"{label} {chance:.0%}" for label, chance in suspects)
            return f"{count(left, noun)} left in {old}..{new}; suspects: {leaders}"


def _confirmed(target: Target, culprit: Culprit) -> str:
    revision = target.revision
    who = " ".join(code(text, 70) for text in (revision.label, revision.subject) if text)
    if not culprit.target:
        who = f"one of {len(culprit.candidates)}, up to {who}"
    if culprit.comparison.backends:
        before, after = culprit.comparison.backends
        return f"The loaded backend changes from {before} to {after} at {who}."
    return f"Confirmed {who}: {words.movement(culprit.comparison)}."


def _round(done: events.RoundDone) -> str:
    title = f"{_STAGES.get(done.stage, 'Round')} {done.rounds}"
    if done.step:
        title = f"Step {done.step.number} of {done.step.of}, round {done.rounds}"
    if not done.largest:
        return f"{title} gave nothing to compare."
    target, row = done.largest
    what, size = f"{words.title(row)}{words.in_work(row)}", words.how_much(row)
    if target.derived == "requests":
        what = f"{words.title(row)} of a smaller request"
    label = target.artifact_label if row.variant == row.baseline_variant else target.label
    if row.answers:
        title = title.replace(_STAGES["ends"], "Comparing the answers, round")
    if row.answers and row.answers.differing:
        requests = count(row.answers.differing, "request")
        return f"{title}: the answers of {label} differ in {requests}."
    if row.answers and row.answers.verdict == "unsure":
        return f"{title}: the answers of {label} may differ, but too few were compared."
    where = "without the remedy" if done.tries_a_remedy else f"on {label}"
    if row.changed:
        return f"{title}: {what} is {size} {where}."
    if abs(row.harm) <= 1:
        return f"{title}: no difference shows so far."
    return f"{title}: {what} looks {size} {where}, which is not certain yet."


def _first_look(look: events.FirstLook) -> str:
    figures = [f"{words.title(row)} {words.before_and_after(row)}" for row in look.rows]
    sides = f"{look.old.artifact_label} → {look.new.artifact_label}"
    return f"First figures{words.in_work(look.rows[0])}, unconfirmed, {sides}: {listing(figures)}."


def _plan(plan: events.Planned) -> str:
    own, old, new = plan.installation, code(plan.old.label), code(plan.new.label)
    if own and own.previous == plan.old.name:
        old += f", which you had until {own.updated}"
    elif plan.old.date:
        old += f", from {date.fromisoformat(plan.old.date[:10]):%B %Y}"
    if own and own.version == plan.new.name:
        text = f"You have {new}, and it is compared with {old}"
    else:
        text = f"{new} is compared with {old}"
    if plan.kinds_of_work > 1:
        text += f", on {plan.kinds_of_work} kinds of work"
    return f"{text}. Ctrl-C or --deadline gives a report of what is known by then."
