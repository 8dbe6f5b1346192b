"""Puts messages into words. `_sentence` has the fields that a sentence may use."""

from collections.abc import Sequence

from regbisect.domain.messages import Code, Difference, Message, Observation
from regbisect.domain.result import WarningInfo
from regbisect.domain.target import Target
from regbisect.domain.text import code, count, figure, listing
from regbisect.report.text.words import distinct, in_variant, kind_title
from regbisect.stats.counts import COUNTS

_BUILDS = "The releases differ, but source builds of the same tags"
_MISSING = "{targets[0]} was not compared on `{terms[0]}`: {terms[1]}."
_WORDING: dict[Code, str] = {
    # These tell the terminal how the job goes.
    "began": "Results go to {terms[0]}.",
    "following": "Following {names[0]} from {names[1]} to {names[2]}, the step found in"
    " {terms[0]}.",
    "source": "Taking them from {terms[0]} (--from {terms[1]}): {terms[2]}.",
    "model": "Using your newest {terms[0]} model, {all}. --model chooses another.",
    "downloads": "{terms[0]} of about {terms[1]}, plus any dependencies; {terms[2]} of disk"
    " is free.",
    "search_downloads": "The whole search takes up to about {terms[0]} ({terms[1]}), and"
    " {terms[2]} on disk.",
    "drops_releases": "Only {terms[0]} is free, so the cache will drop releases that the search"
    " has passed. Some may be downloaded twice.",
    "copying": "Copying {terms[0]} of models to {terms[1]}, until this command ends.",
    "built": "Built {all} in {terms[0]}.",
    "probing": "Without a revert proof, {terms[0]} will be launched to check that the change at"
    " {all} lasts.",
    "stale_listing": "{terms[0]} Going on with the versions that this machine knows of.",
    "no_model": "No {terms[0]} model was found in Ollama's store, so the synthetic one is used."
    " `OLLAMA_MODELS` names another store.",
    "build_options": "Building with {terms[0]}. --build-args adds to that.",
    "warmed": "{all} filled its caches, so that launch is not counted.",
    "stands_for": "The versions are {terms[0]}.",
    "unsized": "Each release of {all} comes with its dependencies, whose size is not known"
    " beforehand. With PyTorch they take several GB.",
    "damaged": "The cache's copy of {all} is damaged, so it is fetched or built again.",
    "running": "Your running {terms[0]} gives this job its settings.",
    "running_model": "Using the model of your running server, {all}. --model chooses another.",
    "several_servers": "Several such servers run. This is about the one at {terms[0]}, and"
    " `--url {terms[1]}` names another.",
    "other_kind": "{terms[0]} runs here too. `--server {terms[1]}` names it.",
    "live": "{terms[0]}",
    "unloading": "Unloading {all} from your Ollama, until the job ends.",
    "loading_again": "Loading {all} into your Ollama again.",
    "copying_model": "You may not read your container's volume, so {all} ({terms[0]}) is copied"
    " into the cache, once.",
    "price": "So far a launch takes {terms[0]}. The first answer needs {terms[1]} of them, which"
    " is {terms[2]} at that pace.",
    "hint": "A large slowdown seems to show in {work}. Single launches look for where it begins,"
    " and fresh ones then confirm it.",
    "passed_over": "{all} failed to run, so a neighbour is tried: {first_error}",
    "no_time_to_search": "The deadline leaves no time to find the release first, so the job"
    " confirms the slowdown between the ends.",
    # These are warnings on the terminal alone.
    "short_of_disk": "Only {terms[0]} is free, so the disk may fill up before the search ends."
    " Free some, or name fewer versions.",
    "untestable": "{all} is untestable: {first_error}",
    "busy": "Other programs keep {terms[0]} cores busy, which can make a server a hundred times"
    " slower. Stop them, or give it fewer threads (for Ollama and llama.cpp, --vary num_thread=1).",
    "still_busy": "Other programs keep {terms[0]} cores busy, which disturbs timings. Stop them.",
    "closed_store": "{terms[0]} {terms[1]}",
    "still_unloaded": "Your Ollama did not load {all} again. It will with your next request.",
    "step_lost": "The history names an unfinished step that cannot go on, so it is measured anew.",
    # These are the report's notes.
    "room_beside": "{all} (process {number}) had a model loaded, and left enough memory. Requests"
    " to it would have disturbed the timings.",
    "probe_failed": "Your server did not answer a probe: {first_error}",
    "probe_reloaded": "A probe made your server load {all} again, since the last load had options"
    " that it does not show. Unless its log shows them, your next request will load it once"
    " more.",
    "only_in_shell": "Your shell sets {all}, but your running server was not started with that"
    " value. It has no effect there, and is not used here.",
    "variables_hidden": "You may not read your running server's variables, so your shell's stand"
    " in for them. `--env` gives the right ones.",
    "looked_back": "{names[0]} was no faster than yours, so the job looks back to {names[1]}.",
    "frugal": "Launches take long, so the job spends few. It does not rule out freezes that hit"
    " only some of them, or changes that a later release undid.",
    "depth": "The longest prompt had {terms[0]}. Nothing deeper was tried.",
    "no_checksum": "{all} has no published checksum, so only the size of its download was checked.",
    "wrong_gpu": "The releases of {all} need a GPU from {terms[0]}, and none was found, so they"
    " will probably not start. `--from docker` may have images for this machine.",
    "unencrypted": "Your requests and variables travel to the cluster unencrypted. A `tls://`"
    " address encrypts them.",
    "new_metric": "{names[0]} is new in {targets[0]}, so there is nothing to compare it with yet.",
    "value_dropped": "An empty or repeated value of {names[0]} was left out. `--config` takes any"
    " value, also an empty one or one with commas.",
    "same_setup": "The logs of {targets[0]} and {targets[1]} show the same set-up, and no change"
    " was found. A setting may have been ignored, or the server does not log it.",
    "timer_changed": "The server's own {terms[0]} timer went from {figures[0]} ms in {targets[0]}"
    " to {figures[1]} ms in {targets[1]}, but the client's clock ({terms[1]}) only from"
    " {figures[2]} to {figures[3]} ms. The timer may have changed its meaning; verdicts do not"
    " use it.",
    "not_streamed": "Some requests do not stream: their time to first token (ttft) is that of the"
    " whole reply, and their generation speed is not known.",
    "fell_back": "No reply gave a value for {all}, so `latency` decides.",
    "not_smallest": "The budget ran out, so a smaller set of {terms[0]} may also cause the change.",
    "no_subset": "Within the budget, no set of {terms[0]} was confirmed as the cause.",
    "no_commit": "The commit was not searched for: {errors}",
    "no_history": "The commits could not be read: {errors} `--repo PATH` names a clone.",
    "no_binaries": "The published binaries of the commits were not searched: {errors}",
    "ends_unsure": "The {terms[0]} of {all} failed to run, or left it open whether they show the"
    " change. The commits between them were not searched.",
    "pin_elsewhere": "The stock builds of {names[0]} did not use the backend or the GPU as your"
    " server does.",
    "not_in_binaries": "The published binaries of {all} did not show the change. The cause may lie"
    " in packaging, or in a commit that has no binary.",
    "not_behind_the_pin": "The culprit moves the pin of {names[0]} from {names[1]} to {names[2]},"
    " but the slowdown does not hold between those two stock builds. That history was not"
    " searched.",
    "unsure_of_the_pin": "The culprit moves the pin of {names[0]} from {names[1]} to {names[2]}."
    " It is not known whether the slowdown holds between those two stock builds.",
    "pin_untested": "The culprit moves the pin of {names[0]} from {names[1]} to {names[2]}, which"
    " could not be tested by itself: {errors}",
    "not_in_builds": "Source builds of {all} did not show the change. The cause may lie in"
    " packaging, or the builds may load another backend.",
    "no_clone": "The culprit moves the pin of {names[0]}, whose history is not at hand."
    " `--dependency PATH` names a clone of it.",
    "own_package": "The change lies in {names[0]} itself, and not in the packages that changed"
    " with it.",
    "needed_to_start": "{names[0]} does not start without the newer {rest}, so they were measured"
    " only together. Nothing shows that the cause lies outside {names[0]}.",
    "carry_over": "A launch has {terms[0]} worse {names[0]} after {targets[0]} than after"
    " {targets[1]}, as heat or an evicted page cache would cause. The order of launches cancels"
    " that, so the verdict leaves it out, but programs that run after {targets[0]} may feel it.",
    "coarse": "{names[0]} is printed in steps of {number}%, which is more than the margin, so a"
    " change of one step is not judged. Print more digits, or raise `--margin`.",
    "worker_refused": "The worker {names[0]} is not used: it has {names[1]}, and we are"
    " {names[2]}.",
    "worker_lost": "The worker {all} was lost. Its unfinished work was repeated.",
    "no_fresh_copy": "Your installation was not held against a fresh copy of its release: {errors}",
    "ignored": "{all} has no effect {terms[0]}.",
    "launch_failed": "{launches} of {names[0]} did not finish: {errors}.",
    "gpu_metric_lost": "first_gpu_activity could not be measured on these builds, so the search"
    " follows ttft. Source builds run on the CPU unless a GPU toolchain is installed.",
    "probe_disqualified": "The GPU probe was disqualified in {launches} of {all}, so"
    " first_gpu_activity is left out there: {terms[0]}. `regbisect doctor --calibrate` tests it.",
    "no_layer": "The Vulkan layer gives no exact onset, so only a polling probe can: {terms[0]}.",
    "software_device": "The server ran on {terms[0]}, a software device that uses the processor."
    " These are not the figures of a GPU.",
    "claim_mismatch": "{all} claims {figures[0]} MB of GPU memory; the driver sees"
    " {figures[1]} MB.",
    "store_changed": "{all} wrote into its own copy of the model store, and may have loaded"
    " converted weights from there.",
    "other_job": "Another regbisect job shares this machine, and the two take turns.",
    "unlocked": "The lock {all} belongs to another user, so this job ran without it. A job of"
    " theirs may have run at the same time. Have that file removed.",
    "merge_base": "{names[0]} is not an ancestor of {names[1]}, so the search starts at their merge"
    " base, {names[2]}.",
    "untestable_base": "The merge base {names[0]} could not be tested, and the change did not show"
    " from the commits after it. It lies among the untestable ones, or on the branch to"
    " {names[1]}.",
    "other_branch": "The change did not show from the merge base {names[0]}, so it may lie on the"
    " branch to {names[1]}. Search {names[0]}..{names[1]} for the opposite change.",
    "merged_branch": "The change came in with the merge {all}.",
    "reverted": "{names[0]} made this change once, but {names[1]} reverted it.",
    "gradual": "The change from {names[0]} to {names[1]} is gradual: no single step stands out.",
    "unresolved": "{all} differ, but no step between them was confirmed within the budget.",
    "revert_conflict": "No revert proof: {names[0]} does not revert cleanly on {names[1]}.",
    "temporary": "A temporary change lies between {names[0]} and {names[1]}. It is over, so neither"
    " is blamed for it.",
    "remainder": "About {number}% of the change may lie between {names[0]} and {names[1]}."
    " `regbisect resume` searches there.",
    "build_noise": "{all} differ, but no step between them stands out from the differences between"
    " the other builds, so no commit is blamed.",
    "few_builds": "{all} are the only builds, so this step could not be checked against the random"
    " differences between builds, which can reach a few percent.",
    "no_value": "{all} gave no value for `{terms[0]}`, or zero, and was passed over.",
    "chosen_key": "Of the numbers that the command prints, `{terms[0]}` is judged, and higher is"
    " better. `--metric` names another.",
    "out_of_time": "A launch of {all} was still running when `--max-time` ran out, and was ended."
    " It counts in no verdict.",
    "packaging": _BUILDS + " do not, on the same backend. The cause lies in packaging (compiler,"
    " flags or a bundled library), and no commit is to blame.",
    "backend_differs": _BUILDS + " showed no such change. They loaded another backend ({names[0]},"
    " against {names[1]}), so they say nothing about the cause. Install the missing toolchain, or"
    " use --build.",
    "not_reproduced": _BUILDS + " {terms[0]}.",
    # These narrow or weaken the verdict.
    "narrowed": "From {names[0]} to {names[1]}, single launches showed no large slowdown in"
    " {last_work}. Nothing more was tested there.",
    "on_look_alike": "This is measured on the zip's look-alike, which is generated text in the"
    " shape of the reporter's private requests.",
    "cpu_only": "Only `--from {terms[0]}` has every version, and its builds cannot use your GPU.",
    "cpu_build": "No toolchain for your {terms[0]} GPU was found, or the project offers no option"
    " for it, so builds may run on the CPU.",
    "not_offered": "Your version, {all}, is not on offer from {terms[0]}, so it is not measured.",
    "mixed_cuda": "{all} have no build for one CUDA release that your driver runs, so they"
    " differ in that too.",
    "on_the_cpu": "{all} ran on the CPU, as your settings ask. These are no figures of the GPU.",
    "integrated_gpu": "{all} ran on the CPU, since it passes over an integrated GPU by default."
    " `--env OLLAMA_IGPU_ENABLE=1` admits it.",
    "env_not_in_build": "The build does not see {all}: each revision is built once, and only its"
    " launches get what `--vary` and `--config` set. Export a variable to build with it.",
    "client_behind": "In {launches} of {all} our own client fell behind: one request in a hundred"
    " left up to {terms[0]} ms late, which counts in its time. Free a core, or lower the rate.",
    "only_thinking": "No reply of {all} got past its thinking, so the schema or the tools in its"
    " requests were never used, and their speed was not measured. Name a model that can answer at"
    " once.",
    "worker_variables": "The command runs with the variables of the worker, which lacks or has"
    " other values for {all}. If the command reads one, pass it with `--env`.",
    "left_out": "The job skips {work}, because {terms[0]}.",
    "few_rounds": "Because they take long, {work} got too few rounds to show a freeze that is"
    " rare.",
    "only_after_other_work": "The slowdown in {work} did not show in launches that did nothing"
    " else, so it was not followed. It may depend on the work before it.",
    "newly_read": "Of your own settings, {targets[1]} reads {names_only}, which {targets[0]} did"
    " not.",
    "starts_later": "{names[0]} could not run your work, so the job starts at {names[1]}, the"
    " oldest release that was found to.",
    "too_old": "{names[0]} needs release {names[1]} or later, so the comparison starts at"
    " {names[2]} and not at {names[3]}. An older model would reach further back.",
    "layers_on_cpu": "{all} keeps {figures[0]} MB of the model on the CPU while {figures[1]} MB of"
    " GPU memory is free. The option `num_gpu` moves it.",
    "throttling": "The GPU was throttled, by heat or power, under {all}.",
    "page_cache": "The model could not be evicted from the page cache for {all}: loads were warm,"
    " and get no verdict.",
    "other_load": "Other programs kept the processor busy while {versions} ran. Stop them"
    "{terms[0]}.",
    "other_server": "{all} (process {number}) has a model loaded, and may hold the GPU.",
    "revert_ineffective": "Reverting {all} on the new end did not measurably undo the change, so"
    " something else may be, or have become, the cause.",
    "ambiguous": "{names[0]} and {names[1]} each made a step of about the same size, and"
    " {names[2]} undid one of them. No revert showed which, so either may be the cause.",
    # These bar a gain and an all-clear.
    "look_alike": "The zip holds a look-alike of the reporter's requests, which was not shown to"
    " have the change. It can confirm the finding, and cannot refute it.",
    "masked": "The report masks the value of {all}, so it is not set here. `--env` sets it.",
    "masked_requests": "The text of the requests was changed in the zip, where something private"
    " was masked. They can confirm the finding, and cannot refute it. Ask the reporter for their"
    " scenario.",
    "other_metric": "Without a GPU there is no `{terms[0]}`, so `ttft` stands in. It can confirm"
    " the finding, and cannot refute it.",
    "other_model": "The report was measured on {all}, and this on another model. That can confirm"
    " the finding, and cannot refute it.",
    "machines_disagree": "The workers {names[0]} and {names[1]} disagree on `{terms[0]}`:"
    " {terms[1]} against {terms[2]}. The result averages over them.",
    "answers_differ": "The replies of {targets[1]} differ from those of {targets[0]}, as in the"
    " request {names[0]}. Sampling can do that, and `--answers` tests whether the answers differ.",
    "metric_missing": _MISSING,
    "gpu_metric_missing": _MISSING,
    "gpu_unused": "THE GPU WAS NOT USED by {all}: these are CPU figures.",
    "zero": "{all} gave zero for `{terms[0]}`. Check that the benchmark did its work there.",
    "steady_value": "The command always prints the same number, but takes {terms[0]} longer on"
    " {all}. If that number is no measurement, add `--metric wall_time`. If it is, name it with"
    " `--metric`.",
    "same_commit": "{all} are one commit, which is compared with itself. Only `worktree` includes"
    " uncommitted work, and a version means its tag: write refs/heads/NAME for a branch.",
    # This one voids the verdict.
    "copies_differ": "{all} was compared with itself and differed, so this is a false alarm. Its"
    " launches depend on something that we do not control, such as a file that they change.",
}
# In these messages, a term chooses how the sentence ends.
_CHOICES: dict[tuple[Code, str], str] = {
    ("other_load", "threads"): ", or give the server fewer threads (`num_thread`)",
    ("other_load", "no threads"): "",
    ("not_reproduced", "noise"): "were too noisy to tell. Raise --max-rounds",
    ("not_reproduced", "no backend"): "do not. Their logs name no backend to compare",
}
_ENDINGS = {"length": "reached the length limit", "stop": "finished normally"}
# Each entry says what differs, and gives advice.
_DIFFERENCES = {
    "prompt_tokens": (
        "prompt tokens for the same requests",
        "The template or the tokenizer changed.",
    ),
    "output_tokens": ("output tokens for the same requests", "`max_tokens` caps it."),
    "result_lines": ("how many lines of results it prints", "Their means get no verdict."),
    "thinking": ("thinking", 'Pin it with `"think": false` in a raw request.'),
    "gpu_share": ("the share of the model on the GPU", "Pin it with `num_gpu`."),
    "reused_tokens": (
        "the share of prompt tokens that it reuses",
        "It reads again what its cache should keep.",
    ),
    "accepted_drafts": (
        "the share of drafted tokens that it accepts",
        "Drafts that are rejected only cost time.",
    ),
}


def warning(message: Message | Difference) -> WarningInfo:
    if isinstance(message, Difference):
        return _difference(message)
    sentence = message.sentence or _sentence(message)
    return WarningInfo(message.code, sentence, message.about, message.effect)


def _sentence(message: Message) -> str:
    names = [code(text) for text in message.names]
    targets = _names(message.targets)
    figures = [figure(value) for value in message.figures]
    terms = [_CHOICES.get((message.code, term), term) for term in message.terms]
    number = round(sum(message.figures))
    # Someone else's journal may hold fewer values than the sentence needs.
    padding = ["?"] * 4
    return _WORDING[message.code].format(
        all=listing(names + targets),
        versions=distinct(code(target.artifact_label) for target in message.targets),
        work=listing([*map(kind_title, message.names)], 10),
        last_work="".join(map(kind_title, message.names[-1:])),
        names_only=listing(names),
        names=names + padding,
        rest=listing(names[1:]),
        targets=targets + padding,
        figures=figures + padding,
        terms=terms + padding,
        errors=listing([code(error) for error in message.errors], 3),
        first_error="".join(message.errors[:1]).partition("\n")[0],
        number=number,
        launches=count(number, "launch"),
    )


def _names(targets: Sequence[Target]) -> list[str]:
    """A kind of work that all of them share is named only with the last."""
    labels = [code(target.artifact_label) for target in targets]
    places = [in_variant(target.variant) for target in targets]
    if len(set(places)) == 1 and places[0].startswith(" in "):
        return [*labels[:-1], labels[-1] + places[-1]]
    return [label + place for label, place in zip(labels, places, strict=True)]


def _difference(found: Difference) -> WarningInfo:
    old, new = _names((found.old, found.new))
    before = _observed(found.before, found.what)
    after = _observed(found.after, found.what)
    if found.what == "finish_reasons":
        # The server's own words must follow the colon, where `--no-prompts` cuts the message.
        message = (
            f"{new} ends its replies differently from {old}: in a typical launch, {after}."
            f" On {old}, {before}."
        )
    else:
        what, advice = _DIFFERENCES.get(found.what, (found.what, _hint(found)))
        message = f"{new} differs from {old} in {what}: {before} → {after}. {advice}".strip()
    warning_code = found.what.lower().replace(" ", "_")
    return WarningInfo(warning_code, message, found.new.revision.name, found.effect)


def _endings(replies: dict[str, int]) -> str:
    phrases = []
    for reason, number in replies.items():
        ending = _ENDINGS.get(reason, f"ended with {code(reason)}")
        noun = "reply" if number == 1 else "replies"
        phrases.append(f"{number} {noun} {ending}")
    return listing(phrases)


def _observed(seen: Observation, what: str) -> str:
    if isinstance(seen, dict):
        return _endings(seen)
    if isinstance(seen, str):
        return code(seen)
    if isinstance(seen, bool):
        return "on" if seen else "off"
    return f"{seen:.0%}" if what in COUNTS else f"{seen:,.0f}"


def _hint(found: Difference) -> str:
    if found.restoring:
        return f"{code(' '.join(found.restoring))} should set it back. This hint is untested."
    if found.pin:
        pin = code(found.pin) if found.pin.startswith("-") else found.pin
        return f"Pin it with {pin}. This hint is untested."
    return ""
