"""Shows the functions, kernels, lines and requests behind a finding, as blocks and as files."""

import shlex
from collections.abc import Sequence

from regbisect.domain.journal import Journal
from regbisect.domain.metrics import GPU_ONSET
from regbisect.domain.records import Explained, ServerInfo
from regbisect.domain.result import Comparison, DeviceTime, Explanation, Function, Kernel, Result
from regbisect.domain.text import code, count, figure, listing
from regbisect.domain.workload import Workload
from regbisect.report.render.document import (
    Block,
    Bullets,
    Code,
    Heading,
    Paragraph,
    Table,
    titled_list,
)
from regbisect.report.sections.typical import subject
from regbisect.report.sharing import reproducer
from regbisect.report.sharing.attachments import as_file
from regbisect.report.text import words
from regbisect.servers.protocols import PROTOCOLS, as_sent

_TRACERS = {"vulkan": "ggml's Vulkan logger", "torch": "torch's profiler", "nsys": "Nsight Systems"}
_CAUSES = {"slower": "slower calls", "more_calls": "more calls", "new": "a new kernel"}
_MOST_HUNKS = 6
_LONGEST_COMMAND = 4000
_CURL = ("curl", "-s", "-o", "/dev/null")
_CLOCKS = dict.fromkeys(("ttft", GPU_ONSET), "time_starttransfer")


def blocks(result: Result) -> list[Block]:
    found = result.explanation
    if not found:
        return []
    absent = [
        f"No {part}: {why}"
        for part, why in found.absent.items()
        if result.kind == "explain" or part == "functions"
    ]
    shown = [*_functions(result, found), *_kernels(result, found), *_hunks(result, found)]
    return [*shown, *titled_list("Not explained", absent)]


def in_brief(result: Result) -> list[str]:
    found, lines = result.explanation or Explanation(), []
    for noun, risen in (("function", found.functions), ("kernel", found.kernels)):
        if risen:
            lines.append(f"The {noun} whose time rose most is {code(risen[0].name, 120)}.")
    if found.hunks:
        places = [f"{code(hunk.file)}, line {hunk.line}" for hunk in found.hunks]
        lines.append(f"These lines of the commit make the change: {listing(places, 3)}.")
    return lines


def smallest(result: Result, journal: Journal) -> list[Block]:
    """Describes the smallest scenario that shows the change, with curl commands if they fit."""
    found = result.explanation
    record = journal.result(Explained, "requests")
    workload = record.smallest if record else None
    if not (found and found.smallest and workload and workload.scenario):
        return []
    old, new = words.sides(result, result.lead or found.smallest)
    is_withheld = workload.scenario.is_stripped
    what = "a private part of the scenario" if is_withheld else code(found.scenario)
    summary = Paragraph(
        f"From {old} to {new}, {what} shows the change with"
        f" {count(found.requests or 0, 'request')}. {words.figures(found.smallest)}"
    )
    if found.scenario != "smallest.jsonl" or is_withheld:
        return [summary]
    script = _curl_script(journal.start.server, workload, found.smallest)
    if not script or len(script) > _LONGEST_COMMAND:
        return [summary]
    return [summary, Code(script)]


def look_alike(result: Result) -> str:
    """Says whether the look-alike of the user's requests shows their change too."""
    found = result.look_alike
    if not found:
        is_replayed = any(one.code in ("look_alike", "on_look_alike") for one in result.warnings)
        return "The look-alike was not measured." if result.lead and not is_replayed else ""
    figures = f": {words.movement(found.comparison)}" if found.comparison else ""
    if found.answer == "reproduced":
        return f"In fresh launches the look-alike showed the change too{figures}."
    if found.answer == "not_reproduced":
        return f"THE LOOK-ALIKE DOES NOT SHOW THE CHANGE, which may depend on the text{figures}."
    return f"It is not sure that the look-alike shows the change{figures}."


def _curl_script(server: ServerInfo, workload: Workload, finding: Comparison) -> str:
    if server.protocol not in PROTOCOLS or not workload.model:
        return ""
    commands: list[str] = []
    memory = reproducer.memory_command(server, finding.metric)
    clock = _CLOCKS.get(finding.metric, "time_total")
    curl = _CURL if memory else (*_CURL, "-w", f"%{{{clock}}} s\\n")
    for request in workload.requests:
        if commands and request.overlap:
            commands[-1] += " &"
        model = request.model or workload.model.name
        path, body = as_sent(PROTOCOLS[server.protocol], request, model, 0)
        url = f"http://localhost:{server.port}{path}"
        data = words.readable_json(body)
        commands.append(
            shlex.join([*curl, url, "-H", "Content-Type: application/json", "-d", data])
        )
    return "\n".join([*commands, memory] if memory else commands)


def files(journal: Journal) -> dict[str, str]:
    texts = {}
    for record in journal.results_of(Explained):
        if record.stacks:
            texts["before.folded"] = _folded([(stack, ms) for stack, ms, _ in record.stacks])
            texts["after.folded"] = _folded([(stack, ms) for stack, _, ms in record.stacks])
        if record.patch:
            texts["undo.patch"] = record.patch
        scenario = record.smallest.scenario if record.smallest else None
        if scenario and not scenario.is_stripped:
            suffix, text = as_file(scenario)
            texts[f"smallest.{suffix}"] = text
    return texts


def _folded(stacks: Sequence[tuple[str, float]]) -> str:
    """Flame graph tools expect whole numbers, so the times are written in microseconds."""
    return "".join(f"{stack} {round(1000 * ms)}\n" for stack, ms in stacks if ms)


def _functions(result: Result, found: Explanation) -> list[Block]:
    names = fast_and_slow(result)
    if found.on_processor is None or not (names and result.lead):
        return []
    shown: list[Block] = [Heading("The functions")]
    if found.functions:
        rows = [[code(function.name, 120), *_times(function)] for function in found.functions]
        shown.append(Table(["Function", *names], rows, (1, 2)))
    explained = found.explained or 0
    if not found.functions:
        text = "No function's time rose significantly."
    elif explained > 2 * found.on_processor:
        text = (
            "That is processor time in one launch. Other functions took less time, so most of"
            " the work only moved."
        )
    else:
        text = (
            f"That is processor time in one launch, and explains about {explained:.0%} of the"
            " slowdown."
        )
    for function in found.functions:
        if function.called_by:
            text += (
                f" The package reaches {code(function.name)} through {code(function.called_by)}."
            )
    if found.on_processor < 0.5:
        text += (
            f" About {1 - found.on_processor:.0%} of the slowdown is not processor time:"
            " it was spent waiting, or on the GPU."
        )
    return [*shown, Paragraph(text)]


def _kernels(result: Result, found: Explanation) -> list[Block]:
    names = fast_and_slow(result)
    if not (found.device and names):
        return []
    device = found.device
    noun = "operator" if device.is_on_cpu else "kernel"
    shown: list[Block] = [Heading(f"The {noun}s")]
    lines = []
    if found.kernels:
        rows = [_kernel_row(kernel, noun) for kernel in found.kernels]
        headers = [noun.title(), *names, "Calls", "The time went to"]
        shown.append(Table(headers, rows, (1, 2, 3)))
    else:
        lines.append(f"No {noun}'s time rose significantly.")
    lines += [_joined(kernel) for kernel in found.kernels if kernel.includes]
    lines += [_totals(device), *_fell_back(device), _method(device)]
    return [*shown, Bullets(lines)]


def fast_and_slow(result: Result) -> tuple[str, str] | None:
    """The fast side comes first, as it does in the figures."""
    row = subject(result)
    if not row:
        return None
    old, new = words.sides(result, row)
    return (new, old) if row.verdict == "better" and result.sought == "better" else (old, new)


def _kernel_row(kernel: Kernel, noun: str) -> list[str]:
    calls = f"{kernel.before_calls:,}"
    if kernel.after_calls != kernel.before_calls:
        calls += f" → {kernel.after_calls:,}"
    cause = _CAUSES[kernel.cause].replace("kernel", noun)
    return [code(kernel.name, 80), *_times(kernel), calls, cause]


def _times(risen: Function | Kernel) -> list[str]:
    return [f"{figure(risen.before_ms)} ms", f"{figure(risen.after_ms)} ms"]


def _joined(kernel: Kernel) -> str:
    others = listing([code(name, 80) for name in kernel.includes])
    return f"{code(kernel.name, 80)} includes {others}, which it seems to replace or be fused with."


def _movement(milliseconds: tuple[float, float]) -> str:
    return "from {} ms to {} ms".format(*map(figure, milliseconds))


def _totals(device: DeviceTime) -> str:
    inside, outside = "The device's work", "the gaps in which it waited for the host"
    if device.is_on_cpu:
        inside, outside = "The time within operators", "the time between them"
    rise = "which is a significant rise" if device.is_idle_longer else "with no significant rise"
    return (
        f"{inside} went {_movement(device.busy_ms)}, and {outside} {_movement(device.idle_ms)},"
        f" {rise}."
    )


def _fell_back(device: DeviceTime) -> list[str]:
    counts = [
        f"{code(kernel.name, 80)} ({kernel.before_calls:,} → {kernel.after_calls:,} calls)"
        for kernel in device.fell_back
    ]
    if not counts:
        return []
    return [
        f"Operators fell back to the CPU: for the same tokens, the device ran less of"
        f" {listing(counts, 4)}, and nothing new in their place."
    ]


def _method(device: DeviceTime) -> str:
    tracer, launches = _TRACERS.get(device.tracer, "a tracer"), count(device.rounds, "launch")
    text = f"These are means of {launches} a side under {tracer}, which slows them."
    return f"{text} This build runs its operators on the CPU." if device.is_on_cpu else text


def _hunks(result: Result, found: Explanation) -> list[Block]:
    if not (found.hunks and found.hunks_alone):
        return []
    summary = (
        f"With only {len(found.hunks)} of the commit's {count(found.hunks_in_all, 'hunk')} applied:"
        f" {words.movement(found.hunks_alone)}."
    )
    shown: list[Block] = [Heading("The lines"), Paragraph(summary)]
    for hunk in found.hunks[:_MOST_HUNKS]:
        place = f"{code(hunk.file)}, line {hunk.line}"
        if hunk.text:
            shown += [Paragraph(f"{place}:"), Code(hunk.text[:3000])]
        else:
            shown.append(Paragraph(f"{place}. Its source is left out."))
    if found.patch and found.undone:
        end = words.name(result, found.undone.baseline)
        text = (
            f"{code(found.patch)} undoes only those hunks. Applied to {end}:"
            f" {words.movement(found.undone)}."
        )
        shown.append(Paragraph(text))
    return shown
