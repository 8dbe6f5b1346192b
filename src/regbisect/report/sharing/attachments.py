"""Turns the inputs of a job into files for its zip."""

import json
import re
from typing import Any

from regbisect.domain.journal import Journal
from regbisect.domain.result import Result
from regbisect.domain.routes import Body
from regbisect.domain.workload import Request, Scenario
from regbisect.report.text.words import readable_json

# A JSON Lines file cannot hold these fields of a request, so they call for YAML.
_YAML_ONLY = ("repeat", "warmup", "concurrency", "cold", "defeat_cache", "rate")


def inputs(journal: Journal, *, prompts: bool) -> tuple[dict[str, str], dict[str, Any]]:
    """Returns the files, and the options with which the report's command finds them in the zip."""
    start = journal.start
    files: dict[str, str] = {}
    options: dict[str, Any] = {}
    if start.profile:
        files["profile.yaml"] = json.dumps({"name": start.server.name} | start.profile, indent=1)
        options["server"] = "profile.yaml"
    scenario_files, renamed = _scenarios(journal, prompts=prompts)
    if start.spec.launch.scenario in renamed:
        options["scenario"] = renamed[start.spec.launch.scenario]
    if varied := start.spec.sweep.vary.get("scenario"):
        names = tuple(renamed.get(name, name) for name in varied)
        options["vary"] = start.spec.sweep.vary | {"scenario": names}
    return files | scenario_files, options


def _scenarios(journal: Journal, *, prompts: bool) -> tuple[dict[str, str], dict[str | None, Any]]:
    """Returns the scenario files, and the new name for each name that the user gave."""
    files: dict[str, str] = {}
    renamed: dict[str | None, Any] = {}
    for workload in journal.variants.values():
        scenario = workload.scenario
        given = workload.configuration.scenario or journal.start.spec.launch.scenario
        if not scenario or given in renamed:
            continue
        # Every reader has the built-in scenarios, so one is attached only as the first file.
        is_wanted = not files if scenario.builtin else prompts
        if not is_wanted:
            continue
        suffix, text = as_file(scenario)
        name = f"scenario-{len(files) + 1}.{suffix}" if files else f"scenario.{suffix}"
        files[name] = text
        renamed[given] = given if scenario.builtin else name
    return files, renamed


def packages(result: Result) -> dict[str, str]:
    """Lists the packages of each side in a file, as `pip freeze` would."""
    lead = result.lead
    if not lead:
        return {}
    files = {}
    for name in (lead.baseline, lead.target):
        info = result.targets.get(name)
        if info and info.packages:
            stem = re.sub(r"[^A-Za-z0-9.+-]+", "_", info.label)[-60:]
            installed = sorted(info.packages.items())
            lines = [f"{package}=={version}\n" for package, version in installed]
            files[f"packages/{stem}.txt"] = "".join(lines)
    return files


def as_file(scenario: Scenario) -> tuple[str, str]:
    """Returns the suffix and the text of a file, in the simplest format that holds the scenario."""
    if _fits_json_lines(scenario):
        rows = [_json_row(scenario, request) for request in scenario.requests]
        return "jsonl", "".join(json.dumps(row) + "\n" for row in rows)
    document = {
        "synthetic": scenario.synthetic,
        "metrics": scenario.metrics,
        "cold_start": scenario.cold_start,
        "slo": {name: f"{limit:.4f}ms" for name, limit in scenario.slo.items()},
        "steps": [_yaml_step(scenario, request) for request in scenario.requests],
    }
    return "yaml", readable_json(document, indent=1) + "\n"


def _fits_json_lines(scenario: Scenario) -> bool:
    has_only_defaults = all(
        getattr(request, field) == getattr(Request, field)
        for request in scenario.requests
        for field in _YAML_ONLY
    )
    return has_only_defaults and not scenario.cold_start and not scenario.slo


def _json_row(scenario: Scenario, request: Request) -> dict[str, Any]:
    row: dict[str, Any] = {"path": request.path, "body": _body(scenario, request)}
    for field in ("pause", "idle", "overlap", "method"):
        if getattr(request, field) != getattr(Request, field):
            row[field] = getattr(request, field)
    return row


def _yaml_step(scenario: Scenario, request: Request) -> dict[str, Any]:
    return {
        "name": request.label.partition(" ")[2],
        "raw": {"path": request.path, "method": request.method, "body": _body(scenario, request)},
        "repeat": request.repeat,
        "warmup": request.warmup,
        "concurrency": request.concurrency,
        "cold": request.cold,
        "rate": request.rate,
        "overlap": request.overlap,
        "pause": f"{request.pause:.4f}s",
        "prompt_cache": "defeat" if request.defeat_cache else "keep",
    }


def _body(scenario: Scenario, request: Request) -> Body:
    """A body has to name its model only if the scenario uses several."""
    model = request.model
    if not model and scenario.other_models:
        model = scenario.model
    if model and request.names_model:
        return {"model": model} | request.body
    return request.body
