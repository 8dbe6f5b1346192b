"""One line on where a job stands."""

from collections.abc import Callable, Sequence

from regbisect.domain.launch import Arm
from regbisect.domain.text import count, duration, figure
from regbisect.stats.belief import Belief
from regbisect.stats.rounds import Standing

Label = Callable[[str], str]
_STAGES = {"ends": "Checking the ends, round", "revert": "Revert proof, round"}


def of_rounds(standing: Standing, label: Label) -> str:
    budget = standing.budget
    by_rounds = standing.seconds / standing.rounds * (budget.rounds - standing.rounds)
    left = max(0, min(by_rounds, budget.seconds - standing.seconds))
    title = f"{_STAGES.get(standing.stage.split()[0], 'Round')} {standing.rounds}"
    contrasts = [each for assessment in standing.assessments for each in assessment.overall]
    if not contrasts:
        return title
    largest = max(
        contrasts, key=lambda each: (each.changed, abs(each.estimate) / each.gauge.margin)
    )
    metric, change = largest.gauge.metric, largest.gauge.natural(largest.estimate)
    size = f"{figure(change)}×" if largest.gauge.relative else f"{change:+.3g} {metric.unit}"
    name = " ".join(filter(None, [label(largest.new.target), largest.new.variant]))
    state = largest.verdict if largest.changed else "so far"
    return f"{title}: {name} {metric.name} {size} {state}; at most {duration(left)} left"


def of_search(belief: Belief, line: Sequence[Arm], label: Label, noun: str) -> str:
    before, last = belief.credible(0.95)
    chances = belief.by_position()
    leaders = sorted(range(before + 1, last + 1), key=lambda at: -chances[at])[:3]
    suspects = ", ".join(f"{label(line[at].target)} {chances[at]:.0%}" for at in leaders)
    span = f"{label(line[before].target)}..{label(line[last].target)}"
    return f"{count(last - before, noun)} left in {span}; suspects: {suspects}"
