"""Says where the device's time went."""

from regbisect.domain.result import DeviceTime, Kernel, Result
from regbisect.domain.text import code, count, figure, listing
from regbisect.report.render.document import Block, Bullets, Heading, Table
from regbisect.report.sections.typical import subject
from regbisect.report.text import words

_TRACERS = {"vulkan": "ggml's Vulkan logger", "torch": "torch's profiler", "nsys": "Nsight Systems"}
_CAUSES = {"slower": "slower calls", "more_calls": "more calls", "new": "a new kernel"}


def blocks(result: Result) -> list[Block]:
    found, names = result.explanation, sides(result)
    if not (found and found.device and names):
        return []
    device = found.device
    noun = "operator" if device.is_on_cpu else "kernel"
    shown: list[Block] = [Heading(f"The {noun}s")]
    lines = []
    if found.kernels:
        rows = [_row(kernel, noun) for kernel in found.kernels]
        headers = [noun.title(), *names, "Calls", "The time went to"]
        shown.append(Table(headers, rows, (1, 2, 3)))
    else:
        lines.append(f"No {noun}'s time rose significantly.")
    lines += [_joined(kernel) for kernel in found.kernels if kernel.includes]
    lines += [_totals(device), *_fell_back(device), _method(device)]
    return [*shown, Bullets(lines)]


def sides(result: Result) -> tuple[str, str] | None:
    """The fast side comes first, as it does in the figures."""
    row = subject(result)
    if not row:
        return None
    old, new = words.sides(result, row)
    return (new, old) if row.verdict == "better" and result.sought == "better" else (old, new)


def _row(kernel: Kernel, noun: str) -> list[str]:
    calls = f"{kernel.before_calls:,}"
    if kernel.after_calls != kernel.before_calls:
        calls += f" → {kernel.after_calls:,}"
    times = [f"{figure(ms)} ms" for ms in (kernel.before_ms, kernel.after_ms)]
    return [code(kernel.name, 80), *times, calls, _CAUSES[kernel.cause].replace("kernel", noun)]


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
