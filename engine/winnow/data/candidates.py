"""Rows as candidates that were sampled elsewhere: one row a candidate, or a list a row."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, groupby
from typing import Any

from winnow.config.data import CandidatesConfig, DataConfig
from winnow.data import columns
from winnow.data.batching import batched
from winnow.data.cells import as_count, as_text, is_blank
from winnow.data.columns import cell, find, folded
from winnow.data.problems import ProblemColumns, Tally, content_id, to_problem
from winnow.data.responses import REASONING, ResponseColumns
from winnow.data.row import MAX_ROW_CHARACTERS, Row
from winnow.data.sources import read_rows
from winnow.data.stored_scores import ScoreColumns
from winnow.errors import InputError
from winnow.records import Candidate, FinishReason, Problem, Score
from winnow.thinking import cleaned, format_name

log = logging.getLogger(__name__)

_IDS = ("problem_id", *columns.ID)
_LOOK_AHEAD = 1000  # candidates read to tell a column of scores from one of flags
_MOST_ROWS_JOINED = 4096
_FINISH_REASONS: dict[str, FinishReason] = {
    **dict.fromkeys(["length", "max_tokens", "model_length", "content_filter"], "length"),
    **dict.fromkeys(["abort", "aborted", "error", "insufficient_system_resource"], "length"),
    **dict.fromkeys(["loop", "repetition"], "loop"),
}


@dataclass(frozen=True, slots=True)
class Imported:
    """A problem may come again later, with further indices."""

    problem: Problem
    candidates: list[Candidate]
    scores: list[Score | None] | None  # one a candidate; None when the source has no scores

    @property
    def characters(self) -> int:
        return sum(len(one.text) + len(one.reasoning or "") for one in self.candidates)


@dataclass(frozen=True, slots=True)
class _Layout:
    problem: ProblemColumns
    responses: ResponseColumns


def read_candidates(
    source: str, data: DataConfig | None = None, config: CandidatesConfig | None = None
) -> Iterator[Imported]:
    """Stream a source's candidates. Each problem's indices count from 0, in file order."""
    data, config = data or DataConfig(), config or CandidatesConfig()
    rows = _laid_out(source, data, config)
    head, sample = [], list[Row]()
    for row, layout in rows:
        head.append((row, layout))
        sample += layout.responses.split(row)
        if len(sample) >= _LOOK_AHEAD:
            break
    if not sample:
        raise InputError(f"{source}: no candidates")
    scores = ScoreColumns.of(sample, config.score_column)
    first = head[0][1]
    log.info("%s: taking %s, %s, %s", source, first.problem, first.responses, scores)
    parts = _imported(chain(iter(head), rows), scores, data)
    del head, sample  # they may be a thousand long traces
    for _, adjacent in groupby(parts, lambda part: part.problem.id):
        batches = batched(
            adjacent, lambda part: part.characters, MAX_ROW_CHARACTERS, _MOST_ROWS_JOINED
        )
        yield from map(_joined, batches)


def _laid_out(
    source: str, data: DataConfig, config: CandidatesConfig
) -> Iterator[tuple[Row, _Layout]]:
    layouts: dict[tuple[str, ...], _Layout] = {}
    for row in read_rows(source, data.encoding):
        if (keys := tuple(row.values)) not in layouts:
            # Only the first row may fall back on `solution`: a later one that lacks the column
            # of candidates must not have its reference taken for one.
            earlier = next((layout.responses for layout in layouts.values()), None)
            responses = ResponseColumns.of(row, data, config, earlier)
            problem = ProblemColumns.of(row, data, responses.taken, _IDS, systems=())
            layouts[keys] = _Layout(problem, responses)
        yield row, layouts[keys]


def _imported(
    rows: Iterable[tuple[Row, _Layout]], scores: ScoreColumns, data: DataConfig
) -> Iterator[Imported]:
    contents: dict[str, str] = {}  # problem id -> content id
    first_ids: dict[str, str] = {}  # content id -> problem id
    counts: dict[str, int] = {}
    missing, regrouped, templated = Tally(), Tally(), Tally()
    for row, layout in rows:
        used = [*layout.responses.used(row), scores.value, scores.steps]
        problem = to_problem(row, layout.problem, data, used, reply_is_solution=False)
        parts, content = layout.responses.split(row), content_id(problem)
        # With one row a candidate, a plain "id" may number the rows and not the problems.
        ids = layout.problem.id
        by_content = len(parts) == 1 and ids and folded(ids[0]) == "id" and not data.id_column
        if by_content and first_ids.setdefault(content, problem.id) != problem.id:
            problem = replace(problem, id=first_ids[content])
            regrouped.add(row)
        if problem.id not in contents and len(contents) == data.limit:
            continue  # not the end: later rows may hold more candidates of the first problems
        if contents.setdefault(problem.id, content) != content:
            raise row.error(
                f"the id {problem.id!r} was used for another problem or reference. "
                "Name another column with --id-column, or use --id-column none"
            )
        present = [part for part in parts if part.values["text"] is not None]
        for _ in range(len(parts) - len(present)):
            missing.add(row)
        start = counts.get(problem.id, 0)
        counts[problem.id] = start + len(present)
        candidates = [_candidate(p, problem.id, i, templated) for i, p in enumerate(present, start)]
        yield Imported(problem, candidates, scores.read(present))
    missing.tell(logging.WARNING, "null candidates left out")
    templated.tell(logging.INFO, "candidates whose leftover template tokens were removed")
    regrouped.tell(logging.INFO, "rows joined to the same problem under an earlier id")


def _candidate(part: Row, problem_id: str, index: int, templated: Tally) -> Candidate:
    def given(*names: str) -> Any:
        value = cell(part, find(part, names))
        return None if is_blank(value) else value

    written, apart = part.values["text"], as_text(given(*REASONING))
    finish = _FINISH_REASONS.get(str(given("finish_reason", "finish_reasons")).lower(), "stop")
    cut_off = finish != "stop"
    (text, reasoning, unfinished), had_tokens = cleaned(written, apart, cut_off=cut_off)
    if had_tokens:
        templated.add(part)
    if not cut_off and (unfinished or (apart and not text.strip())):
        finish = "length"  # it never stopped thinking
    count = as_count(given("completion_tokens", "num_tokens", "tokens"))
    name = format_name(written, cut_off=cut_off) if apart is None else None
    return Candidate(problem_id, index, text, finish, count, reasoning, thinking_format=name)


def _joined(parts: list[Imported]) -> Imported:
    """Adjacent rows of one problem. A column that differs between them becomes a list."""
    if len(parts) == 1:
        return parts[0]
    extra = {}
    for key in dict.fromkeys(key for part in parts for key in part.problem.extra):
        values = [part.problem.extra.get(key) for part in parts]
        extra[key] = values[0] if values.count(values[0]) == len(values) else values
    scores = [score for part in parts for score in part.scores or ()]
    return Imported(
        replace(parts[0].problem, extra=extra),
        [candidate for part in parts for candidate in part.candidates],
        None if parts[0].scores is None else scores,
    )
