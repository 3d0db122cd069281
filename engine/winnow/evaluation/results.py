"""A benchmark's figures, from its run folder."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from winnow.data import Row
from winnow.data.cells import as_text
from winnow.data.columns import cell, find
from winnow.errors import InputError
from winnow.evaluation.benchmark import NOTE, SEVERAL
from winnow.evaluation.confidence import Confidence, measure
from winnow.reports.accuracy import correct_shares
from winnow.reports.statistics import Floats, Interval, bootstrap_mean, wilson
from winnow.selection.outcomes import counted
from winnow.selection.verdicts import measured
from winnow.store import Run


@dataclass(frozen=True)
class Share:
    problems: int  # those with at least one checked sample
    accuracy: Interval | None


@dataclass(frozen=True)
class BenchmarkResult:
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
    n: int  # the samples that most problems have
    temperature: float | None  # these two are None where the model chose them itself
    max_tokens: int | None
    decided_by: dict[str, int]  # verdicts, by who gave them
    accepted_by_model: int


def mean_share(shares: Floats) -> Interval | None:
    """Over problems. Wilson's where each is all right or all wrong: a bootstrap can give 0 to 0."""
    if np.isin(shares, (0, 1)).all():
        return wilson(int(shares.sum()), len(shares))
    return bootstrap_mean(shares)


def result_of(
    path: Path, benchmark: str, *, confidence: bool = False, trust_remote_code: bool = False
) -> BenchmarkResult:
    result, _ = result_and_shares(run := Run(path), benchmark)
    if not (confidence and (run.manifest.sampling or {}).get("logprobs")):
        return result
    found = measure(run, _measured(run, benchmark), trust_remote_code=trust_remote_code)
    return replace(result, confidence=found)


def result_and_shares(run: Run, benchmark: str) -> tuple[BenchmarkResult, dict[str, float]]:
    """With each tested problem's share of correct samples, by its id."""
    path, note, sampling = run.path, run.manifest.notes.get(NOTE, {}), run.manifest.sampling or {}
    outcomes = _measured(run, benchmark)
    verdicts, positions = outcomes["verdict"].to_pylist(), np.asarray(outcomes["problem"])
    drawn, correct = np.bincount(positions), correct_shares(run, outcomes)
    tested, shares = np.flatnonzero(drawn), {}

    def share(problems: list[int]) -> Share:
        return Share(len(problems), mean_share(correct[problems]))

    subjects, levels = defaultdict(list), defaultdict(list)
    for position, problem in zip(tested.tolist(), run.problems(tested), strict=True):
        shares[problem.id] = correct[position]
        row = Row(dict(problem.extra), str(path))
        if subject := as_text(cell(row, find(row, ["subject", "type"]))):
            subjects[subject].append(position)
        if level := as_text(cell(row, find(row, ["level"]))):
            levels[re.sub(r"(?i)^level\s*", "", level)].append(position)

    whole, counts, model = share(tested.tolist()), Counter(verdicts), sampling.get("model", {})
    deciders = outcomes["decided_by"].to_pylist()
    failures = _of_benchmark(run, benchmark, run.table("failures", ["problem_id", "stage"]))
    stages = failures["stage"].to_pylist()
    result = BenchmarkResult(
        run=str(path),
        model=model.get("name", "unknown"),
        parameters=note.get("parameters") or model.get("parameters"),
        setup=_setup(note.get("style"), note.get("shots"), note.get("hint"), sampling.get("tools")),
        problems=whole.problems,
        accuracy=whole.accuracy,
        by_subject={name: share(subjects[name]) for name in sorted(subjects)},
        by_level={name: share(levels[name]) for name in sorted(levels, key=lambda n: (len(n), n))},
        samples=len(verdicts),
        no_answer=counts["no_answer"],
        undecided=counts["undecided"],
        cut_off=sum(reason != "stop" for reason in outcomes["finish_reason"].to_pylist()),
        failures=sum(stage in ("sample", "check") for stage in stages),
        confidence=None,
        n=int(np.bincount(drawn[tested]).argmax()) if len(tested) else 0,
        temperature=sampling.get("temperature"),
        max_tokens=sampling.get("max_tokens"),
        decided_by=dict(Counter(deciders)),
        accepted_by_model=list(zip(deciders, verdicts, strict=True)).count(("model", "correct")),
    )
    return result, shares


def _measured(run: Run, benchmark: str) -> pa.Table:
    outcomes = _of_benchmark(run, benchmark, counted(run))
    return outcomes.filter(measured(outcomes))


def _of_benchmark(run: Run, benchmark: str, rows: pa.Table) -> pa.Table:
    note = run.manifest.notes.get(NOTE, {})
    held = note.get("benchmarks") or [note.get("benchmark", benchmark)]
    if benchmark not in held:
        raise InputError(f"{run.path} is a run of {', '.join(held)}, not of {benchmark}")
    if note.get("benchmark") != SEVERAL:
        return rows
    return rows.filter(pc.starts_with(rows["problem_id"], f"{benchmark}/"))


def _setup(style: str | None, shots: int | None, hint: float | None, tools: str | None) -> str:
    parts = [{"steps": "step by step", "answer": "answer only", None: "its own prompt"}[style]]
    if shots:
        parts.append(f"{shots}-shot")
    if hint:
        parts.append(f"{hint:.0%} hint")
    if tools:
        parts.append(f"with {tools.title()}")
    return ", ".join(parts)
