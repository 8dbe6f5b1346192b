"""Events in words."""

from regbisect.domain import events
from regbisect.domain.caveats import Caveat
from regbisect.domain.text import code, count, duration, file_size, listing
from regbisect.report import advice, words
from regbisect.report.warnings import warning
from regbisect.stats.contrast import FEWEST_FOR_SAME

_VERBS = {"copy": "Copying the model to", "wait": "Waiting for another regbisect job"}
_NOTICES = {
    "stale_listing": "{reason} Using the list from last time.",
    "no_checksum": "{subject} has no published checksum; only its size was checked.",
    "cpu_only": "Only {subject} have every version, and cannot use your GPU.",
    "no_model": "You have no {subject} model in Ollama: using the synthetic one.",
    "busy": "Other programs keep {subject} cores busy, which can make a server a hundred times"
    " slower. Stop them, or give it fewer threads (for Ollama and llama.cpp, --vary num_thread=1).",
    "build_options": "Building with {subject}. --build-args adds to that.",
    "cpu_build": "No toolchain for your {subject} GPU was found, or the project offers no option"
    " for it, so builds may run on the CPU.",
    "unsized": "Each release of {subject} comes with its dependencies, whose size is not known"
    " beforehand. With PyTorch they take several GB.",
    "wrong_gpu": "{subject} need a GPU from {reason}, and none was found, so they will probably"
    " not start. `--from docker` may have images for this machine.",
    "stands_for": "The versions are {subject}.",
    "warmed": "{subject} filled its caches, so that launch is no sample.",
    "untestable": "{subject} is untestable: {reason}",
}
_STAGES = {"ends": "Checking the ends, round", "revert": "Revert proof, round"}


def is_warning(event: events.Event) -> bool:
    grave = isinstance(event, events.Notice) and event.kind in (
        "cpu_only",
        "untestable",
        "busy",
        "cpu_build",
        "wrong_gpu",
    )
    return grave or isinstance(event, Caveat)


def message(event: events.Event) -> str:
    match event:
        case Caveat():
            return warning(event).message
        case events.Activity(verb, subject):
            return f"{_VERBS.get(verb, verb.title() + 'ing')} {subject}".strip()
        case events.Notice(kind, subject, reason):
            return _NOTICES[kind].format(subject=subject, reason=reason.partition("\n")[0])
        case events.Began(folder):
            return f"Results go to {folder}."
        case events.Following(metric, old, new, folder):
            return (
                f"Following {metric} from {code(old)} to {code(new)}, the step found in {folder}."
            )
        case events.SourceChosen(name, title, cached, gpu):
            why = "every version is cached" if cached else "it has every version"
            why += f", with {gpu} GPU support" if gpu else ""
            return f"Taking them from {title} (--from {name}): {why}."
        case events.ModelChosen(name, kind):
            return f"Using your newest {kind} model, {name}. --model chooses another."
        case events.Downloads(number, size, free):
            summary = (
                f"{count(number, 'download')} of about {file_size(size)}, plus any dependencies"
            )
            return f"{summary}; {file_size(free)} of disk is free."
        case events.Built(label, seconds):
            return f"Built {label} in {duration(seconds)}."
        case events.RoundDone(stage, rounds, left, largest):
            title = f"{_STAGES.get(stage, 'Round')} {rounds}"
            if not largest:
                return title
            target, row = largest
            state = f"{words.change(row)} {row.verdict if row.changed else 'so far'}".strip()
            return f"{title}: {target.label} {row.metric} {state}; at most {duration(left)} left"
        case events.Forecast(seconds):
            clear, same = (duration(seconds * rounds) for rounds in (5, FEWEST_FOR_SAME))
            return (
                f"A round takes {duration(seconds)}. A clear change shows in about {clear},"
                f" and ruling one out takes at least {same}."
            )
        case events.Confirmed(target, culprit):
            who = "" if culprit.target else f"one of {len(culprit.candidates)}, up to "
            who += " ".join(
                code(text, 70) for text in (target.revision.label, target.revision.subject) if text
            )
            if backends := culprit.comparison.backends:
                return f"The loaded backend changes from {backends[0]} to {backends[1]} at {who}."
            return f"Confirmed {who}: {words.movement(culprit.comparison)}."
        case events.Answered(question, result):
            return advice.answer(result, question)
        case events.Planned():
            return _plan(event)
        case events.Narrowed(noun, left, (old, new), suspects):
            leaders = ", ".join(f"{label} {chance:.0%}" for label, chance in suspects)
            return f"{count(left, noun)} left in {old}..{new}; suspects: {leaders}"


def _plan(plan: events.Planned) -> str:
    work = (
        f"survey {plan.kinds_of_work} kinds of work"
        if plan.kinds_of_work > 1
        else "compare the ends"
    )
    search = [f"search {plan.releases} releases"] * (plan.releases > 2)
    steps = [work, *search, "try the newest", "try settings"]
    steps += ["build commits, which can take far longer than the rest"] * plan.has_repo
    downloads = (
        f" and about {count(plan.downloads, 'download')} ({file_size(plan.download_size)})"
        * bool(plan.downloads)
    )
    return (
        f"The plan: {listing(steps)}. Expect about {plan.launches} launches{downloads}. That is"
        f" {duration(5 * plan.launches)} at 5 s a launch; the first round shows what yours take."
        " Ctrl-C gives a report of what is known by then."
    )
