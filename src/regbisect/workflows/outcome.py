"""What a result means to a script."""

from regbisect.domain.result import Result

DONE, WORSE, INCONCLUSIVE, NOTHING_MEASURED = 0, 1, 3, 4


def exit_code(result: Result, *, check: bool) -> int:
    primary = [each for each in result.comparisons if each.primary] or result.requests
    worse = any(each.verdict == "worse" for each in (*primary, *result.steps))
    if check and (worse or result.untestable):
        return WORSE
    if not primary:
        # A run that shows one version to work and another to crash has done its job.
        return (
            DONE
            if result.kind == "run" and result.setups and result.untestable
            else NOTHING_MEASURED
        )
    undecided = any(
        each.verdict == "inconclusive" and not each.below_resolution for each in primary
    )
    undecided |= any(each.code == "metric_missing" for each in result.warnings)
    return INCONCLUSIVE if check and undecided else DONE
