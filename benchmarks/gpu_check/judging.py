"""Holds the onsets against the known times. It reads only what was saved."""

from statistics import fmean, stdev

from regbisect.execute.probes import onset
from regbisect.execute.probes.probe import Window

FEWEST_HELD = 0.9  # An interval can miss when the system holds up a process.


def judge(name, recorded):
    """Prints what one kind of work showed, and returns whether it passed."""
    print(f"\n{name}, on {recorded['device']}")
    requests = recorded["requests"]
    verdicts = [judge_starts(requests)]
    if verdicts[0]:
        verdicts += [judge_probe(*probe, requests) for probe in recorded["probes"].items()]
    return all(verdicts)


def judge_starts(requests):
    """The noted moments are the truth for the probes, so they are checked first."""
    lateness = [
        1000 * (request["began"] - request["sent"] - request["delay"])
        for request in requests
        if request["began"]
        and request["sent"] + request["delay"] <= request["began"] <= request["output"]
    ]
    print(
        f"  {len(lateness)} of {len(requests)} noted starts lie between the delay's end and the"
        " first output."
    )
    if lateness:
        print(f"  They come {min(lateness):.1f} to {max(lateness):.1f} ms after the delay's end.")
    return len(lateness) == len(requests)


def judge_probe(name, probe, requests):
    if probe["failure"]:
        print(f"  {name} gives no onset: {probe['failure']}.")
        return False
    samples = [onset.Sample(*reading) for reading in probe["readings"]]
    window = Window(*probe["window"]) if probe["window"] else None
    lag = onset.lag(samples, window)
    errors, misses = [], []
    for request in requests:
        sent, began = request["sent"], request["began"] - request["sent"]
        found = onset.onset(samples, sent, request["finished"], lag, windowed=bool(window))
        if isinstance(found, str):
            misses.append(f"A start at {1000 * began:.0f} ms was missed: {found}.")
            continue
        errors.append(1000 * (fmean(found) - began))
        if not found[0] <= began <= found[1]:
            interval = f"{1000 * found[0]:.0f} to {1000 * found[1]:.0f} ms"
            misses.append(f"A start at {1000 * began:.0f} ms was measured as {interval}.")
    held = len(requests) - len(misses)
    print(f"  {name}: {held} of {len(requests)} intervals hold the start.")
    print(f"    A reading lags by up to {1000 * lag:.0f} ms.")
    if len(errors) > 1:
        print(
            f"    The midpoints err by {fmean(errors):+.0f} ms, deviation {stdev(errors):.0f} ms."
        )
    for miss in misses:
        print(f"    {miss}")
    return held >= FEWEST_HELD * len(requests)
