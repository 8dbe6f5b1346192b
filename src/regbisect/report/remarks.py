"""What we changed in the user's requests, or passed over, in words."""

from collections.abc import Iterable

from regbisect.domain.options import KNOWN
from regbisect.domain.remarks import Kind, Remark
from regbisect.domain.text import code, listing
from regbisect.domain.workload import Workload
from regbisect.errors import did_you_mean
from regbisect.scenario.records import TOKENS
from regbisect.scenario.traffic import LONGEST_PAUSE

_WORDING: dict[Kind, str] = {
    "seeded": "`seed: 1` was added, so that every launch generates the same text",
    "unseeded": "{names} takes no seed, so replies may differ in length between launches",
    "pinned": "Where the scenario sets none, {names} got our fixed values",
    "yielded": (
        "Your own choice of {names}, in the model or the server's settings, or else its"
        " default, holds"
    ),
    "guessed_route": "The route was taken to be {names}",
    "data_set": (
        f"Each {{names}} row is a chat up to its last question, with a reply of {TOKENS} tokens"
    ),
    "prompts": f"Each prompt is a chat of its own, with a reply of {TOKENS} tokens",
    "status": "Passed over, as it only asks for the server's state: {names}",
    "managing": "Passed over, as it manages models: {names}",
    "loading": "A request that only loads the model was passed over; every launch loads it first",
    "failed": "Passed over, as the server had refused it: {names}",
    "not_a_request": "Passed over, as it asks for no inference: {names}",
    "not_read": "Passed over, as it runs a program; `regbisect record FILE -- COMMAND` captures it",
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
    return [*dict.fromkeys(map(_sentence, remarks))]


def of(workload: Workload) -> list[Remark]:
    """All that hold once the server and the model are known."""
    own = workload.scenario.remarks if workload.scenario else ()
    given = {*workload.chosen, *workload.configuration.options}
    kept = []
    if any(remark.kind == "translated" for remark in workload.remarks):  # so it is not Ollama
        own = tuple(remark for remark in own if remark.kind not in ("unknown_option", "misplaced"))
    for remark in own:
        names = tuple(name for name in remark.names if remark.kind != "pinned" or name not in given)
        if (names or remark.kind != "pinned") and not (remark.kind == "seeded" and "seed" in given):
            kept.append(Remark(remark.kind, remark.lines, names))
    return [*kept, *workload.remarks]


def _sentence(remark: Remark) -> str:
    text = _WORDING[remark.kind].format(names=listing([*map(code, remark.names)], 8)).rstrip(": ")
    if remark.lines:
        text += f" (line{'s' * (len(remark.lines) > 1)} {listing([*map(str, remark.lines)])})"
    hints = (
        did_you_mean(name.replace("max_tokens", "num_predict"), KNOWN) for name in remark.names
    )
    meant = [hint for hint in hints if hint.startswith("Did") and remark.kind == "unknown_option"]
    return " ".join([f"{text}.", *meant[:3]])
