"""What each configuration replays, and which metrics decide. All is checked before any download."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from regbisect import scenario as scenarios
from regbisect.artifacts.cache import Cache
from regbisect.artifacts.models.library import LIBRARIES, Library
from regbisect.domain import routes
from regbisect.domain.events import Progress
from regbisect.domain.journal import Journal
from regbisect.domain.metrics import (
    ANSWERS,
    DEFAULT_PRIMARY,
    GOODPUT,
    GPU_ONSET,
    SLOWEST,
    did_you_mean_metric,
    server_metric,
)
from regbisect.domain.spec import Spec
from regbisect.domain.target import Configuration
from regbisect.domain.text import listing
from regbisect.domain.workload import KEEP_ALIVE, Model, Remarks, Scenario, Workload
from regbisect.errors import Changed, InputError, MachineError, did_you_mean
from regbisect.execute.figures import FEWEST_FOR_A_SLOPE
from regbisect.servers import environment
from regbisect.servers.profile import Profile
from regbisect.servers.protocols import PROTOCOLS, as_sent


def draft(
    spec: Spec,
    configurations: Sequence[Configuration],
    library_for: Callable[[Configuration], Library],
    recorded: Mapping[str | None, Workload],
    lacking: Collection[str],
) -> Iterator[Workload]:
    """A draft's models are named, and not yet fetched. A resumed job has `recorded` drafts."""
    models: dict[object, str] = {}
    for configuration in configurations:
        earlier = recorded.get(configuration.name)
        if earlier and earlier.scenario and spec.kind in ("verify", "explain"):
            primary = _primary(spec.timed_metrics or earlier.primary, earlier.scenario, lacking)
            like_last = spec.search.find_fix
            yield replace(
                earlier, configuration=configuration, primary=primary, answers_like_last=like_last
            )
            continue
        named, library = configuration.model or spec.launch.model, library_for(configuration)
        name = configuration.scenario or spec.launch.scenario or _usual(spec, named, library)
        if earlier and earlier.scenario:
            scenario = earlier.scenario
        else:
            scenario = _scenario(name, named, brief=spec.shares_launches)
        needs = scenario.model, scenario.embeds_only, named, configuration.server
        if earlier and earlier.model:
            # Plain `synthetic` stands for whichever of them suits a scenario.
            own = earlier.model.name
            models[needs] = "synthetic" if own == scenario.synthetic else own
        elif needs not in models:
            for_chats = spec.sweep.survey and scenario.embeds_only and named != "synthetic"
            models[needs] = library.choose(None if for_chats else named, scenario)
        primary = _primary(spec.timed_metrics, scenario, lacking)
        # A changed default is a common cause, and our pins would hide it.
        unpinned = ("num_ctx", "temperature") if spec.kind in ("investigate", "diagnose") else ()
        others = tuple(Model(library.choose(name, scenario), "") for name in scenario.other_models)
        yield Workload(
            configuration,
            primary,
            scenario,
            _model(models[needs], scenario),
            others=others,
            chosen=unpinned,
            answers_like_last=spec.search.find_fix,
            counts_characters=any(setup.model or setup.server for setup in configurations),
        )


def _usual(spec: Spec, model: str | None, library: Library) -> str:
    """Returns the scenario for a job that names none."""
    if ANSWERS in spec.timed_metrics:
        return scenarios.for_answers(embeds=library.embeds(model)).name
    return "embeddings" if library.embeds(model) else scenarios.DEFAULT


def without_onset(workload: Workload) -> Workload:
    """Waiting for an idle GPU takes seconds a request where the probe is coarse."""
    others = tuple(name for name in workload.primary if name != GPU_ONSET)
    return replace(workload, primary=others or workload.primary)


def numbered(drafts: Sequence[Workload]) -> dict[str | None, int]:
    """Numbers each configuration's workload. Those that do the same work share a number."""
    ids: dict[object, int] = {}
    return {
        draft.configuration.name: ids.setdefault(draft.configuration.work, len(ids))
        for draft in drafts
    }


def record(journal: Journal, workloads: Sequence[Workload]) -> None:
    """Each workload is stored once, with the remarks of all its configurations."""
    ids = {target.variant: target.workload for target in journal.planned}
    alike = defaultdict(list)
    for workload in workloads:
        alike[ids[workload.configuration.name]].append(workload)
    for number, (first, *others) in alike.items():
        before = journal.workloads.get(number)
        if not before:
            remarks = (remark for workload in (first, *others) for remark in workload.remarks)
            shared = replace(first, configuration=Configuration(), id=number)
            journal.append(replace(shared, remarks=tuple(dict.fromkeys(remarks))))
        elif first.model and (before.model, before.others) != (first.model, first.others):
            raise Changed(f"The model {first.model.name}")


def check_fit(workload: Workload, profile: Profile, judged: str | None) -> None:
    protocol, scenario = PROTOCOLS[profile.protocol], workload.scenario
    assert scenario
    cold = next((one for one in scenario.requests if one.cold or one.unloads), None)
    if cold and not protocol.can_unload:
        raise InputError(
            f"{profile.name} cannot unload its model, which line {cold.line} of"
            f" {scenario.name} needs.",
            "Use `cold_start: true` and the metric `load`.",
        )
    if workload.others and profile.model_store == "file":
        raise InputError(
            f"{profile.name} serves one model, and {scenario.name} names"
            f" {1 + len(workload.others)}.",
            "Choose another scenario."
            if scenario.builtin
            else "--model sends all requests to one.",
        )
    if judged:
        label_of(judged, scenario)

    def effect(options: dict[str, object]) -> object:
        trial = replace(workload, configuration=replace(workload.configuration, options=options))
        return [as_sent(protocol, one, "", 0) for one in trial.requests], profile.flags(trial)

    for name in workload.configuration.options:
        if effect({name: 1}) == effect({name: 2}):
            raise InputError(
                f"The option {name} would not reach {profile.name} with this scenario.",
                "Set a variable or a flag with --config, or use steps other than raw /v1 requests.",
            )


def label_of(named: str, scenario: Scenario) -> str:
    """A request may be named without its number, where no other has that name."""
    labels = [request.label for request in scenario.requests]
    if named in (*labels, SLOWEST):
        return named
    matching = [label for label in labels if label.partition(". ")[2] == named]
    if len(matching) > 1:
        raise InputError(f"Several requests are named {named}.", f"Write it like '{matching[0]}'.")
    if not matching:
        raise InputError(f"The scenario has no request {named}.", did_you_mean(named, labels[:20]))
    return matching[0]


def preview(name: str, model: str | None, profile: Profile) -> Workload:
    """Returns the workload as far as it is known without a download, or any model at hand."""
    library = LIBRARIES[profile.model_store](profile, Cache(), Progress())
    scenario = _scenario(name, model)
    model = model or scenario.model or library.choose(None, scenario)
    others = tuple(Model(other, "") for other in scenario.other_models)
    workload = Workload(Configuration(), (), scenario, _model(model, scenario), others=others)
    workload = replace(workload, keep_alive=environment.pinned_over(profile).get(KEEP_ALIVE))
    check_fit(workload, profile, None)
    try:
        options = library.options(model)
    except InputError:
        options = ()
    return settle(workload, profile, options, environment.tuning(profile))


def settle(
    workload: Workload, profile: Profile, own_options: Sequence[str], settings: Collection[str]
) -> Workload:
    """Our pins give way to the model's own options, and to the user's variables and flags.

    What the server's protocol then does to the requests is told.
    """
    set_elsewhere = [name for name, same in profile.same_as.items() if set(same) & set(settings)]
    chosen = dict.fromkeys([*workload.chosen, *own_options, *set_elsewhere])
    workload = replace(workload, chosen=tuple(chosen))
    remarks = Remarks()
    protocol = PROTOCOLS[profile.protocol]
    for request in workload.requests:
        for name in request.pinned:
            if name in workload.chosen and name not in workload.configuration.options:
                remarks.add("yielded", 0, name)
        path, body = as_sent(protocol, request, "", 0)
        if path != request.path:
            remarks.add("translated", 0, f"{request.path} → {path}")
        elif body.get("stream_options") != request.body.get("stream_options"):
            remarks.add("usage", request.line)
        first = routes.options(workload.requests[0].body)
        for name in protocol.unsent(request.path, request.body):
            own = routes.options(request.body)
            if name in profile.options and first.get(name) == own.get(name):
                remarks.add("as_flags", 0, name)
            elif name not in request.pinned:
                remarks.add("unsent", request.line, name)
    return replace(workload, remarks=remarks.all())


def _model(name: str, scenario: Scenario) -> Model:
    return Model(scenario.synthetic if name == "synthetic" else name, "")


def _scenario(name: str, model: str | None, *, brief: bool = False) -> Scenario:
    scenario = scenarios.load(name, brief=brief)
    if model and not scenario.builtin:
        scenario = scenario.on_one_model()
    return scenario


def require_same_scenario(spec: Spec, recorded: Workload) -> None:
    """A resumed job replays the recorded requests, so a changed file would go unmeasured."""
    setup, scenario = recorded.configuration, recorded.scenario
    name = setup.scenario or spec.launch.scenario
    if not (name and scenario and Path(name).exists()) or scenario.builtin:
        return
    if not scenario.does_the_same(_scenario(name, setup.model or spec.launch.model)):
        raise Changed(f"The scenario {name}")


def _primary(named: Sequence[str], scenario: Scenario, lacking: Collection[str]) -> tuple[str, ...]:
    for name in named:
        if not (metric := server_metric(name)):
            raise InputError(f"There is no metric {name}.", did_you_mean_metric(name))
        if metric.unit.endswith("/request") and scenario.size < FEWEST_FOR_A_SLOPE:
            raise InputError(
                f"{name} needs at least {FEWEST_FOR_A_SLOPE} requests; there are {scenario.size}.",
                "Use --scenario soak, or `repeat` in your own.",
            )
    wanted = tuple(dict.fromkeys(named or scenario.metrics or _usual_metrics(scenario)))
    if GOODPUT in wanted and not scenario.slo:
        hint = "Add a line such as `slo: {ttft: 500ms, itl: 50ms}` to a YAML scenario."
        raise InputError(f"{GOODPUT} needs limits, and {scenario.name} sets none.", hint)
    if usable := tuple(name for name in wanted if name not in lacking):
        return usable
    raise MachineError(
        f"{listing(wanted)} cannot be measured: no GPU was found on this machine.",
        "`regbisect doctor` says why. --metric ttft needs none.",
    )


def _usual_metrics(scenario: Scenario) -> list[str]:
    generates = [request.generates for request in scenario.requests if request.is_timed]
    metrics = list(DEFAULT_PRIMARY) if any(generates) else []
    if not (generates and all(generates)):
        metrics.append("latency")
    # A server that stops overlapping whole replies makes one earlier and one later, which cancels.
    buffered = [request for request in scenario.requests if request.is_buffered]
    if any(request.overlap or request.concurrency > 1 for request in buffered):
        metrics.append("throughput")
    return metrics
