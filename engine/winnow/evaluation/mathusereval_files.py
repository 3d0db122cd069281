"""The original MathUserEval tool's question, answer and judgment files."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow.compute as pc

from winnow.config.judging import DIMENSIONS
from winnow.data import Row, read_rows, source_identity
from winnow.data.cells import as_json, as_text
from winnow.errors import InputError
from winnow.judging.grades import OVERALL
from winnow.judging.rubric import Rubric
from winnow.records import Candidate, Failure, FinishReason, Problem
from winnow.store import Run, RunWriter

_log = logging.getLogger(__name__)

NOTE = "mathusereval"  # in a run's manifest: {"model": the name of the model that answered}
_LATER_FIELDS = {
    *("answer", "answer_id", "model_id", "finish_reason"),
    *("dimensions", "judge_prompt", "judgment", "rating", "score", "judge", "failure"),
}


@dataclass(frozen=True, slots=True)
class Answers:
    model: str
    problems: list[Problem]
    candidates: dict[str, Candidate]  # by problem id; none where the model gave no answer


def is_answer_file(source: str, encoding: str | None = None) -> bool:
    # A pipe can be read only once, and the reader of other sources may need it.
    row = next(read_rows(source, encoding), None) if Path(source).is_file() else None
    if row is None or not {"question_id", "question", "answer"} <= row.values.keys():
        return False
    return "model_id" in row.values or {"source", "reference"} <= row.values.keys()


def to_problem(row: Row) -> Problem:
    """The reference is worked text for a judge to read, so it is kept whole."""
    number, question = as_text(row.values.get("question_id")), as_text(row.values.get("question"))
    for name, text in ("question_id", number), ("question", question):
        if not (text and text.strip()):
            raise row.error(f"{name} is missing or empty")
    dropped = _LATER_FIELDS | {"question", "reference"}
    extra = {name: as_json(value) for name, value in row.values.items() if name not in dropped}
    reference = as_text(row.values.get("reference")) or None
    return Problem(key_of(row), str(question), reference, extra)


def key_of(row: Row) -> str:
    """The two sources of questions share their numbers."""
    parts = (as_text(row.values.get(name)) for name in ("source", "question_id"))
    return "/".join(filter(None, parts))


def read_questions(
    source: str, limit: int | None = None, encoding: str | None = None
) -> list[Problem]:
    return [problem for _, problem in _keyed(source, limit, encoding)]


def read_answers(
    source: str, limit: int | None = None, model: str | None = None, encoding: str | None = None
) -> Answers:
    problems, candidates, models = [], {}, dict[str, None]()
    for row, problem in _keyed(source, limit, encoding):
        if "answer" not in row.values:
            raise row.error("there is no `answer`, so this is not an answer file")
        text = as_text(row.values["answer"])
        if text is None and row.values["answer"] is not None:
            raise row.error("`answer` must be text, or null")
        models[as_text(row.values.get("model_id")) or name_of_file(source)] = None
        if len(models) > 1:
            raise row.error(f"a file holds one model's answers, not those of {', '.join(models)}")
        problems.append(problem)
        if text and text.strip():
            finish: FinishReason = (
                "length" if row.values.get("finish_reason") == "length" else "stop"
            )
            candidates[problem.id] = Candidate(problem.id, 0, text, finish)
    return Answers(model or next(iter(models)), problems, candidates)


def name_of_file(source: str) -> str:
    return Path(Path(source).name.removesuffix(".gz").removesuffix(".zst")).stem


def _keyed(source: str, limit: int | None, encoding: str | None) -> Iterator[tuple[Row, Problem]]:
    seen: dict[str, str] = {}
    for row in read_rows(source, encoding):
        problem = to_problem(row)
        if problem.id in seen:
            raise row.error(f"the key {problem.id} is repeated (first at {seen[problem.id]})")
        seen[problem.id] = row.where
        yield row, problem
        if len(seen) == limit:
            break
    if not seen:
        raise InputError(f"{source}: no questions")


def import_answers(answers: Answers, source: str, out: Path) -> None:
    """Add to the run at `out` what it lacks. Anything that it holds must agree with the file."""
    with RunWriter(out) as writer:
        run = writer.read()
        problems = {problem.id: problem for problem in run.problems()}
        held = {c.problem_id: c.text for c in run.candidates(run.index.rows)}
        if problems and writer.manifest.notes.get(NOTE) != {"model": answers.model}:
            raise InputError(f"{out} holds other work than the answers of {answers.model}")
        for new in answers.problems:
            old, answer = problems.get(new.id, new), answers.candidates.get(new.id)
            changed = answer is not None and held.get(new.id, answer.text) != answer.text
            if changed or (old.text, old.reference) != (new.text, new.reference):
                raise InputError(
                    f"{source}: question {new.id} or its answer is not the one judged in {out}; "
                    "name another --out"
                )
        writer.manifest.notes[NOTE] = {"model": answers.model}
        if (identity := source_identity(source)) not in writer.manifest.sources:
            writer.manifest.sources.append(identity)
        writer.save_manifest()
        writer.add_problems([p for p in answers.problems if p.id not in problems])
        writer.add_candidates([c for key, c in answers.candidates.items() if key not in held])
        missing = [p.id for p in answers.problems if p.id not in answers.candidates]
        why = "the answer file has no answer"
        writer.add_sample_failures([Failure("no_answer", why, key) for key in missing])
    if missing:
        _log.warning("%d questions have no answer, and are not judged", len(missing))


def answer_rows(answers: Answers) -> Iterator[dict[str, Any]]:
    for problem in answers.problems:
        candidate = answers.candidates.get(problem.id)
        row = {**problem.extra, "question": problem.text, "reference": problem.reference}
        row["answer"] = candidate.solution if candidate else None
        row["model_id"] = answers.model
        row["answer_id"] = f"{problem.extra['question_id']}_{answers.model}"
        if candidate and candidate.finish_reason != "stop":
            row["finish_reason"] = "length"
        yield row


def judgment_rows(run: Run, judge: str, rubric: Rubric | None = None) -> Iterator[dict[str, Any]]:
    """A row a question. Where there is no grade, `score` is null and `failure` says why."""
    candidates = {c.problem_id: c for c in run.candidates(run.index.rows)}
    answers = Answers(run.manifest.notes[NOTE]["model"], list(run.problems()), candidates)
    judgments, failures = (
        _by_problem(run, "judgments", "judge", judge),
        _by_problem(run, "failures", "maker", judge),
    )
    for problem, row in zip(answers.problems, answer_rows(answers), strict=True):
        judgment, failure = judgments.get(problem.id), failures.get(problem.id, {})
        asked = rubric is not None and problem.id in candidates
        row["dimensions"] = list(DIMENSIONS)
        row["judge_prompt"] = rubric.prompt(problem, row["answer"]) if rubric and asked else None
        row["judgment"] = (judgment or failure).get("reply")
        row |= {"rating": {}, "score": None, "judge": judge}
        if judgment:
            ratings = {one["dimension"]: _plain(one["score"]) for one in judgment["ratings"]}
            row["dimensions"] = list(ratings) or row["dimensions"]
            row["score"] = _plain(judgment["score"])
            row["rating"] = ratings | {OVERALL: row["score"]}
        else:
            untried = "not_judged" if problem.id in candidates else "no_answer"
            row["failure"] = failure.get("kind", untried)
        yield row


def _by_problem(run: Run, table: str, column: str, judge: str) -> Mapping[str, Mapping[str, Any]]:
    rows = run.table(table).filter(pc.field(column) == judge).to_pylist()
    return {row["problem_id"]: row for row in rows}


def _plain(score: float) -> float:
    return int(score) if score.is_integer() else score
