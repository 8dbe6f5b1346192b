"""Words what a log or the running server showed without a trial, and what they could not show."""

from collections import defaultdict

from regbisect.domain.result import Diagnosis, DiagnosisCode, Installation, Live, Result, Sign
from regbisect.domain.text import code, count, duration, figure, listing
from regbisect.report.text import words

SENTENCES: dict[Sign, str] = {
    "layers": "{on_cpu} of the model's {layers} layers run on the CPU",
    "asked_layers": "{on_cpu} of the model's {layers} layers run on the CPU, because `num_gpu`"
    " asks for that",
    "experts": "The experts of {on_cpu} of the model's {layers} layers are in the system's memory",
    "overrides": "Some of the model's tensors are kept on the CPU, although every layer counts as"
    " on the GPU",
    "bytes": "{on_cpu_mb} MB of the model's {megabytes} MB are in the system's memory",
    "no_layer": "The server found a GPU but did not use it",
    "integrated": "The server passed over the integrated GPU, as it does by default",
    "discovery": "The server's discovery of the GPU failed or timed out",
    "lost": "The GPU was lost: the server no longer finds the one that it used before",
    "no_bytes": "This machine has a GPU, and no part of the model is on it",
    "idle_loads": "The model is unloaded when it idles. It was loaded {loads} times for {requests}"
    " requests",
    "short_keep_alive": "The model is unloaded after only {keep_alive} without a request",
    "asleep": "The server has gone to sleep, so the next request waits for the model to load",
    "reloads": "Models are loaded again and again: {loads} times for {requests} requests",
    "contexts": "The model was loaded {loads} times for {requests} requests, and its context keeps"
    " changing, between {smallest} and {largest} tokens",
    "growing_reads": "{rereads} of {requests} requests each read more of a prompt than the one"
    " before, about {tokens} tokens, as a chat does that misses the cache",
    "sliding_window": "{rereads} of {requests} requests read about {tokens} cached tokens again,"
    " because the model has a sliding window",
    "hybrid": "{rereads} of {requests} requests read about {tokens} cached tokens again, because"
    " such a hybrid model can resume only from a checkpoint",
    "nothing_reused": "{rereads} of {requests} requests reused nothing of a cached prompt of their"
    " own length, and read about {tokens} tokens each",
    "counted_reuse": "The server read a prompt of {tokens} tokens again when it came twice",
    "timed_reuse": "A prompt of {tokens} tokens took as long the second time as the first, so it is"
    " not cached",
    "shifts": "{overruns} overran the context, which shifted {times}",
    "cuts": "Prompts are longer than the context, and are cut. The log tells of {cuts}",
    "drafts": "Only {percent}% of {drafted} drafted tokens are accepted",
    "preempted": "Requests were preempted {preempted} times for lack of cache, and began again",
    "waiting": "Up to {waiting} requests wait in the server's queue",
    "full_cache": "Up to {waiting} requests wait, and the cache is full, at {percent}%",
    "deferred": "Requests wait in a queue: {deferred} times no slot was free",
    "overlaps": "Requests wait in a queue, because {at_once} come at once and the server takes"
    " {slots} at a time",
    "one_slot": "Requests wait in a queue, because {at_once} come at once and the server holds this"
    " family of models to one at a time",
    "waits": "Requests wait in a queue: {waited} of {probes} probes waited for others, about {wait}"
    " each",
    "silence": "The server did not answer a small request within {wait}, so it is busy with"
    " others, or very slow",
}
_FIND_THE_CHANGE = (
    "Look for something near the start of the prompt that changes, such as a time."
    " `regbisect record` finds it."
)
HINTS: dict[Sign, str] = {
    "reloads": "Send the same options in every request, send no short `keep_alive`, and use models"
    " that fit together.",
    "contexts": "Send the same `num_ctx` in every request.",
    "growing_reads": _FIND_THE_CHANGE,
    "hybrid": "Keep each earlier turn exactly as it was sent, and try the newest release.",
    "nothing_reused": f"{_FIND_THE_CHANGE} If nothing does, use a model without a sliding window.",
    "one_slot": "More slots do not help, so send fewer requests at once, or use another model.",
    "asked_layers": "Take it out of your client's options or the Modelfile.",
    "no_layer": "Take away any setting of yours that limits its layers, and free the GPU's memory.",
    "lost": "Check the driver, and then restart the server.",
    "discovery": "Check the driver, and then restart the server.",
}
# A setting's price is told beside it, since it was not measured.
PRICES: dict[DiagnosisCode, str] = {
    "queueing": "More slots take more memory, or each gets less of the context.",
    "layers_on_cpu": "That helps only if the model then fits on the GPU.",
    "context_shift": "That takes more memory.",
    "prompt_truncated": "That takes more memory.",
    "cache_lost": "That may take more memory.",
}
_TIMES = ("keep_alive", "load", "wait")
_SPEEDS = {
    "ttft": "takes {} ms to its first token",
    "decode_tps": "generates {} tokens a second",
    "prefill_tps": "reads {} prompt tokens a second",
}


def counts(diagnosis: Diagnosis) -> dict[str, str]:
    """Returns the values for a sentence. A count that a stored diagnosis lacks reads as "?"."""
    known = {name: f"{number:,}" for name, number in diagnosis.seen.items()}
    return defaultdict(lambda: "?", known)


def sentence(diagnosis: Diagnosis) -> str:
    """Words the symptom together with its evidence."""
    assert diagnosis.sign
    seen = diagnosis.seen
    values = counts(diagnosis)
    values |= {name: duration(seen[f"{name}_ms"] / 1000) for name in _TIMES if f"{name}_ms" in seen}
    replies = seen.get("replies", 1)
    values["overruns"] = "One reply" if replies == 1 else f"{replies:,} replies"
    values["times"] = count(seen.get("shifts", 0), "time")
    values["cuts"] = count(seen.get("requests", 0), "cut")
    text = SENTENCES[diagnosis.sign].format_map(values)
    if diagnosis.sign == "idle_loads" and "load" in values:
        text += f", for {values['load']} each"
    if diagnosis.sign == "idle_loads" and "keep_alive" in values:
        text += f", after pauses of over {values['keep_alive']}"
    if diagnosis.values:
        text = f"The model {code(diagnosis.values[0])} was loaded before the last one. {text}"
    if diagnosis.code == "gpu_unused" and "layers" in seen:
        text += f", and 0 of the model's {values['layers']} layers are on the GPU"
    return f"{text} ({words.unquoted(diagnosis.when)} in the log)" if diagnosis.when else text


def speed(live: Live, own: Installation | None, title: str) -> str:
    """Says which server was examined, and how fast it is now."""
    server = (title or "server") + (f" {code(own.version)}" if own and own.version else "")
    where = f" at {code(own.url)}" if own and own.url else ""
    if not live.model:
        return f"That is your {server}{where}."
    text = f"Your {server}{where} has {code(live.model, 80)} loaded{_placed(live.gpu_share)}."
    known = [name for name in _SPEEDS if name in live.values]
    if speeds := [_SPEEDS[name].format(figure(live.values[name])) for name in known]:
        text += f" In {count(live.probes, 'small request')}, it {listing(speeds)}."
    if live.cached_tokens:
        text += f" It reuses a cached prompt of {live.cached_tokens:,} tokens."
    return text


def _placed(gpu_share: float | None) -> str:
    if gpu_share is None:
        return ""
    return f", {gpu_share:.0%} on the GPU" if gpu_share else ", on the CPU"


def unseen(result: Result) -> list[str]:
    return [f"Not seen: {what}, because {why}." for what, why in result.unseen.items()]
