"""Fits the long opening of a survey's deepest work to the context and the speed of the server."""

import math
from dataclasses import replace

from regbisect import scenario as scenarios
from regbisect.domain.journal import Journal
from regbisect.domain.launch import Outcome, completed
from regbisect.domain.messages import Message
from regbisect.domain.target import TargetId
from regbisect.domain.workload import Request
from regbisect.jobs.job import Job
from regbisect.scenario import prefixes
from regbisect.search.trial import Group

_FULL = 8000  # The whole opening has this many words, and at least as many tokens.
_BESIDE = 250  # The tools, the turns and the reply need room for this many words.
_FILLED = 0.9  # A request and its reply may fill this share of the context.
_SHORTEST = 200
_SECONDS, _LOADS = 3, 2  # Reading the opening may take these seconds, or as long as these loads.


def first_groups(job: Job) -> list[Group]:
    """Returns the work of the first launches: the chat, and what shows how deep to go."""
    first = job.journal.plan.groups[0]
    gauges = [_group_of(job, kind) for kind in ("long-prompt", "tools") if job.spec.shares_launches]
    return list(dict.fromkeys([first, *filter(None, gauges)]))


def fit(job: Job) -> None:
    """The fit goes by each end's first launch, and comes before any launch of the deep work."""
    journal = job.journal
    launched = {launch.target for launch in journal.planned_launches}
    if not (deep := [target for target in _deep(journal) if target not in launched]):
        return
    chats = journal.plan.groups[0]
    gauges = _group_of(job, "long-prompt") or chats
    limits = [_words(job, chat, gauge) for chat, gauge in zip(chats, gauges, strict=True)]
    words = min(filter(None, limits), default=_SHORTEST)
    callers = _group_of(job, "tools")
    has_tools = bool(callers) and all(journal.first_outcome(end) for end in callers)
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
    within = f", in a context of {context:,}" if context else ""
    job.tell(Message("depth", terms=(f"{tokens:,} tokens{within}",)))


def _deep(journal: Journal) -> list[TargetId]:
    """Returns the new end in each kind of deep work."""
    ends = [group[-1] for group in journal.plan.groups if journal.start.spec.shares_launches]
    return [end for end in ends if journal.targets[end].configuration.scenario in scenarios.DEEP]


def _group_of(job: Job, kind: str) -> Group:
    """Returns an empty group if the job leaves that work out."""
    groups = job.journal.plan.groups
    return next((group for group in groups if job.journal.kind_of_work(group[0]) == kind), ())


def _words(job: Job, chat: TargetId, gauge: TargetId) -> int | None:
    """The chat's launch has the time of the load. Returns None if either launch failed."""
    loaded, read = job.journal.first_outcome(chat), job.journal.first_outcome(gauge)
    if not (loaded and read):
        return None
    bodies = [request.body for request in job.journal.workload(gauge).requests]
    sent = sum(len(text.split()) for body in bodies for _, text in prefixes.texts(body))
    tokens_a_word = max(1, read.tokens[0] / sent)
    room = _FILLED * job.profile.context_in(read.facts) or math.inf
    seconds = max(_SECONDS, _LOADS * loaded.loading / 1000)
    seconds = min(seconds, job.spec.launch.timeout / 4)  # Reading slows down with depth.
    tokens = min(room, seconds * _tokens_a_second(read))
    return max(_SHORTEST, int(min(_FULL, tokens / tokens_a_word - _BESIDE)))


def _tokens_a_second(outcome: Outcome) -> float:
    """The server's own figure leaves out what each request costs whatever its length."""
    if speed := outcome.values.get("prefill_tps"):
        return speed
    waited = sum(timing.values.get("ttft", 0) for timing in outcome.timings)
    return 1000 * outcome.tokens[0] / waited if waited else 0


def _fitted(request: Request, words: int, *, has_tools: bool) -> Request:
    """The request keeps the server's own context, since another would load the model again."""
    system, *turns = request.body["messages"]
    lines = system["content"].splitlines()
    opening = "\n".join(lines[: len(lines) * words // _FULL])
    options = {name: value for name, value in request.body["options"].items() if name != "num_ctx"}
    body = request.body | {"messages": [system | {"content": opening}, *turns], "options": options}
    if not has_tools:
        body.pop("tools", None)
    return replace(request, body=body)
