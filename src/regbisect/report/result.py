"""Findings as `result.json` holds them: with their warnings in words, and the job's command."""

import shlex
from dataclasses import replace
from typing import Any

from regbisect.domain.caveats import Difference
from regbisect.domain.journal import Journal
from regbisect.domain.result import Result
from regbisect.domain.secrets import REMOVED, is_secret_name, mask_words, without_secrets
from regbisect.domain.spec import PATH_OPTIONS, Spec
from regbisect.findings import Findings
from regbisect.report import remarks
from regbisect.report.warnings import warning
from regbisect.report.words import as_typed

_ORDER = (
    *(
        "versions",
        "good",
        "bad",
        "source",
        "repo",
        "image",
        "package",
        "server",
        "server_args",
        "scenario",
    ),
    *(
        "request",
        "build",
        "build_args",
        "binary",
        "command",
        "model",
        "env",
        "configs",
        "vary",
        "metrics",
    ),
    *(
        "paths",
        "dependencies",
        "margin",
        "max_rounds",
        "max_time",
        "timeout",
        "build_timeout",
        "seed",
    ),
    *("find_fix", "survey", "higher_is_better", "check", "revert_proof"),
)
_FLAGS = {
    "source": "from",
    "configs": "config",
    "metrics": "metric",
    "paths": "path",
    "dependencies": "dependency",
}


def worded(findings: Findings, journal: Journal) -> Result:
    found = findings.result.investigation
    tried = (found and found.tried) or ()
    caveats = (
        # A hint gives way to its measurement.
        replace(one, pin=None, restoring=())
        if isinstance(one, Difference) and one.restoring in tried
        else one
        for one in findings.caveats
    )
    warnings = tuple(dict.fromkeys(map(warning, caveats)))
    own = (one for one in journal.workloads.values() if one.scenario and not one.scenario.builtin)
    changes = remarks.worded(remark for workload in own for remark in remarks.of(workload))
    return replace(
        findings.result, warnings=warnings, command=command(journal), changes=tuple(changes)
    )


def command(journal: Journal, **changes: Any) -> tuple[str, ...]:
    """What repeats a job, with all that was chosen for the user spelt out."""
    start, spec = journal.start, journal.start.spec
    if spec.kind in ("verify", "explain"):
        return "regbisect", "verify", "report.zip"
    models = {
        "synthetic" if workload.model.name == workload.scenario.synthetic else workload.model.name
        for workload in journal.workloads.values()
        if workload.model and workload.scenario
    }
    if any(workload.sends_to_several for workload in journal.workloads.values()):
        models = set()
    options = spec.options
    options |= {"env": without_secrets(start.environment | spec.launch.env)}
    options |= ({"model": models.pop()} if len(models) == 1 else {}) | changes
    options |= {
        name: as_typed(options[name], start.directory) for name in PATH_OPTIONS if options[name]
    }
    words, defaults = ["regbisect", spec.kind.replace("judge", "run")], Spec.of("run").options
    options["survey"] &= spec.kind != "investigate"  # which surveys unless it has a scenario
    for name in (name for name in _ORDER if options[name] != defaults[name]):
        flag = "--" + "no-" * (options[name] is False) + _FLAGS.get(name, name).replace("_", "-")
        values = _values(name, options[name])
        words += [word for value in values for word in (flag, value)] or [flag]
    return tuple(words)


def _values(name: str, value: Any) -> list[str]:
    if isinstance(value, dict):
        join: Any = {"env": str, "vary": ",".join, "configs": _quoted}[name]
        hidden = {key: REMOVED for key in value if name == "vary" and is_secret_name(key)}
        return [f"{key}={hidden.get(key) or join(given)}" for key, given in value.items()]
    if isinstance(value, tuple):
        return [_quoted(value)] if name.endswith("_args") else [*value]
    if isinstance(value, str | bool):
        return [value] if isinstance(value, str) else []
    return [f"{100 * value:g}%" if name == "margin" else f"{value:.15g}"]


def _quoted(words: tuple[str, ...]) -> str:
    return shlex.join(mask_words(words))
