"""The problems on which the loop judges its own stages, so that the test set steers nothing."""

import heapq
import logging
import math
from dataclasses import replace

from winnow.data import read_problems
from winnow.errors import InputError
from winnow.records import Problem
from winnow.training.preflight import wording
from winnow.training.settings import Loop

log = logging.getLogger(__name__)

_SHARE, _ENOUGH, _MOST = 0.1, 20, 500
_LARGEST_SHARE = 0.25  # of a small file, so that most of it is still trained on


def validation_problems(loop: Loop, tested: set[str]) -> list[Problem]:
    """Those of --validation, else a share of the training problems that have references.

    `tested` holds the `wording` of each test problem.
    """
    data, named = loop.job.data, loop.config.validation

    def usable(source: str, limit: int | None) -> dict[str, Problem]:
        problems = read_problems(source, replace(data, limit=limit))
        found = {wording(one): one for one in problems if one.reference is not None}
        return {name: one for name, one in found.items() if name not in tested}

    if named:
        if not (found := usable(named, None)):
            raise InputError(f"{named}: --validation needs references, and problems not in --test")
        left = tested | found.keys()
        if all(wording(one) in left for one in read_problems(loop.problems, data)):
            raise InputError(f"{loop.problems}: every problem is also in {named} or {loop.test}")
        return list(found.values())
    sources = filter(None, (loop.problems, loop.config.critic_problems))
    referenced = {source: usable(source, data.limit) for source in sources}
    # The first source of which a tenth is enough, or else the largest.
    source = max(referenced, key=lambda one: min(len(referenced[one]), _ENOUGH / _SHARE))
    found = referenced[source]
    if len(found) < 2:
        log.warning(
            "no problem with a reference can be held out, so the loop cannot notice a stage that "
            "makes the model worse: name some with --validation"
        )
        return []
    least = min(_ENOUGH, math.ceil(_LARGEST_SHARE * len(found)))
    count = min(max(int(_SHARE * len(found)), least), _MOST)
    log.info("%s: %d problems are held out to validate each stage", source, count)
    return [found[name] for name in heapq.nsmallest(count, found)]  # a wording is a hash
