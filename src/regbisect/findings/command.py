"""The command that repeats a job."""

from collections.abc import Iterator

from regbisect.domain.records import Start
from regbisect.domain.secrets import without_secrets
from regbisect.domain.settings import PATH_SETTINGS, Settings
from regbisect.findings.evidence import Evidence

_PLAIN = ("repo", "image", "server", "scenario", "request", "build", "binary", "command")
_NUMBERS = ("max_rounds", "max_time", "timeout", "build_timeout", "seed")
_SWITCHES = ("find_fix", "survey", "higher_is_better", "check")


def command_line(evidence: Evidence) -> tuple[str, ...]:
    settings, start = evidence.settings, evidence.journal.start
    words = ["regbisect", "bisect" if settings.kind == "bisect" else "run"]
    for name, value in _options(evidence):
        if value is not None:
            words += [_flag(name), _as_typed(value, start) if name in PATH_SETTINGS else value]
    words += [_flag(name) for name in _SWITCHES if getattr(settings, name)]
    return tuple(words if settings.revert_proof else [*words, "--no-revert-proof"])


def _options(evidence: Evidence) -> Iterator[tuple[str, str | None]]:
    """With all that was chosen for the user spelt out: source, model and environment."""
    settings, start = evidence.settings, evidence.journal.start
    default = Settings(settings.kind)
    yield from ((name, getattr(settings, name)) for name in ("versions", "good", "bad"))
    if start.source not in ("git", "local") or settings.source == "docker":
        yield "from", "docker" if settings.source == "docker" else start.source
    yield from ((name, getattr(settings, name)) for name in _PLAIN)
    models = {
        "synthetic" if each.model.name == each.scenario.synthetic else each.model.name
        for each in evidence.workloads.values()
        if each.model and each.scenario
    }
    yield "model", models.pop() if len(models) == 1 else settings.model
    for name, value in without_secrets(start.environment | settings.env).items():
        yield "env", f"{name}={value}"
    repeated = {"vary": settings.vary, "metric": settings.metrics, "path": settings.paths}
    yield from ((name, value) for name, values in repeated.items() for value in values)
    if settings.margin != default.margin:
        yield "margin", f"{100 * settings.margin:g}%"
    for name in _NUMBERS:
        if getattr(settings, name) != getattr(default, name):
            yield name, f"{getattr(settings, name):.15g}"


def _as_typed(path: str, start: Start) -> str:
    here = start.directory + ("/" if "/" in start.directory else "\\")
    return f"./{path.removeprefix(here)}" if path.startswith(here) else path


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
