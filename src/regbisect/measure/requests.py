"""A workload's requests and start-up flags in one server's terms."""

from regbisect.domain.workload import Body, Scenario, Variant
from regbisect.servers.profile import Profile


def start_flags(profile: Profile, scenario: Scenario, variant: Variant) -> list[str]:
    """Options that Ollama takes with each request, and other servers when they start."""
    options = (scenario.steps[0].body.get("options") or {}) | variant.options
    options |= {"embeddings": True} if scenario.embeds_only else {}
    flags = []
    for name, flag in profile.options.items():
        if name in options and options[name] is not False:
            flags += [flag] if options[name] is True else [flag, str(options[name])]
    return flags


def with_opening(body: Body, number: int) -> Body:
    """Servers reuse the longest prefix that they know, so a new opening defeats the cache."""
    opening = f"{str(number)[::-1]}. "
    for key in ("system", "prompt"):
        if isinstance(body.get(key), str):
            return body | {key: opening + body[key]}
    first, *rest = body.get("messages") or [{}]
    if isinstance(first.get("content"), str):
        return body | {"messages": [first | {"content": opening + first["content"]}, *rest]}
    return body
