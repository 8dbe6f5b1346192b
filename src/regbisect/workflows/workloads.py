"""What each variant replays, and which metrics decide. All is checked before any download."""

from dataclasses import dataclass
from pathlib import Path

from regbisect import scenario as scenarios
from regbisect.domain.metrics import DEFAULT_PRIMARY, GPU_METRICS, METRICS
from regbisect.domain.settings import Settings
from regbisect.domain.text import listing
from regbisect.domain.workload import Scenario, Variant, Workload, varied
from regbisect.errors import InputError, MachineError, did_you_mean
from regbisect.measure.figures import FEWEST_FOR_A_SLOPE
from regbisect.measure.requests import start_flags
from regbisect.models.library import Library
from regbisect.servers.profile import Profile
from regbisect.servers.protocols import DIALECTS
from regbisect.workflows.variants import variants


@dataclass(frozen=True)
class Draft:
    """A workload whose model is named, and not yet fetched."""

    workload: Workload
    model: str | None = None


def draft(
    settings: Settings, library: Library, before: dict[str | None, Workload], *, has_gpu: bool
) -> list[Draft]:
    """`before` holds the workloads of a job that is being resumed."""
    if settings.command:
        return [_for_command(settings, variant) for variant in variants(settings)]
    drafts = []
    models: dict[object, str] = {}
    for variant in variants(settings):
        earlier = before.get(variant.name)
        scenario = _scenario(variant.scenario or settings.scenario or scenarios.DEFAULT, earlier)
        _check_fit(settings, library.profile, scenario, variant)
        needs = (scenario.model, scenario.embeds_only)
        if earlier and earlier.model:
            # Plain `synthetic` stands for whichever of them suits a scenario.
            own = earlier.model.name
            models[needs] = "synthetic" if own == scenario.synthetic else own
        elif needs not in models:
            for_others = settings.survey and scenario.embeds_only  # --model names a chat model
            named = None if for_others and settings.model != "synthetic" else settings.model
            models[needs] = library.choose(named, scenario)
        primary = _primary(settings, scenario, has_gpu=has_gpu)
        model = scenario.synthetic if models[needs] == "synthetic" else models[needs]
        drafts.append(Draft(Workload(variant, primary, scenario), model))
    return drafts


def _for_command(settings: Settings, variant: Variant) -> Draft:
    if (
        variant.options
        or variant.model_dir
        or variant.scenario
        or settings.scenario
        or settings.request
    ):
        raise InputError("--command replays no scenario.", "With it, vary only env.NAME.")
    return Draft(Workload(variant, settings.metrics))


def _scenario(name: str, earlier: Workload | None) -> Scenario:
    kept = earlier.scenario if earlier else None
    if kept and (kept.builtin or not Path(name).exists()):
        return kept
    scenario = scenarios.load(name)
    if kept and kept.digest != scenario.digest:
        raise InputError(
            f"The scenario {name} has changed since this job began.",
            "Restore it, or start a new job: old and new launches would not be comparable.",
        )
    return scenario


def _primary(settings: Settings, scenario: Scenario, *, has_gpu: bool) -> tuple[str, ...]:
    for name in settings.metrics:
        if name not in METRICS:
            raise InputError(f"There is no metric {name}.", did_you_mean(name, METRICS))
        if METRICS[name].unit.endswith("/request") and scenario.size < FEWEST_FOR_A_SLOPE:
            raise InputError(
                f"{name} needs at least {FEWEST_FOR_A_SLOPE} requests; there are {scenario.size}.",
                "Use --scenario soak, or `repeat` in your own.",
            )
    default = ("latency",) if scenario.embeds_only else DEFAULT_PRIMARY
    wanted = tuple(dict.fromkeys(settings.metrics or scenario.metrics or default))
    if usable := tuple(name for name in wanted if has_gpu or name not in GPU_METRICS):
        return usable
    raise MachineError(
        f"{listing(wanted)} cannot be measured: no GPU was found on this machine.",
        "`regbisect doctor` says why. --metric ttft needs none.",
    )


def _check_fit(settings: Settings, profile: Profile, scenario: Scenario, variant: Variant) -> None:
    dialect = DIALECTS[profile.protocol]
    if any(step.cold for step in scenario.steps) and not dialect.can_unload:
        raise InputError(
            f"{profile.name} cannot unload its model, which a `cold` step needs.",
            "Use `cold_start: true` and the metric `load`.",
        )
    labels = [step.label for step in scenario.steps]
    if settings.request and settings.request not in labels:
        hint = did_you_mean(settings.request, labels[:20])
        raise InputError(f"The scenario has no request {settings.request}.", hint)

    def effect(options: dict[str, object]) -> object:
        steps = varied(scenario, changed := Variant(options=options))
        requests = [dialect.request(step.path, step.body, "") for step in steps]
        return requests, start_flags(profile, scenario, changed)

    for name in variant.options:
        if effect({name: 1}) == effect({name: 2}):
            raise InputError(
                f"The option {name} would not reach {profile.name} with this scenario.",
                "Vary an environment variable, or use steps other than raw /v1 requests.",
            )
