"""A benchmark's figures, from its run folder."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from winnow.data import Row
from winnow.data.cells import as_text
from winnow.data.columns import cell, find
from winnow.errors import InputError
from winnow.evaluation.benchmark import NOTE
from winnow.evaluation.confidence import Confidence, measure
from winnow.reports.statistics import Floats, Interval, bootstrap_mean, wilson
from winnow.selection.outcomes import counted
from winnow.selection.verdicts import measured
from winnow.store import Run


@dataclass(frozen=True)
class Share:
    problems: int  # those with at least one checked sample
    accuracy: Interval | None


@dataclass(frozen=True)
class Result:
    run: str
    model: str
    parameters: int | None
    setup: str  # such as "answer only, 8-shot"
    problems: int
    accuracy: Interval | None  # the mean over problems of the share of correct samples
    by_subject: dict[str, Share]
    by_level: dict[str, Share]
    samples: int
    no_answer: int  # these and the undecided count as not correct
    undecided: int
    cut_off: int
    failures: int  # of sampling or checking: left out
    confidence: Confidence | None


def mean_share(shares: Floats) -> Interval | None:
    """Over problems. Wilson's where each is all right or all wrong: a bootstrap can give 0 to 0."""
    if np.isin(shares, (0, 1)).all():
        return wilson(int(shares.sum()), len(shares))
    return bootstrap_mean(shares)


def result_of(path: Path, benchmark: str, *, confidence: bool = False) -> Result:
    run = Run(path)
    note, sampling = run.manifest.notes.get(NOTE, {}), run.manifest.sampling or {}
    if note.get("benchmark", benchmark) != benchmark:
        raise InputError(f"{path} is a run of {note['benchmark']}, not of {benchmark}")
    outcomes = counted(run)
    outcomes = outcomes.filter(measured(outcomes))
    verdicts, positions = outcomes["verdict"].to_pylist(), np.asarray(outcomes["problem"])
    drawn = np.bincount(positions)
    right = np.bincount(positions, [verdict == "correct" for verdict in verdicts])
    tested = np.flatnonzero(drawn)

    def share(problems: list[int]) -> Share:
        return Share(len(problems), mean_share(right[problems] / drawn[problems]))

    subjects, levels = defaultdict(list), defaultdict(list)
    for position, problem in zip(tested.tolist(), run.problems(tested), strict=True):
        row = Row(dict(problem.extra), str(path))
        if subject := as_text(cell(row, find(row, ["subject", "type"]))):
            subjects[subject].append(position)
        if level := as_text(cell(row, find(row, ["level"]))):
            levels[re.sub(r"(?i)^level\s*", "", level)].append(position)

    whole, counts, model = share(tested.tolist()), Counter(verdicts), sampling.get("model", {})
    stages = run.table("failures", ["stage"])["stage"].to_pylist()
    return Result(
        run=str(path),
        model=model.get("name", "unknown"),
        parameters=note.get("parameters") or model.get("parameters"),
        setup=_setup(note.get("style"), note.get("shots"), note.get("hint")),
        problems=whole.problems,
        accuracy=whole.accuracy,
        by_subject={name: share(subjects[name]) for name in sorted(subjects)},
        by_level={name: share(levels[name]) for name in sorted(levels, key=lambda n: (len(n), n))},
        samples=len(verdicts),
        no_answer=counts["no_answer"],
        undecided=counts["undecided"],
        cut_off=sum(reason != "stop" for reason in outcomes["finish_reason"].to_pylist()),
        failures=sum(stage in ("sample", "check") for stage in stages),
        confidence=measure(run, outcomes) if confidence and sampling.get("logprobs") else None,
    )


def _setup(style: str | None, shots: int | None, hint: float | None) -> str:
    parts = [{"steps": "step by step", "answer": "answer only", None: "its own prompt"}[style]]
    if shots:
        parts.append(f"{shots}-shot")
    if hint:
        parts.append(f"{hint:.0%} hint")
    return ", ".join(parts)
