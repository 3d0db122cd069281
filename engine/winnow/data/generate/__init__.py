"""Fresh problems with worked solutions, in the manner of AMPS. One subject a file."""

import logging
from collections.abc import Iterator
from random import Random
from typing import Any

from winnow.config.files import refuse_unknown
from winnow.config.generate import GenerateConfig
from winnow.data.generate import (
    algebra,
    arithmetic,
    calculus,
    counting,
    geometry,
    linear_algebra,
    number_theory,
)
from winnow.data.generate.base import Maker, Worked
from winnow.errors import InputError
from winnow.records import digest

log = logging.getLogger(__name__)

SUBJECTS: dict[str, dict[str, Maker]] = {
    module.__name__.rpartition(".")[2]: {maker.__name__: maker for maker in module.KINDS}
    for module in (arithmetic, algebra, number_theory, counting, geometry, linear_algebra, calculus)
}

# A problem's hash puts it in a split, one in ten in the test split. This must never change.
_TEST_ONE_IN = 10
# Draws in a row that bring nothing new, after which a kind is used up at that level.
_PATIENCE = {"train": 100, "test": 900}


def generate(config: GenerateConfig) -> Iterator[dict[str, Any]]:
    """Rows that take each kind and level in turn. A larger count starts with the same rows."""
    random, seen = Random(f"{config.split} {config.seed}"), set[int]()
    levels = list(range(config.min_level, config.max_level + 1))
    turns = {kind: random.sample(levels, len(levels)) for kind in _chosen(config.kind)}
    while turns:
        for subject, kind in random.sample(list(turns), len(turns)):
            waiting = turns[subject, kind]
            level = waiting.pop(0)
            worked = _fresh(SUBJECTS[subject][kind], random, level, config.split, seen)
            if worked is None:
                if not waiting:
                    del turns[subject, kind]
                continue
            waiting.append(level)
            yield {
                "problem": worked.problem,
                "solution": "\n".join([*worked.steps, f"Answer: \\boxed{{{worked.answer}}}"]),
                "answer": str(worked.answer),
                "kind": kind,
                "level": level,
                "subject": subject,
            }
            if len(seen) == config.count:
                return
            if len(seen) % 500_000 == 0:
                log.info("%s of %s problems", f"{len(seen):,}", f"{config.count:,}")
    raise InputError(
        f"these kinds and levels hold only about {len(seen):,} different {config.split} problems: "
        "lower --count, or allow more of them"
    )


def _chosen(names: tuple[str, ...]) -> list[tuple[str, str]]:
    kinds = [(subject, kind) for subject, makers in SUBJECTS.items() for kind in makers]
    wanted = [part.strip().replace("-", "_") for name in names for part in name.split(",")]
    refuse_unknown(wanted, {name for pair in kinds for name in pair}, "--kind: no kind or subject")
    return [pair for pair in kinds if not wanted or set(pair) & set(wanted)]


def _fresh(maker: Maker, random: Random, level: int, split: str, seen: set[int]) -> Worked | None:
    for _ in range(_PATIENCE[split]):
        worked = maker(random, level)
        key = int(digest(worked.problem), 16)
        if (key % _TEST_ONE_IN == 0) == (split == "test") and key not in seen:
            seen.add(key)
            return worked
    return None
