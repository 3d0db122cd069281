"""Small runs written through the real store, for tests of reports and pages."""

import random

from winnow.records import Candidate, Check, Failure, Problem, Score
from winnow.store import RunWriter

RIGHT = "right"


def write_run(path, pools, *, scorers=None, job=None, texts=None, model="sampler"):
    """`pools` has a list of answers for each problem; `scorers` maps a name to a like list.

    An answer is RIGHT, other text, None for no answer, "?" for undecided, or a Failure to draw.
    A score is a number, a Failure, or None for one never made. Sample i has 100 + i tokens.
    """
    with RunWriter(path) as writer:
        writer.manifest.job, writer.manifest.checker = job or {}, "checker"
        writer.manifest.sampling = {"model": {"name": model}}
        writer.save_manifest()
        texts = texts or [f"Problem {p}" for p in range(len(pools))]
        problems = [Problem(f"p{p}", text, RIGHT, {"level": p % 2}) for p, text in enumerate(texts)]
        writer.add_problems(problems)
        drawn, failed = {}, []
        for p, pool in enumerate(pools):
            for i, answer in enumerate(pool):
                if isinstance(answer, Failure):
                    failed.append(Failure(answer.kind, answer.message, f"p{p}", i))
                else:
                    drawn[p, i] = Candidate(f"p{p}", i, f"Try {i}: {answer}", tokens=100 + i)
        writer.add_candidates(list(drawn.values()))
        writer.add_sample_failures(failed)
        checks = [(subject(one), check(pools[p][i])) for (p, i), one in drawn.items()]
        writer.add_labels("check", "checker", checks)
        for name, values in (scorers or {}).items():
            writer.register("scorers", name, {"model": {"name": name}, "readout": "outcome"})
            scores = [(subject(one), values[p][i]) for (p, i), one in drawn.items()]
            labels = [
                (s, v if isinstance(v, Failure) else Score(v)) for s, v in scores if v is not None
            ]
            writer.add_labels("score", name, labels)
    return path


def subject(candidate):
    return candidate.problem_id, candidate.index, candidate.text_hash


def check(answer):
    verdict = {RIGHT: "correct", None: "no_answer", "?": "undecided"}.get(answer, "incorrect")
    return Check(verdict, answer, "", answer)


def random_pools(problems, n, chance=0.4, seed=0):
    draw = random.Random(seed)
    wrong = ["a", "a", "b", None]
    return [
        [RIGHT if draw.random() < chance else draw.choice(wrong) for _ in range(n)]
        for _ in range(problems)
    ]


def noisy_scores(pools, skill, seed=0):
    """A correct answer scores `skill` standard deviations more than another."""
    draw = random.Random(seed)
    return [[draw.gauss(skill * (answer == RIGHT), 1) for answer in pool] for pool in pools]
