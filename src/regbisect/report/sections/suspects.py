"""Lists the commits that a ranking suspects. None of them is confirmed."""

from regbisect.domain.result import Ranking, Result, Suspect
from regbisect.domain.target import short
from regbisect.domain.text import code, count, listing
from regbisect.report.render.document import Block, Bullets, Heading, Link, Paragraph
from regbisect.report.text import words


def blocks(result: Result) -> list[Block]:
    if not (ranking := result.ranking):
        return []
    opening = Paragraph(" ".join([_opening(result, ranking), *_limits(result, ranking)]))
    listed = [Bullets([*map(_described, result.suspects)])] if result.suspects else []
    return [Heading("Suspects, not confirmed"), opening, *listed]


def in_brief(result: Result) -> list[str]:
    if not (ranking := result.ranking):
        return []
    if not result.suspects:
        return [_opening(result, ranking)]
    named = listing([_with_chance(suspect) for suspect in result.suspects[:3]])
    among = f"Of {count(ranking.commits, 'commit')}"
    if _is_alone(ranking):
        return [f"The only commit or merge between the two is {named}, which was not built."]
    if len(result.suspects) == 1:
        return [f"{among}, the first suspect is {named}. It is not confirmed."]
    return [f"{among}, the first suspects are {named}. None is confirmed."]


def _opening(result: Result, ranking: Ranking) -> str:
    old, new = words.name(result, ranking.previous), words.name(result, ranking.target)
    if _is_alone(ranking):
        return (
            f"This is the only commit or merge from {old} to {new}. It was not built and measured."
        )
    among = f"the {count(ranking.commits, 'commit')} from {old} to {new}"
    if not result.suspects:
        return f"Nothing that the two sides show points at any of {among}."
    return (
        f"Of {among}, these fit best what the two sides show. None was built and measured, and"
        " the chances are rough."
    )


def _is_alone(ranking: Ranking) -> bool:
    return ranking.commits == 1 and not ranking.has_branched


def _limits(result: Result, ranking: Ranking) -> list[str]:
    limits = []
    if ranking.has_branched:
        old = words.name(result, ranking.previous)
        limits.append(f"The cause may also be the loss of a commit that only {old} has.")
    if not (ranking.has_profile or _is_alone(ranking)):
        limits.append("No profile could be used, so only the logs, defaults and counts weigh in.")
    if ranking.unread:
        limits.append(
            f"GitHub's limit left {count(ranking.unread, 'commit')} with only a subject to go by;"
            " git or `GITHUB_TOKEN` lifts that."
        )
    return limits


def _described(suspect: Suspect) -> str | Link:
    commit = code(short(suspect.target))
    subject = code(suspect.subject, 100) if suspect.subject else ""
    rest = " ".join([words.joined(_chance(suspect), subject) + ".", *suspect.reasons])
    return Link(commit, suspect.url, rest) if suspect.url else f"{commit} {rest}"


def _with_chance(suspect: Suspect) -> str:
    return words.joined(code(short(suspect.target)), _chance(suspect))


def _chance(suspect: Suspect) -> str:
    """Even the only commit is not certain, since the cause may lie in the packaging."""
    return "" if suspect.chance >= 1 else f"({max(suspect.chance, 0.01):.0%})"
