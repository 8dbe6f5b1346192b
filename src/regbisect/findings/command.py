"""The command that repeats a job."""

from regbisect.domain.secrets import without_secrets
from regbisect.domain.settings import PATH_SETTINGS, Settings
from regbisect.findings.evidence import Evidence

_PLAIN = ("repo", "image", "server", "scenario", "request", "build", "binary", "command")
_NUMBERS = ("max_rounds", "max_time", "timeout", "build_timeout", "seed")
_SWITCHES = ("find_fix", "survey", "higher_is_better", "check")


def command_line(evidence: Evidence) -> tuple[str, ...]:
    settings, start = evidence.settings, evidence.journal.start
    default = Settings(settings.kind)
    options: list[tuple[str, object]] = [
        (name, getattr(settings, name)) for name in ("versions", "good", "bad")
    ]
    picked = start.source if start.source not in ("git", "local") else None
    options.append(("from", "docker" if settings.source == "docker" else picked))
    options += [(name, getattr(settings, name)) for name in _PLAIN]
    models = {
        "synthetic" if each.model.synthetic else each.model.name
        for each in evidence.workloads.values()
        if each.model
    }
    options.append(("model", models.pop() if len(models) == 1 else settings.model))
    environment = without_secrets(start.environment | settings.env)
    options += [("env", f"{name}={value}") for name, value in environment.items()]
    for flag, values in {
        "vary": settings.vary,
        "metric": settings.metrics,
        "path": settings.paths,
    }.items():
        options += [(flag, value) for value in values]
    if settings.margin != default.margin:
        options.append(("margin", f"{100 * settings.margin:g}%"))
    changed = [name for name in _NUMBERS if getattr(settings, name) != getattr(default, name)]
    options += [(name, f"{getattr(settings, name):.15g}") for name in changed]
    switches = [name for name in _SWITCHES if getattr(settings, name)]
    switches += [] if settings.revert_proof else ["no_revert_proof"]
    here = start.directory + ("/" if "/" in start.directory else "\\")
    options = [
        (
            name,
            f"./{value.removeprefix(here)}"
            if isinstance(value, str) and name in PATH_SETTINGS and value.startswith(here)
            else value,
        )
        for name, value in options
    ]
    words = [
        word for name, value in options if value is not None for word in (_flag(name), str(value))
    ]
    return (
        "regbisect",
        "bisect" if settings.kind == "bisect" else "run",
        *words,
        *map(_flag, switches),
    )


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
