"""Fits the long opening of a survey's deepest work to the context and the speed of the server."""

import math
from collections.abc import Sequence
from dataclasses import replace

from regbisect import scenario as scenarios
from regbisect.domain.journal import Journal
from regbisect.domain.launch import Outcome, completed
from regbisect.domain.messages import Message
from regbisect.domain.target import TargetId
from regbisect.domain.workload import Request
from regbisect.findings import advice
from regbisect.jobs.job import Job
from regbisect.scenario import prefixes

_FULL = 8000  # The opening has so many words, and so at least as many tokens.
_BESIDE = 250  # The tools, the turns and the reply need the room of so many words.
_SHORTEST = 200
_SECONDS, _LOADS = 3, 2  # The opening may take so long to read, or as long as so many loads.


def fit(job: Job) -> None:
    """It goes by the first launch of each end, and comes before any launch of that work."""
    journal, (first, *_) = job.journal, job.journal.plan.groups
    launched = {launch.target for launch in journal.planned_launches}
    if not (deep := [target for target in _deep(journal) if target not in launched]):
        return
    outcomes = completed(
        launch for launch in journal.planned_launches if launch.target in first and not launch.round
    )
    requests = journal.workload(first[0]).requests
    words = min((_words(job, outcome, requests) for outcome in outcomes), default=_SHORTEST)
    has_tools = "tools" not in advice.left_out(journal)
    for target in deep:
        stored = journal.workloads[journal.targets[target].workload]
        assert stored.scenario
        full = scenarios.load(stored.scenario.name).requests
        fitted = tuple(_fitted(request, words, has_tools=has_tools) for request in full)
        if fitted != stored.scenario.requests:
            journal.append(replace(stored, scenario=replace(stored.scenario, requests=fitted)))


def tell_what_was_reached(job: Job) -> None:
    journal = job.journal
    deep = _deep(journal)
    outcomes = completed(launch for launch in journal.planned_launches if launch.target in deep)
    counts = [timing.prompt_tokens or 0 for outcome in outcomes for timing in outcome.timings]
    if not (tokens := max(counts, default=0)):
        return
    context = job.profile.context_in(outcomes[0].facts)
    if tokens >= _FULL:
        why = ""
    elif 2 * tokens > context > 0:
        why = f", as the server's context holds only {context:,}"
    else:
        why = ", as more would take too long here"
    job.tell(Message("depth", terms=(f"{tokens:,} tokens", why)))


def _deep(journal: Journal) -> list[TargetId]:
    """The new end in each kind of deep work."""
    ends = [group[-1] for group in journal.plan.groups if journal.start.spec.shares_launches]
    return [end for end in ends if journal.targets[end].configuration.scenario in scenarios.DEEP]


def _words(job: Job, outcome: Outcome, requests: Sequence[Request]) -> int:
    """A short chat takes more tokens a word than a long text, so this errs on the low side."""
    texts = (text for request in requests for _, text in prefixes.texts(request.body))
    tokens_a_word = max(1, outcome.tokens[0] / sum(len(text.split()) for text in texts))
    context = job.profile.context_in(outcome.facts) or math.inf
    affordable = max(_SECONDS, _LOADS * outcome.loading / 1000) * _tokens_a_second(outcome)
    words = min(_FULL, context / tokens_a_word - _BESIDE, affordable)
    return max(_SHORTEST, int(words))


def _tokens_a_second(outcome: Outcome) -> float:
    """The server's own figure leaves out what each request costs whatever its length."""
    if speed := outcome.values.get("prefill_tps"):
        return speed
    waited = sum(timing.values.get("ttft", 0) for timing in outcome.timings)
    return 1000 * outcome.tokens[0] / waited if waited else 0


def _fitted(request: Request, words: int, *, has_tools: bool) -> Request:
    """It keeps the server's own context, since another one would load the model again."""
    system, *turns = request.body["messages"]
    lines = system["content"].splitlines()
    opening = "\n".join(lines[: len(lines) * words // _FULL])
    options = {name: value for name, value in request.body["options"].items() if name != "num_ctx"}
    body = request.body | {"messages": [system | {"content": opening}, *turns], "options": options}
    if not has_tools:
        body.pop("tools", None)
    return replace(request, body=body)
