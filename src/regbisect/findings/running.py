"""Joins what the running server's log, its answers and its settings say into one diagnosis."""

import math
from dataclasses import replace

from regbisect.domain import settings
from regbisect.domain.records import Diagnosed
from regbisect.domain.result import LAYERS, REQUESTS, SETUP, Advice, Diagnosis
from regbisect.findings import live
from regbisect.findings.observed import Observer
from regbisect.servers.own.server import OwnServer
from regbisect.servers.profile import Profile

_MAY_BE_ASKED_FOR = ("layers", "overrides", "bytes", "no_layer", "no_bytes")


def of(
    from_log: Diagnosed, sighting: live.Sighting, server: OwnServer, profile: Profile
) -> Diagnosed:
    """The log comes first, since it tells of the user's own requests."""
    facts = from_log.logs[-1].facts if from_log.logs else {}
    seen = live.of(sighting, Observer(profile, "live", facts))
    model = sighting.model
    found = list(from_log.diagnoses)
    if model and 0 < model.size == model.size_vram:
        # The log's spill was that of a model which has gone since.
        found = [diagnosis for diagnosis in found if diagnosis.code != "layers_on_cpu"]
    logged_codes = {diagnosis.code for diagnosis in found}
    found += [diagnosis for diagnosis in seen.diagnoses if diagnosis.code not in logged_codes]
    diagnoses = [with_own_settings(diagnosis, server, profile) for diagnosis in found]
    unseen = seen.unseen | _still_unseen(from_log, sighting)
    return replace(seen, diagnoses=tuple(diagnoses), logs=from_log.logs, unseen=unseen)


def with_own_settings(diagnosis: Diagnosis, server: OwnServer, profile: Profile) -> Diagnosis:
    """A setting of the user's own may be what keeps the model off the GPU."""
    if diagnosis.sign not in _MAY_BE_ASKED_FOR:
        return diagnosis
    layers = diagnosis.seen.get("layers", math.inf)
    given = {name: server.setting([name]) for name in profile.gpu_limits}
    limits = [name for name, value in given.items() if value and _is_a_limit(value, layers)]
    if not limits:
        return diagnosis
    words = tuple(word for name in limits for word in (settings.WITHOUT, name))
    return replace(diagnosis, cause=", ".join(limits), remedy=Advice("set", "", words))


def _is_a_limit(value: str, layers: float) -> bool:
    """Users ask for all layers with a large number, or with a word."""
    return int(value) < layers if value.isdigit() else value not in ("all", "auto", "-1")


def _still_unseen(from_log: Diagnosed, sighting: live.Sighting) -> dict[str, str]:
    """Leaves out what the server has told in another way."""
    told = [SETUP, REQUESTS]
    if sighting.probed.short:
        told.append("a queue")
    if sighting.counters:
        told.append("preemption")
    if sighting.model and sighting.model.size:
        told.append(LAYERS)
    return {what: why for what, why in from_log.unseen.items() if what not in told}
