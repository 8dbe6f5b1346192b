"""Words each diagnosis: what is amiss, what to do about it, and what that was measured to gain."""

import shlex
from collections.abc import Sequence

from regbisect.artifacts.sources.versions import AS_INSTALLED
from regbisect.domain.result import Diagnosis, DiagnosisCode, Installation, Result
from regbisect.domain.settings import changes_in
from regbisect.domain.text import code, count, duration, figure, listing
from regbisect.report.render.document import Block, Bullets, Heading, Paragraph, Table
from regbisect.report.text import observed, remedies, words
from regbisect.scenario import built_in
from regbisect.scenario.habits import IDLE
from regbisect.scenario.prefixes import SWITCH

_NAMES: dict[DiagnosisCode, str] = {
    "reloads": "reloads of the model",
    "unloads": "unloads of the idle model",
    "prompt_cache_missed": "a missed prompt cache",
    "prompt_truncated": "truncated prompts",
    "queueing": "queueing",
    "thinking": "unwanted thinking",
    "layers_on_cpu": "layers on the CPU",
    "gpu_unused": "an unused GPU",
    "threads": "too many threads",
    "swapping": "swapping",
    "install_differs": "a faulty installation",
    "cache_lost": "a lost prompt cache",
    "context_shift": "shifts of the context",
    "draft_rejected": "rejected drafts",
    "preemption": "preempted requests",
}
_SYMPTOMS: dict[DiagnosisCode, str] = {
    "prompt_cache_missed": "The prompt cache is missed, because {cause} changes between requests",
    "cache_lost": "The server reads a steady opening of the prompts again",
    "prompt_truncated": "Prompts are longer than the context, and are cut",
    "queueing": observed.SENTENCES["overlaps"],
    "thinking": "The model thinks before it answers, although the requests do not ask for that",
    "layers_on_cpu": observed.SENTENCES["layers"],
    "gpu_unused": "The GPU is not used",
    "threads": "The server runs {threads} threads, and may use only {cores} of the cores",
    "swapping": "The machine is short of memory, and read {megabytes} MB back from swap",
    "install_differs": "Your installation is slower than a fresh copy of the same release",
}
_RELOADS = {
    "": "The model is loaded again and again",
    "model": "The models push each other out of memory",
    "keep_alive": "Requests reload the model, because `keep_alive` is 0",
}
_HINTS: dict[DiagnosisCode, str] = {
    "reloads": "Send the same options in every request, and use models that fit together.",
    "prompt_cache_missed": "Keep that part the same, or move it to the end of the prompt. Cut a"
    " history seldom, and then by much.",
    "prompt_truncated": "Raise the context length, or send less.",
    "layers_on_cpu": "Use a smaller model or context, free some of the GPU's memory, or take away"
    " a limit of yours on its layers.",
    "gpu_unused": "Check the driver, and that this build of the server supports your GPU.",
    "unloads": "Keep the model loaded for longer.",
    "queueing": "Give the server more slots, or send fewer requests at once.",
    "cache_lost": "Check that the server's cache is on. A model with a sliding window or recurrent"
    " layers loses it most easily, so try another, or the newest release.",
    "context_shift": "Raise the context length, or limit the length of the replies.",
    "draft_rejected": "Start the server without its draft model, or with one of the same family.",
    "preemption": "Give the cache more memory, or send fewer requests at once.",
    "threads": "Give it no more threads than it has cores.",
    "swapping": "Close other programs, or use a smaller model.",
}
_NO_THINKING = {
    "think": '"think": false',
    "reasoning_effort": '"reasoning_effort": "none"',
    "chat_template_kwargs": '"chat_template_kwargs": {"enable_thinking": false}',
}


def symptom(diagnosis: Diagnosis) -> str:
    if diagnosis.sign:
        return observed.sentence(diagnosis)
    cause, values = code(diagnosis.cause), [code(value) for value in diagnosis.values]
    if diagnosis.code == "setup_changed":
        movement = f" from {' to '.join(values)}" if values else ""
        return f"The {words.unquoted(diagnosis.cause)} changed{movement}"
    if diagnosis.cause == SWITCH:
        return f"The prompt cache is missed, because the requests set {cause} to false"
    if diagnosis.code == "unloads":
        pause = duration(diagnosis.seen[IDLE])
        return f"The model is unloaded, because pauses of up to {pause} outlast its keep-alive"
    if diagnosis.code == "reloads":
        reason = "changes" if diagnosis.values else "unloads it"
        return _RELOADS.get(diagnosis.cause, f"Requests reload the model, because {cause} {reason}")
    return _SYMPTOMS[diagnosis.code].format_map(observed.counts(diagnosis) | {"cause": cause})


def trying(suspicion: Diagnosis) -> str:
    if suspicion.code == "install_differs":
        return "Comparing your installation with a fresh copy of its release."
    return f"Suspecting {_NAMES[suspicion.code]}, and trying the remedy."


def message(diagnosis: Diagnosis, own: Installation | None = None) -> str:
    """The message quotes nothing of a prompt, so it may be shared."""
    if diagnosis.sign:
        has_price = diagnosis.remedy and diagnosis.sign != "full_cache"
        price = observed.PRICES.get(diagnosis.code, "") if has_price else ""
        return words.joined(f"{symptom(diagnosis)}.", _instruction(diagnosis, own), price)
    is_suspicion = not diagnosis.measured and diagnosis.code != "setup_changed"
    opening = "A suspicion: " if is_suspicion else ""
    sentence = f"{opening}{symptom(diagnosis)}{words.in_variant(diagnosis.variant)}."
    return words.joined(sentence, _evidence(diagnosis), _remedy(diagnosis, own))


def _evidence(diagnosis: Diagnosis) -> str:
    seen = diagnosis.seen
    if "loads" in seen:
        return f"It was loaded {seen['loads']:,} times for {count(seen['requests'], 'request')}."
    if "alert" in seen:
        source = f"alert {seen['alert']} of your history"
        return f"The same build then measured {seen['percent']}% slower ({source})."
    if diagnosis.breaks:
        places = [
            f"{code(parted.request, 30)} at {code(parted.place)} (about {parted.tokens:,} tokens)"
            for parted in diagnosis.breaks
        ]
        return f"What follows is the same, and is read again: {listing(places, 4)}."
    if diagnosis.code == "cache_lost":
        if "read" in seen:
            sign = f"Of the last one the server read {seen['read']:,} tokens, and"
            sign += f" {seen['read_with_remedy']:,} with the remedy"
        elif "cached" in seen:
            sign = "The server reused few tokens"
        else:
            sign = "They took as long as a new one"
        return f"{count(seen['requests'], 'request')} began as the one before. {sign}."
    if "words" in seen:
        return f"The {seen['words']:,} words after that are the same, and cannot be reused."
    if "kept" in seen:
        return (
            f"Of one prompt the model got {seen['kept']:,} tokens in place of {seen['tokens']:,}."
        )
    if diagnosis.code == "prompt_truncated" and "requests" in seen:
        return f"The log tells of {count(seen['requests'], 'cut')}."
    if diagnosis.code == "install_differs" and diagnosis.values:
        fresh, theirs = map(code, diagnosis.values)
        return (
            f"Its {words.unquoted(diagnosis.cause)} is {theirs}, and the fresh copy's is {fresh}."
        )
    return ""


def _remedy(diagnosis: Diagnosis, own: Installation | None) -> str:
    remedy = diagnosis.remedy
    if diagnosis.code == "setup_changed":
        if not remedy:
            return ""
        return f"{code(shlex.join(remedy.settings))} should set it back, which is untested."
    if diagnosis.measured and not diagnosis.slows and diagnosis.code != "prompt_truncated":
        tried = code(shlex.join(remedy.settings)) if remedy else "its remedy"
        return f"That was not shown to slow it. With {tried}, {_figures(diagnosis)}."
    return words.joined(_instruction(diagnosis, own), _gain(diagnosis))


def _instruction(diagnosis: Diagnosis, own: Installation | None) -> str:
    remedy = diagnosis.remedy
    steps = []
    if diagnosis.code == "reloads" and diagnosis.values:
        steps.append(f"send the same value in every request, such as {code(diagnosis.values[0])}")
    elif diagnosis.code == "unloads" and not diagnosis.sign:
        steps.append("send no `keep_alive` in the requests")
    elif diagnosis.cause in ("keep_alive", SWITCH):
        steps.append(f"leave {code(diagnosis.cause)} out of the requests")
    elif diagnosis.cause == "tools":
        steps.append("send the same tools in every request, in the same order")
    elif diagnosis.code == "thinking" and diagnosis.cause in _NO_THINKING:
        steps.append(f"send {code(_NO_THINKING[diagnosis.cause])} if you need no reasoning")
    if remedy and remedy.action == "reinstall":
        steps.append(f"install {code(remedy.target)} again")
    elif remedy:
        steps.append(remedies.where_to_set(changes_in(remedy.settings), own))
    if steps:
        return f"{words.capital(', and '.join(steps))}."
    hint = observed.HINTS.get(diagnosis.sign) if diagnosis.sign else None
    return hint or _HINTS.get(diagnosis.code, "")


def _gain(diagnosis: Diagnosis) -> str:
    if not diagnosis.comparison:
        return "That was not measured."
    if not diagnosis.measured:
        return f"It was tried, and the rounds were too few to tell: {_figures(diagnosis)}."
    if not (diagnosis.slows and diagnosis.ratio):
        return f"Then {_figures(diagnosis)}."
    return f"That is {diagnosis.ratio:.1f}× as fast: {_figures(diagnosis)}."


def _figures(diagnosis: Diagnosis) -> str:
    row = diagnosis.comparison
    assert row
    now, then = (words.amount(value, row.unit) for value in (row.target_value, row.baseline_value))
    what = words.title(row) + (" in the last such request" if row.request else "")
    return f"{what} goes from {now} to {then}, in {count(row.rounds, 'round')}"


def blocks(result: Result, *, briefly: bool = False) -> list[Block]:
    """Shows each diagnosis with its commands. The changes of the set-up share one list."""
    shown: list[Block] = []
    for diagnosis in result.diagnoses:
        if diagnosis.code == "setup_changed":
            continue
        remedy = diagnosis.remedy
        is_advised = diagnosis.slows or diagnosis.code == "prompt_truncated" or diagnosis.sign
        costs = remedies.costs(result, remedy, 3) if remedy and remedy.target and is_advised else ""
        shown.append(Paragraph(words.joined(message(diagnosis, result.installation), costs)))
        if not briefly and diagnosis.excerpts and all(diagnosis.excerpts):
            first, second = (code(excerpt, 120) for excerpt in diagnosis.excerpts)
            shown.append(Bullets([f"One prompt has {first}", f"The next one has {second}"]))
        if remedy and is_advised:
            shown += remedies.to_try(remedy)
            if not briefly:
                shown += [*remedies.to_keep(result, remedy), *remedies.to_undo(remedy)]
    if changes := [one for one in result.diagnoses if one.code == "setup_changed"]:
        shown.append(Bullets([*map(message, changes)]))
    return shown


def finding(result: Result) -> list[Block]:
    """Returns the whole answer of `diagnose`."""
    lines = [] if result.complete else [words.UNFINISHED]
    if result.live:
        lines.append(observed.speed(result.live, result.installation, words.server(result).strip()))
    lines += [*observed.unseen(result), _scope(result), _ruled_out(result.ruled_out)]
    return [Heading(_title(result), 1), *blocks(result), Bullets([*filter(None, lines)])]


def _title(result: Result) -> str:
    match result.conclusion.reason:
        case "diagnosis":
            causes = (_NAMES[diagnosis.code] for diagnosis in result.diagnoses if diagnosis.slows)
            return f"It is slow because of {words.distinct(causes)}"
        case "nothing_compared":
            return "The server did not run these requests"
        case "suspicion":
            return _suspicion(result)
        case "undecidable" if result.live:
            return "Too little could be seen of your running server"
        case "undecidable" if len(result.logs) > 1:
            return "The logs do not say enough"
        case "undecidable":
            return "The log does not say enough"
        case "unfinished" if not (result.setups or result.logs):
            return "Nothing is known yet"
    if result.setups:
        return "No known cause of slowness showed" + ("" if result.complete else " so far")
    if result.live:
        return "Nothing wrong shows in your running server"
    if not result.logs:
        return "The log names no set-up"
    return "The logs show the same set-up" if result.logs[1:] else "The log shows nothing amiss"


def _suspicion(result: Result) -> str:
    diagnoses = result.diagnoses
    seen = [_NAMES[diagnosis.code] for diagnosis in diagnoses if diagnosis.found_in != "launch"]
    if seen:
        witness = "Your running server" if result.live else "The log"
        # Sizes alone do not tell a chat from unrelated prompts that happen to grow.
        is_guessed = all(diagnosis.sign == "growing_reads" for diagnosis in diagnoses)
        return f"{witness} {'suggests' if is_guessed else 'shows'} {listing(seen)}"
    if changed := [one.cause for one in diagnoses if one.code == "setup_changed"]:
        return f"The set-up changed: {listing([*map(words.unquoted, changed)])}"
    if any(one.code == "prompt_truncated" and one.measured for one in diagnoses):
        return "The model gets only a part of your prompts"
    return "No cause was confirmed, but there is something to look at"


def _scope(result: Result) -> str:
    if not result.setups:
        if result.live:
            untried = "No remedy was tried. " if result.diagnoses else ""
            return f"{untried}`regbisect investigate` tells whether an earlier release was faster."
        is_read = result.logs and not result.untestable
        unmeasured = (
            "Nothing was launched, so nothing here is shown to cost speed. `regbisect investigate`"
            " measures two versions, and `regbisect diagnose` a recording."
        )
        return unmeasured if is_read else ""
    setup, workload = result.setups[0], result.workloads[0]
    server = (
        "your installation" if setup.target == AS_INSTALLED else words.name(result, setup.target)
    )
    text = (
        f"That is for {count(workload.requests, 'request')} of {code(workload.scenario)}, on"
        f" {server} with {code(workload.model)}."
    )
    if not result.diagnoses:
        speeds = {"ttft": "{} ms to the first token", "decode_tps": "{} tokens a second"}
        measured = [name for name in speeds if name in setup.values]
        seen = [speeds[name].format(figure(setup.values[name])) for name in measured]
        text += f" It measured {listing(seen)}." if seen else ""
    if workload.scenario in built_in():
        text += " To examine your own app, record it with `regbisect record`, and name that file."
    return text


def _ruled_out(diagnoses: Sequence[Diagnosis]) -> str:
    tried = [f"{_NAMES[one.code]} ({one.ratio:.2f}×)" for one in diagnoses if one.ratio]
    return f"Measured, and not shown to be a large cause: {listing(tried)}." if tried else ""


def logs(result: Result) -> list[Block]:
    names = dict.fromkeys(name for setup in result.logs for name in setup.facts)
    if not names:
        return []
    headers = [code(setup.file, 30) for setup in result.logs]
    if len(result.logs) == 2 and headers[0] == headers[1]:
        headers = ["Before", "After"]
    rows = []
    for name in names:
        values = [setup.facts.get(name) for setup in result.logs]
        cells = ["not logged" if value is None else code(value, 40) for value in values]
        rows.append([words.unquoted(name), *cells])
    return [Heading("What the logs say"), Table(["", *headers], rows)]


def without_a_launch(suspicions: Sequence[Diagnosis], scenario: str) -> list[Block]:
    if not suspicions:
        return []
    lines = [words.joined(f"{symptom(one)}.", _evidence(one)) for one in suspicions]
    command = words.shell(["regbisect", "diagnose", scenario])
    ending = Paragraph(f"To measure what that costs: {code(command, 500)}")
    return [Heading("This may slow them"), Bullets(lines), ending]
