"""Tells the user what we changed or skipped in their requests."""

from collections.abc import Iterable

from regbisect.domain.routes import KNOWN
from regbisect.domain.text import code, listing
from regbisect.domain.workload import Remark, RemarkKind, Workload
from regbisect.errors import did_you_mean
from regbisect.scenario.records import TOKENS
from regbisect.scenario.traffic import LONGEST_PAUSE

_WORDING: dict[RemarkKind, str] = {
    "seeded": "`seed: 1` was added, so that every launch generates the same text",
    "unseeded": "{names} takes no seed, so replies may differ in length between launches",
    "pinned": "We fixed {names}, where the scenario does not",
    "yielded": (
        "We did not set {names}, so the value in the model or the server's settings applies, or"
        " else the default"
    ),
    "guessed_route": "The route was taken to be {names}",
    "data_set": (
        f"Each {{names}} row is a chat up to its last question, with a reply of {TOKENS} tokens"
    ),
    "trace": "The trace gives only lengths, so each prompt is generated text of about that length",
    "prompts": f"Each prompt is a chat of its own, with a reply of {TOKENS} tokens",
    "status": "Passed over, as it only asks for the server's state: {names}",
    "managing": "Passed over, as it manages models: {names}",
    "loading": "A request that only loads the model was passed over; every launch loads it first",
    "failed": "Passed over, as the server had refused it: {names}",
    "not_a_request": "Passed over, as it asks for no inference: {names}",
    "not_read": "Passed over, as it runs a program; `regbisect record FILE -- COMMAND` captures it",
    "masked": "A part of the requests' text is masked in the zip",
    "not_json": "Passed over, as its body holds NaN or Infinity, which JSON lacks: {names}",
    "unwritten": "Some requests were served and could not be written: {names}",
    # Only stored journals hold this remark, since such a request is refused.
    "earlier_reply": (
        "`previous_response_id` names a reply that a fresh server never gave, so it will refuse"
        " this request. Put the earlier turns into `input`"
    ),
    "comment": "A comment was passed over",
    "unclear": "Passed over, as it is neither a request nor a plain `ollama stop`",
    "left_out": "A row's {names} is not sent",
    "headers": "Headers and credentials are not sent",
    "query": "A query string is not sent",
    "secret_keys": "Left out of the bodies, as a credential: {names}",
    "cut_off": "The client stopped reading a reply from {names}; a replay reads it to its end",
    "moved_file": "{names} was read from the scenario's own folder",
    "timed_call": "Only the latency of {names} is measured",
    "long_pause": f"A longer pause was shortened to {LONGEST_PAUSE} s",
    "idle": "Ollama's model is unloaded if its keep-alive is shorter than a pause of {names}",
    "waits_for_all": "A request waits for those in the background too",
    "unknown_option": "Sent as written, though Ollama knows no option {names}",
    "misplaced": "Sent as written, though Ollama ignores {names} outside `options`",
    "cut": "A # starts a comment and ends the text before it; quote the text to keep the rest",
    "default_model": "A request without a model goes to {names}",
    "one_model": "`--model` takes the place of {names}",
    "opening": "Each request opens with a new number, which defeats the prompt cache",
    "unsent": "Not sent, as this server's API has no place for it: {names}",
    "translated": "Translated for this server: {names}",
    "usage": "`stream_options.include_usage` was added, so that the server counts the tokens",
    "as_flags": "Given to the server as a flag when it starts: {names}",
}


def worded(remarks: Iterable[Remark]) -> list[str]:
    return list(dict.fromkeys(_sentence(remark) for remark in remarks))


def of(workload: Workload) -> list[Remark]:
    """Returns the remarks that still hold once the server and the model are known."""
    if not workload.scenario:
        return list(workload.remarks)
    given = {*workload.chosen, *workload.configuration.options}
    # Requests are translated only for other servers, to which Ollama's options mean nothing.
    is_translated = any(remark.kind == "translated" for remark in workload.remarks)
    kept = []
    for remark in workload.scenario.remarks:
        if is_translated and remark.kind in ("unknown_option", "misplaced"):
            continue
        if remark.kind == "seeded" and "seed" in given:
            continue
        if remark.kind != "pinned":
            kept.append(remark)
        # Our fixed values do not apply to the options that the user chose.
        elif names := tuple(name for name in remark.names if name not in given):
            kept.append(Remark(remark.kind, remark.lines, names))
    return [*kept, *workload.remarks]


def _sentence(remark: Remark) -> str:
    names = listing([code(name) for name in remark.names], 8)
    text = _WORDING[remark.kind].format(names=names).rstrip(": ")
    if remark.lines:
        noun = "lines" if len(remark.lines) > 1 else "line"
        text += f" ({noun} {listing([str(line) for line in remark.lines])})"
    sentences = [f"{text}."]
    if remark.kind == "unknown_option":
        sentences += _suggestions(remark.names)[:3]
    return " ".join(sentences)


def _suggestions(options: Iterable[str]) -> list[str]:
    """Suggests known options for misspelt ones. Ollama's `max_tokens` is called `num_predict`."""
    hints = [did_you_mean(name.replace("max_tokens", "num_predict"), KNOWN) for name in options]
    return [hint for hint in hints if hint.startswith("Did")]
