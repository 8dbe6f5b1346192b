"""What each configuration replays, and which metrics decide. All is checked before any download."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from regbisect import scenario as scenarios
from regbisect.artifacts.models.library import Library
from regbisect.domain.metrics import DEFAULT_PRIMARY, GPU_METRICS, METRICS, SLOWEST
from regbisect.domain.spec import Spec
from regbisect.domain.target import Configuration
from regbisect.domain.text import listing
from regbisect.domain.workload import Model, Scenario, Workload, configured
from regbisect.errors import Changed, InputError, MachineError, did_you_mean
from regbisect.execute.figures import FEWEST_FOR_A_SLOPE
from regbisect.servers.profile import Profile
from regbisect.servers.protocols import PROTOCOLS


def draft(
    spec: Spec,
    configurations: Sequence[Configuration],
    library: Library,
    recorded: Mapping[str | None, Workload],
    *,
    has_gpu: bool,
) -> Iterator[Workload]:
    """Their models are named, and not yet fetched. A resumed job has `recorded` ones."""
    models: dict[object, str] = {}
    for configuration in configurations:
        earlier = recorded.get(configuration.name)
        name = configuration.scenario or spec.launch.scenario or scenarios.DEFAULT
        scenario = _scenario(name, earlier.scenario if earlier else None)
        needs, named = (scenario.model, scenario.embeds_only), spec.launch.model
        if earlier and earlier.model:
            # Plain `synthetic` stands for whichever of them suits a scenario.
            own = earlier.model.name
            models[needs] = "synthetic" if own == scenario.synthetic else own
        elif needs not in models:
            for_chats = spec.sweep.survey and scenario.embeds_only and named != "synthetic"
            models[needs] = library.choose(None if for_chats else named, scenario)
        primary = _primary(spec.verdicts.metrics, scenario, has_gpu=has_gpu)
        model = scenario.synthetic if models[needs] == "synthetic" else models[needs]
        yield Workload(configuration, primary, scenario, Model(model, ""))


def check_fit(workload: Workload, profile: Profile, judged: str | None) -> None:
    protocol, scenario = PROTOCOLS[profile.protocol], workload.scenario
    assert scenario
    if any(request.cold for request in scenario.requests) and not protocol.can_unload:
        raise InputError(
            f"{profile.name} cannot unload its model, which a `cold` step needs.",
            "Use `cold_start: true` and the metric `load`.",
        )
    labels = [request.label for request in scenario.requests]
    if judged and judged not in (*labels, SLOWEST):
        hint = did_you_mean(judged, labels[:20])
        raise InputError(f"The scenario has no request {judged}.", hint)

    def effect(options: dict[str, object]) -> object:
        sent = [
            protocol.request(request.path, request.body, "")
            for request in configured(scenario, options)
        ]
        return sent, profile.flags(scenario, options)

    for name in workload.configuration.options:
        if effect({name: 1}) == effect({name: 2}):
            raise InputError(
                f"The option {name} would not reach {profile.name} with this scenario.",
                "Set a variable or a flag with --config, or use steps other than raw /v1 requests.",
            )


def _scenario(name: str, recorded: Scenario | None) -> Scenario:
    if recorded and (recorded.builtin or not Path(name).exists()):
        return recorded
    scenario = scenarios.load(name)
    if recorded and recorded.digest != scenario.digest:
        raise Changed(f"The scenario {name}")
    return scenario


def _primary(named: Sequence[str], scenario: Scenario, *, has_gpu: bool) -> tuple[str, ...]:
    for name in named:
        if name not in METRICS:
            raise InputError(f"There is no metric {name}.", did_you_mean(name, METRICS))
        if METRICS[name].unit.endswith("/request") and scenario.size < FEWEST_FOR_A_SLOPE:
            raise InputError(
                f"{name} needs at least {FEWEST_FOR_A_SLOPE} requests; there are {scenario.size}.",
                "Use --scenario soak, or `repeat` in your own.",
            )
    default = ("latency",) if scenario.embeds_only else DEFAULT_PRIMARY
    wanted = tuple(dict.fromkeys(named or scenario.metrics or default))
    if usable := tuple(name for name in wanted if has_gpu or name not in GPU_METRICS):
        return usable
    raise MachineError(
        f"{listing(wanted)} cannot be measured: no GPU was found on this machine.",
        "`regbisect doctor` says why. --metric ttft needs none.",
    )
