"""The Vulkan layer, built into the cache when it is first needed."""

import platform

from regbisect.artifacts.cache import Cache, key_of
from regbisect.execute.probes import vulkan
from regbisect.execute.probes.probe import Unavailable
from regbisect.execute.probes.vulkan import Layer

IN_A_CONTAINER = Layer(why_absent="a server in a container cannot load it")


def built(cache: Cache) -> Layer:
    key = key_of(vulkan.SOURCE.read_text("utf-8"), platform.machine(), platform.libc_ver())
    try:
        return Layer(cache.entry("builds", key, vulkan.NAME, vulkan.build))
    except Unavailable as reason:
        return Layer(why_absent=str(reason))
