"""Which columns of a row hold the parts of a problem."""

import logging
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, combinations, islice

from winnow.config.data import DataConfig
from winnow.data import columns, options
from winnow.data.cells import as_text, structured
from winnow.data.columns import Column, cell, find, folded, label
from winnow.data.options import Numbering, Options, read_options
from winnow.data.row import BadRow, Row
from winnow.data.stream import RowStream

log = logging.getLogger(__name__)

SYSTEM = ("system", "system_prompt")
# What stands before the question, in the order in which it is joined.
_CONTEXT = (
    *("context", "passage", "background", "body", "article", "story", "premise", "stem"),
    *("paragraph", "paragraphs", "pre_text", "table_title", "table", "post_text", "材料"),
)
IMAGE = (
    "image",
    "images",
    "image_1",
    "image_url",
    "image_path",
    "img",
    "picture",
    "figure",
    "image_urls",
    "figure_urls",
    "diagram",
)
_UNIT = ("scale", "unit", "units", "answer_unit", "单位")
_OPTION_REFERENCE = (
    *("correct", "correct_option", "correct_choice", "answer_key", "answer_letter"),
    *("answer_index", "answer_idx", "correct_index", "cop", "correct_options"),
)
_VERDICT = re.compile(r"-?[01]|true|false|yes|no|(in)?correct|right|wrong|good|bad|[-+]?", re.I)
_POINT_DECIMAL = re.compile(r"-?\d*\.(?!\d{3}$)\d+")  # 1.250 may be 1250
_SAMPLE = 1000  # rows that decide what a column means
_ECHO = 40  # a label that starts with so many of the problem's characters is a copy of it
_LEAST_FIT = 0.9  # references are indices only if this share of them can be


@dataclass(frozen=True, slots=True)
class ProblemColumns:
    id: Column | None
    problem: Column | None  # None only where answers are checked without their problems
    reference: Column | None
    system: Column | None = None
    context: tuple[Column, ...] = ()
    details: Column | None = None  # after the problem: an `instruction`'s `input`, or its parts
    options: tuple[Column, ...] = ()
    numbering: Numbering = "value"
    image: Column | None = None
    unit: Column | None = None
    has_decimal_points: bool = False  # among a spreadsheet's references

    def __str__(self) -> str:
        system = f", system prompt: {label(self.system)}" if self.system else ""
        return f"{self.contents()}, id: {label(self.id) if self.id else 'a hash'}{system}"

    def contents(self) -> str:
        """Where the problem and its reference come from."""
        parts = [*self.context, self.problem, *filter(None, [self.details])]
        told = [f"problem: {' + '.join(map(label, parts))}"]
        if self.options:
            told.append(f"options: {' '.join(map(label, self.options))}")
        numbering = "" if self.numbering == "value" else f" ({self.numbering})"
        told.append(f"reference: {label(self.reference)}{numbering}")
        return ", ".join(told)


def find_layout(
    row: Row,
    config: DataConfig,
    stream: RowStream,
    responses: Collection[Column] | None = None,
    ids: Sequence[str] = columns.ID,
    *,
    needs_problem: bool = True,
) -> ProblemColumns:
    """For every row with this one's keys. `responses` are the columns of a file of candidates."""
    named_reference = find(row, [config.reference_column]) if config.reference_column else None
    search = _Search(row, config, stream, [*(responses or ()), named_reference])
    problem = search.one("problem_column", columns.PROBLEM)
    if problem is None and needs_problem:
        raise row.error(
            "no column of problems (problem, question, prompt or messages); "
            f"{columns.listing(row)}. Name one with --problem-column"
        )
    search.taken.append(problem)
    listed = search.several("options_column")
    listed = (
        options.find_columns(row, search.taken, responses is None) if listed is None else listed
    )
    search.taken += listed
    lettered = () if listed or config.options_column else options.letter_columns(row)
    reference = search.reference(bool(listed or lettered), beside_responses=responses is not None)
    if lettered and search.names_options(reference, lettered):
        listed = lettered
    context = search.several("context_column")
    details = ["input"] if problem and folded(problem[0]) == "instruction" else ["sub_questions"]
    return ProblemColumns(
        id=search.named_or("id_column", ids),
        problem=problem,
        reference=reference,
        # Beside candidates, "system" often names their model.
        system=search.named_or("system_column", SYSTEM if responses is None else ()),
        context=tuple(search.all_of(_CONTEXT)) if context is None else context,
        details=find(row, details, search.taken) if context is None else None,
        options=listed,
        numbering=config.option_reference or search.numbering(reference, listed),
        image=search.named_or("image_column", IMAGE),
        unit=find(row, _UNIT, search.taken),
        has_decimal_points=row.separator is not None and search.has_decimal_points(reference),
    )


class _Search:
    def __init__(
        self, row: Row, config: DataConfig, stream: RowStream, taken: list[Column | None]
    ) -> None:
        self._row, self._config, self._stream, self.taken = row, config, stream, taken

    def named_or(self, setting: str, usual: Sequence[str]) -> Column | None:
        name = getattr(self._config, setting)
        return columns.named(self._row, name, setting) if name else find(self._row, usual)

    def several(self, setting: str) -> tuple[Column, ...] | None:
        """The columns that the user named; None if the flag was not given."""
        names = getattr(self._config, setting)
        found = (columns.named(self._row, name, setting) for name in names)
        return tuple(filter(None, found)) if names else None

    def all_of(self, usual: Sequence[str]) -> Iterator[Column]:
        return filter(None, (find(self._row, [name], self.taken) for name in usual))

    def one(self, setting: str, usual: Sequence[str]) -> Column | None:
        """The user's column, else the first usual one that is not empty throughout."""
        if getattr(self._config, setting):
            return self.named_or(setting, ())
        first = None
        for column in self.all_of(usual):
            first = first or column
            if not self._stream.is_empty(column, self._row):
                if column != first:
                    log.info("%s is empty throughout, so it is ignored", label(first))
                return column
        return first

    def reference(self, has_options: bool, *, beside_responses: bool) -> Column | None:
        names = [*columns.REFERENCE, "label"]
        if beside_responses:  # there it lists the responses' own
            names.remove("answers")
        if has_options:  # the key, rather than an explanation of it
            names.remove("solution")
            names += [*_OPTION_REFERENCE, "solution"]
        found = self.one("reference_column", names)
        if (
            not found
            or self._config.reference_column
            or folded(found[0]) not in ("label", "correct")
        ):
            return found
        if self._marks_steps(found) or (beside_responses and self._holds_verdicts(found)):
            self.taken.append(found)
            return self.reference(has_options, beside_responses=beside_responses)
        return found

    def _marks_steps(self, column: Column) -> bool:
        """Whether a label numbers a wrong step, or repeats the problem with each step marked."""
        problem = as_text(cell(self._row, find(self._row, columns.PROBLEM))) or ""
        repeats = len(problem) > _ECHO and str(cell(self._row, column)).startswith(problem[:_ECHO])
        return repeats or find(self._row, ["steps"]) is not None

    def _holds_verdicts(self, column: Column) -> bool:
        cells = (structured(cell(row, column)) for row in self._sample())
        values = (one for value in cells for one in (value if isinstance(value, list) else [value]))
        return all(_VERDICT.fullmatch((as_text(value) or "").strip()) for value in values)

    def names_options(self, reference: Column | None, lettered: Sequence[Column]) -> bool:
        """Whether columns named by letters are options, as the references then are letters too."""
        letters = {column[0].strip().upper() for column in lettered}
        texts = filter(None, (as_text(cell(row, reference)) for row in self._sample()))
        named = [set(re.findall(r"\w", text.upper())) <= letters for text in texts]
        return (
            2 * sum(named) > len(named) if named else len(letters) > 3 and lettered[0][0].isupper()
        )

    def has_decimal_points(self, reference: Column | None) -> bool:
        texts = (as_text(cell(row, reference)) or "" for row in self._sample())
        return reference is not None and any(map(_POINT_DECIMAL.fullmatch, texts))

    def numbering(self, reference: Column | None, listed: Sequence[Column]) -> Numbering:
        """What whole numbers among the references mean: the one meaning that fits most rows."""
        if not reference or not listed:
            return "value"
        fits, numbers = Counter[Numbering](), 0
        differing: dict[frozenset[Numbering], Row] = {}  # the first row that two meanings split
        for numbers, (row, places) in enumerate(self._meanings(reference, listed), 1):
            fits.update(places.keys())
            for one, other in combinations(places, 2):
                if places[one] != places[other]:
                    differing.setdefault(frozenset([one, other]), row)
            if numbers >= _SAMPLE and len(_likeliest(fits, numbers)) < 2:
                break
        likeliest = _likeliest(fits, numbers)
        for one, other in combinations(likeliest, 2):
            if split := differing.get(frozenset([one, other])):
                raise split.ambiguity(
                    f"{label(reference)} is {cell(split, reference)}, and the file's numbers fit "
                    f"both {one} and {other}. Say which they are with --option-reference"
                )
        return likeliest[0] if likeliest else "value"

    def _meanings(
        self, reference: Column, listed: Sequence[Column]
    ) -> Iterator[tuple[Row, dict[Numbering, int]]]:
        """For each reference that is a whole number, the option that each meaning would pick."""
        found = False
        for count, row in enumerate(self._alike()):
            if count >= _SAMPLE and not found:
                return
            try:
                offered = read_options(row, listed)
            except BadRow:
                continue  # reported in its turn
            if not isinstance(offered, Options):
                continue
            value = cell(row, reference)
            for item in value if isinstance(value, list) else [value]:
                if places := offered.meanings((as_text(item) or "").strip()):
                    found = True
                    yield row, {name: at for name, at in places.items() if at is not None}

    def _sample(self) -> Iterator[Row]:
        return self._alike(_SAMPLE)

    def _alike(self, most: int | None = None) -> Iterator[Row]:
        """This row, and those of the next `most` that have its columns."""
        later = islice(self._stream.ahead(), most)
        keys = self._row.values.keys()
        return chain([self._row], (row for row in later if row.values.keys() == keys))


def _likeliest(fits: Counter[Numbering], numbers: int) -> list[Numbering]:
    most = max(fits.values(), default=0)
    return [name for name, count in fits.items() if count == most >= _LEAST_FIT * numbers]
