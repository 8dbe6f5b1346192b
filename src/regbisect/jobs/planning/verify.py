"""Turns someone's results into a job that measures their leading finding here."""

import json
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import Any

from regbisect.artifacts.cache import Cache, key_of
from regbisect.artifacts.models import fetch, store, synthetic
from regbisect.artifacts.sources import SOURCES
from regbisect.artifacts.sources.git.repository import is_url
from regbisect.domain.events import Progress
from regbisect.domain.journal import Journal
from regbisect.domain.messages import Message
from regbisect.domain.metrics import GPU_ONSET
from regbisect.domain.options import OPTIONS
from regbisect.domain.records import LookedAlike
from regbisect.domain.secrets import has_mask
from regbisect.domain.spec import MOST_SECONDS, Spec
from regbisect.domain.text import code
from regbisect.domain.workload import Model, Workload
from regbisect.errors import InputError
from regbisect.execute import probes
from regbisect.execute.probes import vulkan
from regbisect.files import write_atomically
from regbisect.jobs.planning import trust
from regbisect.jobs.planning.inherit import NO_BUILDS, NO_RELEASES, Inherited, finding_of
from regbisect.jobs.storage.journals import Stored
from regbisect.scenario import limits
from regbisect.servers import profile as profiles

_OF_THEIR_MACHINE = ("*_VISIBLE_DEVICES", "*_VERSION")
_NO_GPU = ("", "-1")


def prepare(
    stored: Stored, given: dict[str, Any], progress: Progress, *, trusted: bool
) -> Inherited:
    stored.check_as_a_strangers()
    start, job = stored.journal.start, finding_of(stored.journal, "verify")
    if flaw := next(_flaws(job), None):
        raise InputError(
            f"{stored.path} records {flaw}.",
            "regbisect wrote no such journal. Ask for the report.zip of the results folder.",
        )
    own_profile = trust.has_own_profile(job.spec, start)
    job = _unmasked(_overridden(job, given))
    doubts = trust.of_a_finding(job, start, given)
    trust.require_harmless(stored.path, doubts, start, given, trusted=trusted)
    _require_inputs(job, given)
    if own_profile and "server" not in given:
        job = _with(job, server=_profile_file(start.profile, str(job.spec.launch.server)))
    workloads = tuple(
        _at_hand(one, given, stored.path, progress, start.server.store) for one in job.workloads
    )
    is_on_vulkan = vulkan.is_chosen(os.environ | job.spec.launch.env)
    if job.claim.comparison.metric == GPU_ONSET and not (is_on_vulkan or probes.detect()):
        job = replace(
            _with(job, metrics=("ttft",)),
            caveats=(*job.caveats, Message("other_metric", terms=(GPU_ONSET,))),
        )
    if "scenario" not in given:
        changed = [Message("masked_requests")] if any(map(_has_masked_text, workloads)) else []
        if start.has_look_alikes:
            is_shown = _look_alike_shows_it(stored.journal)
            changed.append(Message("on_look_alike" if is_shown else "look_alike"))
        return replace(job, workloads=workloads, caveats=(*job.caveats, *changed))
    model = workloads[-1].model
    sides = tuple(
        replace(side, configuration=replace(side.configuration, scenario=None))
        for side in job.sides
    )
    job = replace(job, sides=sides, workloads=(), has_look_alikes=False)
    return _with(job, request=None, model=model and model.name)


def _flaws(job: Inherited) -> Iterator[str]:
    """Yields what no options and no scenario could have put into a journal."""
    spec, claim = job.spec, job.claim.comparison
    for source in (spec.sources.source, *(side.revision.source for side in job.sides)):
        if source not in ("auto", *SOURCES):
            yield f"the unknown source {code(source)}"
    numbers = {
        "margin": spec.verdicts.margin,
        "timeout": spec.launch.timeout,
        "build timeout": spec.sources.build_timeout,
        "ratio": 1 if claim.ratio is None else claim.ratio,
    }
    for name, number in numbers.items():
        if not 0 < number < MOST_SECONDS:
            yield f"a {name} of {number:g}"
    if spec.launch.command:
        return
    for workload in job.workloads:
        if not (workload.scenario and workload.model):
            yield "neither its requests and model nor a command"
        elif len(workload.scenario.other_models) != len(workload.others):
            yield "a request for a model that it does not list"


def _with(job: Inherited, **options: Any) -> Inherited:
    return replace(job, spec=Spec.of("verify", **job.spec.options | options))


def _unmasked(job: Inherited) -> Inherited:
    """A variable whose value was masked is left out, and that is told."""
    personal = [name for profile in profiles.all_built_in() for name in profile.personal]
    variables = {
        name: value
        for name, value in job.environment.items()
        if not profiles.matches(name, (*_OF_THEIR_MACHINE, *personal)) or value in _NO_GPU
    } | job.spec.launch.env
    masked = tuple(name for name, value in variables.items() if has_mask((name, value)))
    kept = {name: str(value) for name, value in variables.items() if name not in masked}
    caveats = (Message("masked", masked),) if masked else ()
    return replace(_with(job, env=kept), environment={}, caveats=caveats)


def _has_masked_text(workload: Workload) -> bool:
    remarks = workload.scenario.remarks if workload.scenario else ()
    return any(remark.kind == "masked" for remark in remarks)


def _look_alike_shows_it(journal: Journal) -> bool:
    looked = journal.result(LookedAlike)
    return looked is not None and looked.look_alike.answer == "reproduced"


def _overridden(job: Inherited, given: dict[str, Any]) -> Inherited:
    anew: dict[str, Any] = {}
    if "repo" in given:
        anew |= NO_RELEASES
    elif {"source", "versions"} & given.keys():
        is_commit = job.sides[0].revision.source == "git" and "versions" not in given
        if is_commit and given["source"] not in ("git", "docker"):
            raise InputError(
                "The finding is about commits, which only a clone has.", "Give --repo."
            )
        if not is_commit:
            anew = {"source": "auto", "image": None, **NO_BUILDS}
        if given.get("source", "pypi") != "pypi":
            anew["package"] = None
    env = job.spec.launch.env | given.get("env", {})
    return _with(job, **{"cluster": None} | anew | given | {"env": env})


def _require_inputs(job: Inherited, given: dict[str, Any]) -> None:
    sources, options = job.spec.sources, job.spec.options
    if sources.repo and not (is_url(sources.repo) or Path(sources.repo).is_dir()):
        raise InputError(
            f"The finding is about commits of {sources.repo}.", "Give --repo your clone of it."
        )
    for name in ("command", "build", "build_args", "server_args", "versions", "package", "image"):
        if has_mask(options[name]):
            flag = f"--{OPTIONS[name].flag}"
            raise InputError(
                f"The report masks a part of {flag}: {options[name]}", f"Give {flag} yourself."
            )
    if any(has_mask(side.configuration) for side in job.sides):
        hint = "Ask the reporter for the values, and compare them with `regbisect run --config`."
        raise InputError("The report masks a part of the set-up that its finding needs.", hint)
    replayed = [] if "scenario" in given else [workload.scenario for workload in job.workloads]
    for scenario in filter(None, replayed):
        if scenario.is_stripped:
            raise InputError(
                "The report leaves out its prompts.", "Give --scenario requests like them."
            )
        limits.check_requests(scenario.name, scenario.requests)


def _profile_file(profile: dict[str, Any] | None, name: str) -> str:
    if profile is None and Path(name).is_file():
        return name
    if profile is None or has_mask(profile):
        raise InputError(
            f"The report lacks the whole of its server profile, {name}.",
            "Ask for it, and give it to --server.",
        )
    file = Cache().workspace("downloads", "profiles") / f"{key_of(profile)}.yaml"
    write_atomically(file, json.dumps({"name": Path(name).stem} | profile))
    return str(file)


def _at_hand(
    workload: Workload, given: dict[str, Any], results: Path, progress: Progress, kind: str
) -> Workload:
    if not (workload.model and workload.scenario):
        return workload
    scenario, others = workload.scenario, workload.others
    if name := given.get("model"):
        if not scenario.builtin:
            scenario, others = scenario.on_one_model(), ()
        if name == "synthetic" and scenario.synthetic in synthetic.NAMES:
            name = scenario.synthetic
        model = Model(name, "")
    else:
        model = _found(workload.model, results, progress, kind)
    others = tuple(_found(other, results, progress, kind) for other in others)
    return replace(workload, scenario=scenario, model=model, others=others)


def _found(model: Model, results: Path, progress: Progress, kind: str) -> Model:
    if model.name in synthetic.NAMES or not model.digest:
        return model
    if name := next(_with_digest(model, results, progress), None):
        return replace(model, name=name)
    is_file = model.name.startswith(("/", ".", "~")) or model.name.endswith(".gguf")
    how = "Ask"
    if kind == "ollama" and not is_file:
        how = f"If it is public, `ollama pull {code(model.name)[1:-1]}` gets it. If not, ask"
    raise InputError(
        f"No model here has the digest {model.digest[:12]} of the report's {model.name}.",
        f"{how} the reporter for it, and put it beside the zip."
        " --model measures on another, such as `synthetic`.",
    )


def _with_digest(model: Model, results: Path, progress: Progress) -> Iterator[str]:
    """A model of the same name comes first, as it is likely to have the same template too."""
    owned = [
        one
        for place in store.user_stores()
        for one in store.models_in(place)
        if one.digest == model.digest
    ]
    yield from sorted((one.name for one in owned), key=lambda name: name != model.name)
    name = PureWindowsPath(model.name).name
    if not name.endswith(".gguf"):
        return
    folders = Path.cwd(), results.absolute().parent
    files = (file for folder in folders for file in folder.glob("*.gguf") if file.is_file())
    for file in sorted(files, key=lambda file: file.name != name):
        if fetch.known_sha256(file, Cache(), progress) == model.digest:
            yield str(file)
