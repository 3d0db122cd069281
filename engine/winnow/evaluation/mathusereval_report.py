"""MathUserEval's figures, from judgment files or runs, as a workbook."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

from winnow.config.judging import DIMENSIONS
from winnow.data import Row, read_rows
from winnow.data.cells import as_text, structured
from winnow.data.xlsx import Sheet
from winnow.errors import InputError
from winnow.evaluation.mathusereval_files import NOTE, judgment_rows, key_of, name_of_file
from winnow.judging.rubric import PASS_GRADE
from winnow.records import Problem
from winnow.store import Run, is_run

_log = logging.getLogger(__name__)

_APART = "interdisciplinary"
_CATEGORIES = {"初等数学": "elementary", "高等数学": "advanced", "交叉学科": _APART}
_KINDS = ("no_answer", "refused", "filtered", "cut_off", "unreadable", "too_long", "error")
_NOTES = (
    "overall is elementary and advanced together: 545 questions in the full set.",
    "The 22 interdisciplinary questions stand apart.",
    "all has every question, as the original tool's report does.",
    "by question weighs each judged question equally.",
    "by subcategory is the mean of the subcategories' figures.",
    "A question with no grade is left out of every figure, and counted under Failures.",
)


@dataclass(frozen=True, slots=True)
class Graded:
    category: str
    subcategory: str
    score: float | None
    failure: str | None = None
    ratings: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class ModelGrades:
    model: str
    judge: str | None  # the original tool's files do not say
    questions: dict[str, Graded]


def read_judgments(sources: Iterable[str], expected: Sequence[Problem] = ()) -> list[ModelGrades]:
    """A model for each file or run. `expected` questions that one lacks count as not judged."""
    models = [model for source in sources for model in _models(Path(source))]
    for model in models:
        for problem in expected:
            missing = Graded(*_group(problem.extra), None, "not_judged")
            model.questions.setdefault(problem.id, missing)
    if len({model.judge for model in models}) > 1:
        _log.warning("the models had different judges, whose scores are not comparable")
    return models


def _models(path: Path) -> Iterator[ModelGrades]:
    if is_run(path):
        run = Run(path)
        judges = [j for j, about in run.manifest.judges.items() if about.get("scale") == [1, 10]]
        if NOTE not in run.manifest.notes or not judges:
            raise InputError(f"{path} holds no judgments of a MathUserEval answer file")
        for judge in judges:
            yield _model((Row(values, str(path)) for values in judgment_rows(run, judge)), path)
        return
    files = sorted(path.glob("[!.]*.jsonl")) + sorted(path.glob("[!.]*.jsonl.gz"))
    if path.is_dir() and not files:
        raise InputError(f"{path}: no judgment files (*.jsonl)")
    for file in files or [path]:
        yield _model(read_rows(file), file)


def _model(rows: Iterable[Row], origin: Path) -> ModelGrades:
    questions: dict[str, Graded] = {}
    makers: dict[tuple[str, str | None], None] = {}
    for row in rows:
        for name in ("question_id", "category", "subcategory", "score"):
            if name not in row.values:
                raise row.error(f"there is no `{name}`, which a judgment needs")
        model = as_text(row.values.get("model_id")) or name_of_file(str(origin))
        makers[model, as_text(row.values.get("judge"))] = None
        if len(makers) > 1:
            raise row.error("a judgment file holds one model's grades, by one judge")
        # The original tool appends when it is run again. The first grade counts, once.
        if (key := key_of(row)) not in questions or questions[key].score is None:
            questions[key] = _graded(row.values)
    if not questions:
        raise InputError(f"{origin}: no judgments")
    return ModelGrades(*next(iter(makers)), questions)


def _graded(values: Mapping[str, Any]) -> Graded:
    """The original tool writes -1 for a reply that it cannot read, and grades a null answer."""
    if not (as_text(values.get("answer", "given")) or "").strip():
        return Graded(*_group(values), None, "no_answer")
    if (score := _grade(values["score"])) is None:
        return Graded(*_group(values), None, as_text(values.get("failure")) or "unreadable")
    rating = structured(values.get("rating"))
    grades = {name: _grade(n) for name, n in rating.items()} if isinstance(rating, dict) else {}
    return Graded(*_group(values), score, None, {name: n for name, n in grades.items() if n})


def _grade(value: Any) -> float | None:
    try:
        return float(value) if 1 <= float(value) <= 10 and value is not True else None
    except (TypeError, ValueError, OverflowError):
        return None


def _group(values: Mapping[str, Any]) -> tuple[str, str]:
    category = as_text(values.get("category")) or "other"
    return _CATEGORIES.get(category, category), as_text(values.get("subcategory")) or "other"


Subcategory = tuple[str, str]
Figure = Callable[[Sequence[float]], float]


def sheets(models: Sequence[ModelGrades]) -> list[Sheet]:
    """Every sheet has a row a model, best overall mean first."""
    groups = _groups(models)
    models = sorted(models, key=lambda m: (-fmean(_scores(m, groups["overall"]) or [0]), m.model))

    def sheet(name: str, cells: Callable[[ModelGrades], dict[str, Any]], style: str) -> Sheet:
        rows = [cells(model) for model in models]
        header = ["model", "judge", *rows[0]]
        lines = [[m.model, m.judge, *row.values()] for m, row in zip(models, rows, strict=True)]
        formats = {name: style for name in rows[0] if name not in ("judged", "failures")}
        return Sheet(name, header, lines, formats, _NOTES)

    def passing(scores: Sequence[float]) -> float:
        return fmean(score >= PASS_GRADE for score in scores)

    kinds = [q.failure for model in models for q in model.questions.values() if q.failure]
    return [
        sheet("Mean score", lambda model: _figures(model, groups, fmean), "0.00"),
        sheet("Share 7 or more", lambda model: _figures(model, groups, passing), "0.0%"),
        sheet("Dimensions", lambda model: _dimensions(model, groups), "0.00"),
        sheet("Counts", lambda model: _counts(model, groups), "0"),
        sheet("Failures", lambda model: _failures(model, [*_KINDS, *kinds]), "0"),
    ]


def _groups(models: Sequence[ModelGrades]) -> dict[str, list[Subcategory]]:
    """The report's columns in their fixed order, and the subcategories in each."""
    found = {(q.category, q.subcategory) for model in models for q in model.questions.values()}
    every = sorted(found, key=lambda pair: (pair[1].casefold(), pair))
    others = sorted({category for category, _ in every} - set(_CATEGORIES.values()))
    main = ["elementary", "advanced", *others]

    def of(*categories: str) -> list[Subcategory]:
        return [pair for category in categories for pair in every if pair[0] == category]

    return {
        "overall": of(*main),
        **{category: of(category) for category in main},
        **{": ".join(pair): [pair] for pair in of(*main)},
        _APART: of(_APART),
        **{": ".join(pair): [pair] for pair in of(_APART)},
        "all": of(*main, _APART),
    }


def _within(model: ModelGrades, group: Sequence[Subcategory]) -> list[Graded]:
    return [q for q in model.questions.values() if (q.category, q.subcategory) in group]


def _scores(model: ModelGrades, group: Sequence[Subcategory]) -> list[float]:
    return [q.score for q in _within(model, group) if q.score is not None]


def _figures(
    model: ModelGrades, groups: Mapping[str, list[Subcategory]], figure: Figure
) -> dict[str, Any]:
    judged = len(_scores(model, groups["all"]))
    cells: dict[str, Any] = {"judged": judged, "failures": len(model.questions) - judged}
    for name, group in groups.items():
        scores = _scores(model, group)
        if group and name == ": ".join(group[0]):
            cells[name] = figure(scores) if scores else None
            continue
        parts = [figure(part) for pair in group if (part := _scores(model, [pair]))]
        cells[f"{name}, by question"] = figure(scores) if scores else None
        cells[f"{name}, by subcategory"] = fmean(parts) if parts else None
    return cells


def _dimensions(model: ModelGrades, groups: Mapping[str, list[Subcategory]]) -> dict[str, Any]:
    cells = {}
    for name in ("overall", _APART):
        for dimension in DIMENSIONS:
            given = [q.ratings.get(dimension) for q in _within(model, groups[name])]
            ratings = [rating for rating in given if rating is not None]
            cells[f"{dimension}: {name}, by question"] = fmean(ratings) if ratings else None
    return cells


def _counts(model: ModelGrades, groups: Mapping[str, list[Subcategory]]) -> dict[str, Any]:
    cells = {}
    for name, group in groups.items():
        cells[f"{name}, questions"] = len(_within(model, group))
        cells[f"{name}, judged"] = len(_scores(model, group))
    return cells


def _failures(model: ModelGrades, kinds: Iterable[str]) -> dict[str, Any]:
    counts = Counter(question.failure for question in model.questions.values())
    return {kind: counts[kind] for kind in kinds}
