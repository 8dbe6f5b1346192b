"""What a job has to tell beside its figures, and what that does to its verdict.

Each code is listed once, under its effect. `report.text.warnings` has the sentences.
"""

from dataclasses import dataclass
from typing import Literal, get_args

from regbisect.domain.target import Target
from regbisect.domain.text import Fact, Logged, Name, Told, Words

# Progress reaches only the terminal, since it concerns the job's course and not its result.
Progressing = (
    Literal["stale_listing", "no_model", "build_options", "warmed", "stands_for", "unsized"]
    | Literal["damaged", "began", "following", "source", "model", "downloads", "built", "probing"]
    | Literal["search_downloads", "drops_releases", "copying", "copying_model", "other_kind"]
    | Literal["running", "running_model", "several_servers", "live", "unloading", "loading_again"]
    | Literal["price", "hint", "passed_over", "no_time_to_search"]
)
# An urging is a warning on the terminal. The report has the same facts from the launches.
Urging = (
    Literal["untestable", "busy", "still_busy", "closed_store", "still_unloaded", "step_lost"]
    | Literal["short_of_disk"]
)
# The report lists these.
Noting = (
    Literal["value_dropped", "ignored", "same_setup", "timer_changed", "not_streamed"]
    | Literal["launch_failed", "claim_mismatch", "store_changed", "no_layer", "software_device"]
    | Literal["other_job", "unlocked", "probe_disqualified", "gpu_metric_lost", "fell_back"]
    | Literal["merge_base", "untestable_base", "other_branch", "merged_branch", "reverted"]
    | Literal["gradual", "unresolved", "revert_conflict", "temporary", "remainder", "build_noise"]
    | Literal["few_builds", "no_value", "out_of_time", "chosen_key", "new_metric", "coarse"]
    | Literal["packaging", "backend_differs", "not_reproduced", "not_smallest", "no_subset"]
    | Literal["no_commit", "not_in_builds", "no_clone", "own_package", "needed_to_start"]
    | Literal["carry_over", "worker_refused", "worker_lost", "no_fresh_copy", "no_checksum"]
    | Literal["wrong_gpu", "unencrypted", "room_beside", "probe_failed", "probe_reloaded"]
    | Literal["only_in_shell", "variables_hidden", "looked_back", "frugal", "depth"]
    | Literal["no_history", "no_binaries", "not_in_binaries", "ends_unsure"]
    | Literal["not_behind_the_pin", "unsure_of_the_pin", "pin_untested", "pin_elsewhere"]
)
# A weakening narrows or weakens the verdict, so no screen leaves it out.
Weakening = (
    Literal["left_out", "only_thinking", "too_old", "starts_later", "few_rounds", "not_offered"]
    | Literal["cpu_only", "cpu_build", "mixed_cuda", "layers_on_cpu", "throttling", "page_cache"]
    | Literal["other_load", "other_server", "client_behind", "newly_read", "env_not_in_build"]
    | Literal["revert_ineffective", "ambiguous", "only_after_other_work", "worker_variables"]
    | Literal["on_the_cpu", "integrated_gpu", "narrowed", "on_look_alike"]
)
# With a barring code a job can still show a slowdown, but no gain and no all-clear.
Barring = (
    Literal["metric_missing", "gpu_metric_missing", "gpu_unused", "zero", "answers_differ"]
    | Literal["same_commit", "machines_disagree", "steady_value"]
    | Literal["masked", "masked_requests", "look_alike", "other_metric", "other_model"]
)
# With a voiding code a job has no verdict at all.
Voiding = Literal["copies_differ"]
Code = Progressing | Urging | Noting | Weakening | Barring | Voiding

Effect = Literal["progress", "urges", "notes", "weakens", "bars_all_clear", "voids"]
EFFECTS: tuple[Effect, ...] = get_args(Effect)  # The gravest comes last.
# An extended job finds these out anew.
OPEN_ENDS: set[Code] = {
    *("revert_conflict", "merged_branch", "reverted", "unresolved", "gradual", "build_noise"),
    *("ambiguous", "temporary", "remainder", "out_of_time", "other_branch", "not_smallest"),
    *("no_subset", "frugal", "ends_unsure", "unsure_of_the_pin"),
}
Observation = float | bool | Fact | dict[str, int]
_OF_THE_WORK = (
    *("prompt_tokens", "output_tokens", "result_lines", "thinking"),
    *("reused_tokens", "accepted_drafts"),
)


def _codes(literals: object) -> list[str]:
    if isinstance(literals, str):
        return [literals]
    return [code for part in get_args(literals) for code in _codes(part)]


_EFFECT_OF: dict[str, Effect] = {
    code: effect
    for effect, literals in zip(
        EFFECTS, (Progressing, Urging, Noting, Weakening, Barring, Voiding), strict=True
    )
    for code in _codes(literals)
}


@dataclass(frozen=True)
class Message:
    """A message keeps its values apart by their kind, which decides what may be shared."""

    code: Code
    names: tuple[Name, ...] = ()
    targets: tuple[Target, ...] = ()
    figures: tuple[float, ...] = ()
    terms: tuple[Told, ...] = ()
    errors: tuple[Logged, ...] = ()
    about: Name | None = None  # The message concerns only the revision of this name.
    sentence: Told = ""  # A stored message may come with its words in place of its values.

    @property
    def effect(self) -> Effect:
        return _EFFECT_OF[self.code]

    @property
    def is_journalled(self) -> bool:
        return self.effect not in ("progress", "urges")


@dataclass(frozen=True)
class Difference:
    """Two targets did other work, or set themselves up otherwise. `pin` would hold it still."""

    what: Fact
    old: Target
    new: Target
    before: Observation
    after: Observation
    pin: Fact | None = None
    restoring: Words = ()  # Such settings should give the new target the old value.

    @property
    def effect(self) -> Effect:
        return "weakens" if self.what in _OF_THE_WORK else "notes"
