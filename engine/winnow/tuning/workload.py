"""What the contenders sample: the user's prompts, and for long samples a start part-way through.

A race is far shorter than one long sample. From empty, it would never see the full cache that
such a job spends its time on.
"""

import itertools
import random
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from winnow.config.generate import GenerateConfig
from winnow.config.job import Job
from winnow.data import read_problems
from winnow.data.generate import generate
from winnow.errors import InputError
from winnow.model.chat import Chat
from winnow.records import Problem
from winnow.sampling.text import resolve
from winnow.sampling.tuned import LONG
from winnow.selection.prompts import prompt_for
from winnow.stages import Draw, Request
from winnow.store import Run, is_run

_PROBLEMS = 256
_SAMPLES = 512  # of an earlier run
_SIBLINGS = 16
_MADE_UP_SHARE = 0.4  # of the limit on tokens: the length of a long sample, where none is known


@dataclass(frozen=True)
class Workload:
    job: Job
    problems: list[Problem]
    texts: list[list[str]]  # for each problem, whole samples; only for long ones
    about: str

    def requests(self, seed: int) -> Iterator[Request]:
        """Without end. Each has a name and seeds of its own."""
        chance, job = random.Random(seed), self.job
        chat, limit = Chat.of(job.engine), resolve(job.decoding).max_tokens
        for number in itertools.count(seed << 32):
            at = chance.randrange(len(self.problems))
            draws = [Draw(index, chance.getrandbits(63)) for index in range(_SIBLINGS)]
            if self.texts:
                starts = (
                    ids[: chance.randrange(min(len(ids), limit) or 1)]
                    for ids in chat.encode(self.texts[at])
                )
                # The length is fixed, or a model might end a text that it did not write at once.
                draws = [
                    Draw(d.index, d.seed, min(len(s) + LONG, limit), s)
                    for d, s in zip(draws, starts, strict=False)
                ]
            prompt = prompt_for(self.problems[at], job.prompt)
            yield Request(str(number), prompt, draws, job.decoding, stream=bool(self.texts))


def workload(source: str | None, job: Job) -> Workload:
    limit = resolve(job.decoding).max_tokens
    if source is not None and is_run(source):
        return _from_run(Run(source), job, long=limit > LONG)
    rows = list(itertools.islice(generate(GenerateConfig()), _PROBLEMS))
    problems = [Problem(str(number), row["problem"]) for number, row in enumerate(rows)]
    if source is not None:
        problems = list(itertools.islice(read_problems(source, job.data), _PROBLEMS))
    about = source or "generated problems"
    if limit <= LONG:
        return Workload(job, problems, [], about)
    chance, solutions = random.Random(0), [row["solution"] for row in rows]
    each = np.mean([len(ids) for ids in Chat.of(job.engine).encode(solutions)])
    count = int(_MADE_UP_SHARE * limit / each) + 1
    texts = [
        ["\n\n".join(chance.choices(solutions, k=count)) for _ in range(_SIBLINGS)]
        for _ in problems[:16]
    ]
    return Workload(
        job,
        problems[:16],
        texts,
        f"{about}, with made-up samples (an earlier run would give more realistic ones)",
    )


def _from_run(run: Run, job: Job, long: bool) -> Workload:
    outcomes = run.outcomes()
    owners, rows = (np.asarray(outcomes[name]) for name in ("problem", "row"))
    if not len(owners):
        raise InputError(f"{run.path} holds no samples yet")
    positions = np.random.default_rng(0).permutation(np.unique(owners))
    positions = positions[: _SAMPLES // _SIBLINGS if long else _PROBLEMS]
    own_rows = [rows[owners == position][:_SIBLINGS] for position in positions] if long else []
    texts = [[one.full_text for one in run.candidates(some)] for some in own_rows]
    return Workload(job, list(run.problems(positions)), texts, str(run.path))
