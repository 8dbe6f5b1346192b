"""Where a launch is dear, an investigation spends few."""

import json

import pytest

from regbisect.domain.launch import processes
from regbisect.jobs.storage.journals import Stored
from tests.support.github import release
from tests.support.world import lines_of, posix, regbisect

pytestmark = posix
FAST = {"delay": 0.2, "per_token": 0.02, "load": 20, "tokens": 8, "reads": 2000, "help": "usage"}
SLOW = FAST | {"delay": 0.6}


def investigate(github, *behaviours, last=None, options=()):
    release(github, *behaviours)
    versions = f"0.1.0..0.{last or len(behaviours)}.0"
    return regbisect("investigate", "--from", "release", "--versions", versions, *options)


def show(ran):
    print(ran.stderr, ran.stdout)
    import collections

    print(
        collections.Counter((l.stage.phase, l.stage.kind) for l in ran.launches if not l.is_shared)
    )


def test_a(github):
    show(investigate(github, *[FAST] * 7, *[SLOW] * 5))


def test_b(github):
    show(investigate(github, FAST, FAST))


def test_c(github):
    show(investigate(github, FAST, FAST, *[FAST | {"slow_beyond": 5000}] * 3, FAST, last=4))
