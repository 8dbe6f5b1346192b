"""What a reader should know before trusting a verdict. `report.warnings` words it."""

from dataclasses import dataclass
from typing import Literal

from regbisect.domain.target import Target
from regbisect.domain.text import Fact, Logged, Name, Told, Words

Code = (
    Literal["value_dropped", "env_not_in_build", "same_setup", "timer_changed", "not_streamed"]
    | Literal["launch_failed", "metric_missing", "gpu_metric_missing", "gpu_metric_lost"]
    | Literal["gpu_unused", "layers_on_cpu", "claim_mismatch", "throttling", "page_cache"]
    | Literal["other_load", "other_server", "other_job", "unlocked", "probe_disqualified"]
    | Literal["merge_base", "untestable_base", "other_branch", "merged_branch", "reverted"]
    | Literal["gradual", "unresolved", "revert_conflict", "revert_ineffective"]
    | Literal["temporary", "ambiguous", "remainder", "build_noise", "few_builds", "no_value"]
    | Literal["same_commit", "out_of_time", "chosen_key", "zero", "store_changed"]
    | Literal["packaging", "backend_differs", "not_reproduced", "client_behind", "fell_back"]
    | Literal["masked", "other_metric", "other_model", "not_smallest", "no_subset"]
    | Literal["no_commit", "not_in_builds", "no_clone", "own_package"]
    | Literal["needed_to_start", "carry_over", "coarse", "copies_differ"]
    | Literal[
        "masked_requests",
        "only_thinking",
        "worker_variables",
        "left_out",
        "too_old",
        "starts_later",
    ]
    | Literal["few_rounds", "only_after_other_work", "newly_read", "no_layer", "software_device"]
    | Literal["machines_disagree", "worker_refused", "worker_lost", "ignored"]
    | Literal["no_fresh_copy", "answers_differ"]
)
# What an extended job finds out anew
OPEN_ENDS = {
    "revert_conflict",
    "merged_branch",
    "reverted",
    "unresolved",
    "gradual",
    "build_noise",
    "ambiguous",
    "temporary",
    "remainder",
    "out_of_time",
    "other_branch",
    "not_smallest",
    "no_subset",
}
Observation = float | bool | Fact | dict[str, int]


@dataclass(frozen=True)
class Caveat:
    code: Code
    names: tuple[Name, ...] = ()
    targets: tuple[Target, ...] = ()
    figures: tuple[float, ...] = ()
    terms: tuple[Told, ...] = ()
    errors: tuple[Logged, ...] = ()
    about: Name | None = None  # the name of the one revision that it concerns


@dataclass(frozen=True)
class Difference:
    """Two targets did other work, or set themselves up otherwise. `pin` would hold it still."""

    what: Fact
    old: Target
    new: Target
    before: Observation
    after: Observation
    pin: Fact | None = None
    restoring: Words = ()  # settings that should give the new one the old value
