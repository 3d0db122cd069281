"""Rows as candidates that were sampled elsewhere: one row a candidate, or a list a row."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, groupby
from operator import attrgetter
from typing import Any

from winnow.config.data import CandidatesConfig, DataConfig
from winnow.data import columns
from winnow.data.batching import batched
from winnow.data.cells import as_count, as_text, is_blank
from winnow.data.columns import Column, cell, find, folded
from winnow.data.layout import ProblemColumns, find_layout
from winnow.data.notices import RowNotice
from winnow.data.own_columns import OwnColumns
from winnow.data.problems import ProblemNotices, content_id, to_problem, unwrapped
from winnow.data.responses import REASONING, TURNS, ResponseColumns, Unshared
from winnow.data.row import Row
from winnow.data.sources import scan_rows
from winnow.data.stored_scores import ScoreColumns
from winnow.data.stream import RowStream
from winnow.errors import InputError
from winnow.records import MALFORMED, Candidate, FinishReason, Key, Problem, Score
from winnow.replies import read
from winnow.tools import fenced
from winnow.tools.transcript import with_thinking_apart

log = logging.getLogger(__name__)

FINISH_COLUMNS = ("finish_reason", "finish_reasons")
_IDS = ("problem_id", *columns.ID)
_MODELS = ("model", "model_name", "model_id", "generator")
_TOKENS = ("completion_tokens", "num_tokens", "tokens")
_LOOK_AHEAD = 1000  # candidates read to tell a column of scores from one of flags
_LOOK_AHEAD_CHARACTERS = 32 << 20
_MOST_ROWS_JOINED, _MOST_CHARACTERS_JOINED = 4096, 4 << 20
_FINISH_REASONS: dict[str, FinishReason] = {
    **dict.fromkeys(["length", "max_tokens", "model_length", "content_filter"], "length"),
    **dict.fromkeys(["abort", "aborted", "error", "insufficient_system_resource"], "length"),
    **dict.fromkeys(["loop", "repetition"], "loop"),
    **{reason: reason for reason in ("tool_limit", *MALFORMED)},
    "tool_calls": "length",  # its call got no result
}


@dataclass(frozen=True, slots=True)
class Imported:
    """A problem may come again later, with further indices."""

    problem: Problem
    candidates: list[Candidate]
    scores: list[Score | None] | None  # one a candidate; None when the source has no scores

    @property
    def characters(self) -> int:
        return sum(one.characters for one in self.candidates)


@dataclass(frozen=True, slots=True)
class _SplitRow:
    row: Row
    problem: ProblemColumns
    responses: ResponseColumns
    parts: list[Row]  # one a candidate


def read_candidates(
    source: str,
    data: DataConfig | None = None,
    config: CandidatesConfig | None = None,
    own: OwnColumns | None = None,
) -> Iterator[Imported]:
    """Stream a source's candidates. Each problem's indices count from 0, in file order.

    Problems and candidates both come with a row's other columns. Once the source has been read,
    `own` can give each column to one of the two.
    """
    data, config = data or DataConfig(), config or CandidatesConfig()
    with RowStream(scan_rows(source, data.encoding), data.skip_bad_rows) as stream:
        notices = ProblemNotices(data)
        rows = _split_rows(stream, data, config, notices)
        head, sample, characters = [], list[Row](), 0
        for row in rows:
            head.append(row)
            sample += row.parts
            characters += sum(map(_characters, row.parts))
            if len(sample) >= _LOOK_AHEAD or characters >= _LOOK_AHEAD_CHARACTERS:
                break
        if not sample:
            notices.tell()
            raise InputError(f"{source}: no candidates")
        scores = ScoreColumns.of(sample, config.score_column)
        log.info("%s: taking %s, %s, %s", source, head[0].problem, head[0].responses, scores)
        importer = _Importer(scores, data, config, own or OwnColumns(), notices)
        parts = importer.read(chain(iter(head), rows), stream)
        del head, sample
        for _, adjacent in groupby(parts, lambda part: part.problem.id):
            size = attrgetter("characters")
            batches = batched(adjacent, size, _MOST_CHARACTERS_JOINED, _MOST_ROWS_JOINED)
            yield from map(_joined, batches)


def _characters(part: Row) -> int:
    texts = [value for value in part.values.values() if isinstance(value, str)]
    return sum(map(len, chain(texts, *(turn.texts for turn in part.values.get(TURNS) or ()))))


def _split_rows(
    stream: RowStream, data: DataConfig, config: CandidatesConfig, notices: ProblemNotices
) -> Iterator[_SplitRow]:
    layouts: dict[tuple[str, ...], tuple[ProblemColumns, ResponseColumns]] = {}

    def split(row: Row) -> _SplitRow | None:
        row = unwrapped(row, data)
        if (keys := tuple(row.values)) not in layouts:
            # Only the first row may fall back on `solution`: a later one that lacks the column
            # of candidates must not have its reference taken for one.
            earlier = next((responses for _, responses in layouts.values()), None)
            responses = ResponseColumns.of(row, data, config, earlier)
            layouts[keys] = find_layout(row, data, stream, responses.taken, _IDS), responses
        problem, responses = layouts[keys]
        if notices.leaves_out(row, problem):
            return None
        return _SplitRow(row, problem, responses, responses.split(row))

    return stream.each(split, stream)


class _Importer:
    def __init__(
        self,
        scores: ScoreColumns,
        data: DataConfig,
        config: CandidatesConfig,
        own: OwnColumns,
        notices: ProblemNotices,
    ) -> None:
        self._notices = notices
        self._scores, self._data, self._config, self._own = scores, data, config, own
        self._contents: dict[str, str] = {}  # problem id -> content id
        self._first_ids: dict[str, str] = {}  # content id -> problem id
        self._counts: dict[str, int] = {}
        self._missing, self._regrouped, self._templated = RowNotice(), RowNotice(), RowNotice()

    def read(self, rows: Iterable[_SplitRow], stream: RowStream) -> Iterator[Imported]:
        yield from stream.each(self._one, rows)
        self._notices.tell()
        self._missing.tell(logging.WARNING, "null candidates left out")
        self._templated.tell(logging.INFO, "candidates whose leftover template tokens were removed")
        self._regrouped.tell(logging.INFO, "rows that repeat an earlier problem and take its id")

    def _one(self, split: _SplitRow) -> Imported | None:
        row, data, scores = split.row, self._data, self._scores
        used = [*split.responses.used(row), scores.value, scores.steps]
        problem = to_problem(row, split.problem, data, used, reply_is_solution=False)
        content, ids = content_id(problem), split.problem.id
        # With one row a candidate, a plain "id" may number the rows and not the problems.
        by_content = len(split.parts) == 1 and ids and folded(ids[0]) == "id" and not data.id_column
        if by_content and self._first_ids.setdefault(content, problem.id) != problem.id:
            problem = replace(problem, id=self._first_ids[content])
            self._regrouped.add(row)
        if problem.id not in self._contents and len(self._contents) == data.limit:
            return None  # not the end: later rows may hold more candidates of the first problems
        if problem.id not in self._contents:
            self._notices.note(row, split.problem, problem)
        if self._contents.setdefault(problem.id, content) != content:
            raise row.error(
                f"the id {problem.id!r} was used for another problem or reference. "
                "Name another column with --id-column, or use --id-column none"
            )
        present = [part for part in split.parts if part.values["text"] is not None]
        given, start = scores.read(present), self._counts.get(problem.id, 0)
        for _ in range(len(split.parts) - len(present)):
            self._missing.add(row)
        self._counts[problem.id] = start + len(present)
        extras = self._own.see(problem, row, present, _never_own(split, used))
        candidates = [
            _candidate(part, (problem.id, index), self._model(part), extra, self._templated)
            for index, (part, extra) in enumerate(zip(present, extras, strict=True), start)
        ]
        if self._config.fenced_calls:
            candidates = list(map(_in_turns, candidates))
        return Imported(problem, candidates, given)

    def _model(self, part: Row) -> str | None:
        name = self._config.model_column
        column = columns.named(part, name, "model_column") if name else find(part, _MODELS)
        value = cell(part, column)
        value = value.value if isinstance(value, Unshared) else value
        return (None if is_blank(value) else as_text(value)) or self._config.model_name


def _never_own(split: _SplitRow, used: list[Column | None]) -> set[str]:
    """The columns that a candidate holds already, and those that pose its problem."""
    layout = split.problem
    posing = layout.id, layout.problem, layout.reference, layout.details, layout.system
    held = {column[0] for column in (*used, *posing, *layout.options, *layout.context) if column}
    return held | {"text", TURNS, *_TOKENS, *REASONING}


def _given(part: Row, names: Iterable[str]) -> Any:
    value = cell(part, find(part, names))
    return None if is_blank(value) else value


def finish_reason_of(part: Row) -> FinishReason:
    return _FINISH_REASONS.get(str(_given(part, FINISH_COLUMNS)).lower(), "stop")


def _candidate(
    part: Row, key: Key, model: str | None, extra: dict[str, Any], templated: RowNotice
) -> Candidate:
    written, apart = part.values["text"], as_text(_given(part, REASONING))
    finish = finish_reason_of(part)
    text, reasoning, finish, name, had_tokens = read(written, apart, None, finish, transcript=True)
    if had_tokens:
        templated.add(part)
    if finish == "only_thinking" and _given(part, FINISH_COLUMNS) is None:
        finish = "length"  # the usual cause, where the file gives none
    count = as_count(_given(part, _TOKENS))
    one = Candidate(
        *key, text, finish, count, reasoning, model=model, extra=extra, thinking_format=name
    )
    turns = part.values.get(TURNS)
    return replace(one, turns=tuple(map(with_thinking_apart, turns))) if turns else one


def _in_turns(candidate: Candidate) -> Candidate:
    *turns, last = fenced.read(candidate.full_text)
    if candidate.turns or not turns:
        return candidate
    return replace(candidate, text=last.content, reasoning=last.reasoning, turns=tuple(turns))


def _joined(parts: list[Imported]) -> Imported:
    """Adjacent rows of one problem."""
    if len(parts) == 1:
        return parts[0]
    scores = [score for part in parts for score in part.scores or ()]
    return Imported(
        parts[0].problem,
        [candidate for part in parts for candidate in part.candidates],
        None if parts[0].scores is None else scores,
    )
