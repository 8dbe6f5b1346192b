"""Writes the commands that repeat a job, and those that carry out its advice."""

import re
import shlex
from collections.abc import Iterable
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from regbisect.artifacts.sources import versions
from regbisect.domain import settings
from regbisect.domain.journal import Journal
from regbisect.domain.options import DEFAULTS, OPTIONS
from regbisect.domain.result import Advice, Installation, Result
from regbisect.domain.secrets import REMOVED, is_secret_name, mask_words, without_secrets
from regbisect.domain.target import short
from regbisect.report.text.words import built_in_profile, shell
from regbisect.servers import installs
from regbisect.servers.container_installs import Steps
from regbisect.servers.profile import Cuda12, Install

SERVE = "regbisect serve"
_SERVED = ("source", "image", "package", "server", "server_args", "model", "env")
_ALSO_SERVED = {"git": ("repo", "build", "build_args", "binary"), "local": ("binary",)}


def with_commands(advice: Advice, result: Result, journal: Journal) -> Advice:
    if advice.action == "report":
        return advice
    if advice.action == "patch":
        undo = ("git apply --reverse undo.patch",)
        return replace(advice, commands=("git apply undo.patch",), undo=undo)
    steps = _lasting(advice, result, journal)
    trial = _serve(advice, result, journal) if advice.target else []
    return replace(_with_risks(advice, result), commands=(*trial, *steps.commands), undo=steps.undo)


def _with_risks(advice: Advice, result: Result) -> Advice:
    """Going back costs more than what was measured on one model."""
    profile, own = built_in_profile(result.server), result.installation or Installation()
    present = own.version or (result.lead.target if result.lead else "")
    if advice.action != "stay" or not all(map(versions.is_stable, (advice.target, present))):
        return advice

    def is_given_up(release: str) -> bool:
        return versions.order(advice.target) < versions.order(release) <= versions.order(present)

    models = {model: release for model, release in own.needs.items() if is_given_up(release)}
    fixes = filter(is_given_up, profile.security_fixes if profile else ())
    return replace(advice, cannot_load=models, lacks_fixes=tuple(fixes))


def security_fix(result: Result, release: str) -> str:
    profile = built_in_profile(result.server)
    return profile.security_fixes.get(release, "") if profile else ""


def way_of(result: Result) -> Install | None:
    profile, own = built_in_profile(result.server), result.installation
    is_told = own and own.container and (own.container.compose or own.container.is_replaceable)
    return installs.ways(profile).get(own.way or "") if profile and own and not is_told else None


def _serve(advice: Advice, result: Result, journal: Journal) -> list[str]:
    """The user stops their server first, so the command spells out what only that one knows."""
    start, own = journal.start, result.installation or Installation()
    changes = settings.changes_in(advice.settings)
    profile = built_in_profile(result.server)
    as_flags = profile.options if profile else {}
    # A stopped container's volume is out of reach, and the commands that replace it keep it.
    if start.spec.launch.command or advice.packages or own.way == "docker":
        return []
    is_in_requests = [
        change.part == "options" and change.name not in as_flags for change in changes
    ]
    if changes and all(is_in_requests):
        return []
    chosen = start.spec.options
    is_by_hand = bool(own.url and not own.unit)
    theirs = start.environment if is_by_hand else {}
    chosen["env"] = without_secrets(theirs | start.spec.launch.env)
    if is_by_hand and start.server.store != "ollama":
        chosen["model"] = _only_model(journal) or chosen["model"]
    for change in changes:
        if change.part == "options" and change.name in as_flags:
            chosen["server_args"] += (as_flags[change.name], str(change.value))
        elif change.part == "flags":
            chosen["server_args"] += change.words
        elif change.part == "env":
            chosen["env"][change.name] = change.value
        elif change.name.startswith("-"):
            chosen["server_args"] = tuple(settings.without(chosen["server_args"], [change.name]))
        elif change.part == "unset":
            chosen["env"][change.name] = ""
    names = [*_SERVED, *_ALSO_SERVED.get(start.source, ())]
    version = as_typed(advice.target, start.directory)
    options = _options(chosen, names, start.directory)
    if (port := urlsplit(own.url or "").port) and port != start.server.port:
        options += ["--port", str(port)]
    store = ["env", f"OLLAMA_MODELS={own.store}"] if own.store else []
    return [shell([*store, *SERVE.split(), version, *options])]


def _lasting(advice: Advice, result: Result, journal: Journal) -> Steps:
    profile, own, start = built_in_profile(result.server), result.installation, journal.start
    if advice.action == "set":
        changes = settings.changes_in(advice.settings)
        variables = [change for change in changes if change.part in ("env", "unset")]
        if not (profile and own):
            return Steps()
        return installs.to_variables(profile, own, variables, start.environment)
    if advice.action == "reinstall":  # A package manager would skip an installed release.
        return Steps()
    is_installed = own is not None and own.version == advice.target
    if start.source in ("git", "local") or (is_installed and not advice.packages):
        return Steps()
    if profile and own and own.way not in (None, "systemd") and not advice.packages:
        return installs.to_release(profile, own, advice.target, _older(result, advice.target))
    wheels = profile.pypi if profile and (start.source == "pypi" or (own and own.version)) else None
    package = start.spec.sources.package or (wheels.package if wheels else None)
    if not package:
        return Steps()
    end = journal.targets[journal.plan.groups[0][-1]].name
    present = result.targets[end].packages | {package: own.version if own and own.version else end}
    indexes = {
        f"{package}=={release}": older.installer_options(release)
        for release in (advice.target, present[package])
        if not start.spec.sources.package and (older := _older(result, release))
    }
    wanted, prefix = {package: advice.target} | advice.packages, own.prefix if own else None
    return installs.to_packages(wanted, present, indexes, prefix)


def _older(result: Result, release: str) -> Cuda12 | None:
    """The advice must install the build that was measured, which depends on the driver."""
    profile, own = built_in_profile(result.server), result.installation
    builds = profile.cuda_12 if profile and own and own.has_cuda_12 else None
    return builds if builds and versions.order(release) >= versions.order(builds.since) else None


def command(journal: Journal, **changes: Any) -> tuple[str, ...]:
    """Returns the command that repeats a job, with all that was chosen for the user spelt out."""
    start, spec = journal.start, journal.start.spec
    if spec.kind in ("verify", "explain"):
        return "regbisect", "verify", "report.zip"
    if spec.launch.live:
        return "regbisect", "diagnose", "--live"
    chosen = spec.options
    chosen["env"] = without_secrets(start.environment | spec.launch.env)
    chosen["model"] = _only_model(journal) or chosen["model"]
    if spec.kind == "investigate":
        chosen["survey"] = False  # An investigation without a scenario surveys by itself.
    if "wider" in journal.lines:
        chosen["versions"] = f"{journal.releases[0]}..{journal.releases[-1]}"
    for name in ("versions", "good", "bad"):
        chosen[name] = chosen[name] and _with_commits(chosen[name], journal)
    chosen |= changes
    repeated = [name for name, option in OPTIONS.items() if option.repeated]
    if spec.kind == "watch":
        chosen["versions"] = ",".join(target.name for target in journal.planned) or None
        chosen |= {"since": None, "revert_proof": True, "builds": True, "paths": ()}
    kind = "run" if spec.kind in ("judge", "watch") else spec.kind
    return "regbisect", kind, *_options(chosen, repeated, start.directory)


def _with_commits(named: str, journal: Journal) -> str:
    """A branch or HEAD would mean another commit to whoever repeats the job."""
    revisions = (target.revision for target in journal.planned)
    commits = {one.label: short(one.name) for one in revisions if one.is_bare_commit}
    return "".join(commits.get(part, part) for part in re.split(r"(,|\.\.)", named))


def _options(chosen: dict[str, Any], names: Iterable[str], directory: str) -> list[str]:
    words = []
    for name in names:
        option, value = OPTIONS[name], chosen[name]
        if value == DEFAULTS[name]:
            continue
        if not option.metavar:
            words.append(f"--{option.flag}")
            continue
        for text in _values(name, as_typed(value, directory) if option.is_path else value):
            words += [f"--{option.flag}", text]
    return words


def _only_model(journal: Journal) -> str | None:
    """`--model` takes all requests, so a model is named only if all of them went to it."""
    models = set()
    for workload in journal.variants.values():
        if workload.sends_to_several or workload.configuration.model:
            return None
        if workload.model and workload.scenario:
            is_synthetic = workload.model.name == workload.scenario.synthetic
            models.add("synthetic" if is_synthetic else workload.model.name)
    return models.pop() if len(models) == 1 else None


def _values(name: str, value: Any) -> list[str]:
    """Returns one text for each time that the option must be given."""
    match name, value:
        case "env" | "better", _:
            return [f"{variable}={text}" for variable, text in value.items()]
        case "configs", _:
            return [f"{config}={_quoted(words)}" for config, words in value.items()]
        case "vary", _:
            return [
                f"{setting}={REMOVED if is_secret_name(setting) else ','.join(values)}"
                for setting, values in value.items()
            ]
        case "margin", _:
            return [f"{100 * value:g}%"]
        case _, tuple():
            return list(value) if OPTIONS[name].multiple else [_quoted(value)]
        case _, str():
            return [value]
    return [f"{value:.15g}"]


def _quoted(words: tuple[str, ...]) -> str:
    return shlex.join(mask_words(words))


def as_typed(path: str, directory: str) -> str:
    """Shortens a path inside the job's working directory to a relative one."""
    here = directory + ("/" if "/" in directory else "\\")
    return f"./{path.removeprefix(here)}" if path.startswith(here) else path
