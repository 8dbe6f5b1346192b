"""The inputs of a job as files of its zip."""

import json
import re
from typing import Any

from regbisect.domain.journal import Journal
from regbisect.domain.result import Result
from regbisect.domain.routes import Body
from regbisect.domain.workload import Request, Scenario
from regbisect.report.focus import leading


def inputs(journal: Journal, *, prompts: bool) -> tuple[dict[str, str], dict[str, Any]]:
    """The files, and the options under which the zip's own command finds them."""
    spec, files, renamed, options = (
        journal.start.spec,
        {},
        dict[str | None, Any](),
        dict[str, Any](),
    )
    if profile := journal.start.profile:
        files["profile.yaml"] = json.dumps({"name": journal.start.server.name} | profile, indent=1)
        options["server"] = "profile.yaml"
    for workload in (one for one in journal.workloads.values() if not one.configuration.is_trial):
        given, scenario = workload.configuration.scenario or spec.launch.scenario, workload.scenario
        if (
            scenario
            and given not in renamed
            and (prompts or scenario.builtin)
            and not (files.keys() - {"profile.yaml"} and scenario.builtin)
        ):
            suffix, text = as_file(scenario)
            name = f"scenario-{len(renamed) + 1}.{suffix}" if renamed else f"scenario.{suffix}"
            files[name], renamed[given] = text, given if scenario.builtin else name
    if spec.launch.scenario in renamed:
        options["scenario"] = renamed[spec.launch.scenario]
    if varied := spec.sweep.vary.get("scenario"):
        options["vary"] = spec.sweep.vary | {
            "scenario": tuple(renamed.get(one, one) for one in varied)
        }
    return files, options


def packages(result: Result) -> dict[str, str]:
    """Of the two sides, as `pip freeze` would list them."""
    files = {}
    for name in (lead.baseline, lead.target) if (lead := leading(result)) else ():
        if (info := result.targets.get(name)) and info.packages:
            lines = (
                f"{package}=={version}\n" for package, version in sorted(info.packages.items())
            )
            files[f"packages/{re.sub(r'[^A-Za-z0-9.+-]+', '_', info.label)[-60:]}.txt"] = "".join(
                lines
            )
    return files


def as_file(scenario: Scenario) -> tuple[str, str]:
    """Its suffix and its text."""

    def body(step: Request) -> Body:
        name = step.model or (scenario.model if scenario.other_models else None)
        return ({"model": name} if name and step.names_model else {}) | step.body

    def plain(step: Request) -> Body:
        timing = {"pause": step.pause, "overlap": step.overlap}
        row = {"path": step.path, "body": body(step)} | {
            key: how for key, how in timing.items() if how
        }
        return row | ({} if step.method == "POST" else {"method": step.method})

    shaped = ("repeat", "warmup", "concurrency", "cold", "defeat_cache", "rate")
    is_plain = all(
        getattr(step, key) == getattr(Request, key) for step in scenario.requests for key in shaped
    )
    if is_plain and not (scenario.cold_start or scenario.slo):
        return "jsonl", "".join(json.dumps(plain(step)) + "\n" for step in scenario.requests)
    steps = [
        {
            "name": step.label.partition(" ")[2],
            "raw": {"path": step.path, "method": step.method, "body": body(step)},
            **{
                key: getattr(step, key)
                for key in ("repeat", "warmup", "concurrency", "cold", "rate", "overlap")
            },
            "pause": f"{step.pause:.4f}s",
            "prompt_cache": "defeat" if step.defeat_cache else "keep",
        }
        for step in scenario.requests
    ]
    top = {key: getattr(scenario, key) for key in ("synthetic", "metrics", "cold_start")}
    top["slo"] = {name: f"{limit:.4f}ms" for name, limit in scenario.slo.items()}
    text = json.dumps(top | {"steps": steps}, indent=1, ensure_ascii=False)
    return "yaml", text.encode(errors="backslashreplace").decode() + "\n"
