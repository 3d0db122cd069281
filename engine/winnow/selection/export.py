"""Data from one run or a pool of them, streamed a problem at a time."""

import json
import logging
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

import orjson
import pyarrow as pa

from winnow.collecting import collecting_seldom
from winnow.config.base import flag
from winnow.config.export import PROBLEM_FORMATS, ExportConfig
from winnow.config.training import CriticDataConfig
from winnow.data import hub, write_rows
from winnow.data.batching import batched
from winnow.data.dataset import DATA, is_export, is_folder, writing_dataset
from winnow.data.owned import OwnedFiles
from winnow.data.writing import arrow_batch
from winnow.errors import InputError
from winnow.phrases import listed
from winnow.selection import trainers
from winnow.selection.card import data_card
from winnow.selection.choosing import SPARE, Chooser, Selected
from winnow.selection.critic import CriticRows
from winnow.selection.examples import Row
from winnow.selection.exclusion import PairVerifier
from winnow.selection.exported import Exported
from winnow.selection.filters import DISPUTED, Filters
from winnow.selection.listing import Listing
from winnow.selection.outputs import check_output
from winnow.selection.overlap.review import file_beside
from winnow.selection.pool import Pool, Pooled, Runs
from winnow.selection.problem_rows import ProblemRows, with_columns
from winnow.selection.solution_rows import Carried, SolutionRows
from winnow.store.rows import encodable
from winnow.urls import Place, Url, place_of

log = logging.getLogger(__name__)

_FOR_FOLDERS = {"shard_size", "license", "push_to_hub"}
_BATCH_ROWS, _BATCH_CHARACTERS = 4096, 16 << 20


@collecting_seldom()
def export(
    runs: Runs,
    out: str | Path,
    config: ExportConfig,
    critic_data: CriticDataConfig | None = None,
    verifier: PairVerifier | None = None,
) -> Exported:
    """`out` is a file, or a folder for Parquet shards and a data card."""
    place, folder = place_of(out), is_folder(out)
    if config.push_to_hub and isinstance(place, Url):
        raise InputError("--push-to-hub needs a local folder as --out")
    if not folder and (name := min(_FOR_FOLDERS & config.changed().keys(), default=None)):
        raise InputError(f"{flag(name)} needs a folder as --out, and {out} names a file")
    if verifier and not config.exclude_paraphrases:
        raise InputError("in an export, --verifier-model needs --exclude-paraphrases")
    review = file_beside(out)
    parquet = folder or str(out).lower().endswith(".parquet")
    exporter = Exporter(runs, config, critic_data, [review], parquet=parquet)
    _check_places(out, exporter.pool, config, critic_data)
    exclusion = exporter.filters.exclusion
    try:
        if verifier:
            exclusion.settle(verifier)
    finally:  # its rulings were paid for
        if exclusion.test_sets:
            exclusion.review.save(review)
    exclusion.tell(f"in {review}")
    done, rest = exporter.result, map(_encodable, exporter.rows())
    done.out = str(out)
    first = list(islice(rest, 1))
    if not first and _holds_something(place):
        raise InputError(f"the export is empty, so {out} is left as it is. {done.why_empty()}")
    rows, types = chain(first, rest), exporter.types()
    if folder:
        with writing_dataset(place) as dataset:
            split = "split" if config.format == "critic" else None
            dataset.write(rows, types, round(config.shard_size * 1e6), split)
            if config.trainer == "llama-factory":
                entry = trainers.llama_factory_entry(DATA, pairs=config.format == "dpo")
                dataset.add_file(trainers.DATASET_INFO, json.dumps({"winnow": entry}, indent=1))
            dataset.describe(data_card(exporter.pool, config, done, dataset), config.license)
    else:
        write_rows(out, rows, types)
        if config.trainer == "llama-factory":
            entry = trainers.llama_factory_entry(place.name, pairs=config.format == "dpo")
            log.info("its entry for %s: %s", trainers.DATASET_INFO, json.dumps(entry))
    if config.push_to_hub and not done.rows:
        raise InputError(f"{out} is empty, so it was not uploaded")
    if config.push_to_hub:
        done.url = hub.upload(Path(str(place)), config.push_to_hub, public=config.public)
    return done


def _check_places(
    out: str | Path, pool: Pool, config: ExportConfig, critic_data: CriticDataConfig | None
) -> None:
    """`out`, and each file that an earlier export wrote in it."""
    sources = [*config.exclude, *(one.partition("=")[2] for one in config.exclude)]
    sources += filter(None, [config.matches, critic_data.labels if critic_data else None])
    path, runs = place_of(out), [member.run.path for member in pool.members]
    for place in out, *(path / name for name in OwnedFiles(path).hashes):
        check_output(place, sources, runs)


def _holds_something(path: Place) -> bool:
    if not path.is_file():
        return is_export(path)
    with path.open("rb") as file:
        return bool(file.read(1))


def _encodable(row: Row) -> Row:
    """JSON, as in a call's arguments, can hold half a surrogate pair, which no file can."""
    try:
        orjson.dumps(row)  # the fastest way to find out
    except TypeError:
        return dict(encodable(row))
    return row


class Exporter:
    """Making one checks the settings against the runs. `result` is whole once `rows` has ended."""

    def __init__(
        self,
        runs: Runs,
        config: ExportConfig,
        critic_data: CriticDataConfig | None = None,
        reviews: Sequence[Place] = (),
        *,
        parquet: bool = False,
    ) -> None:
        self.pool = pool = Pool(runs, config.scorer, config.matches)
        pool.warn_if_unfinished()
        self._config, self._critic_data = config, critic_data or CriticDataConfig()
        if config.format != "critic" and self._critic_data != CriticDataConfig():
            raise InputError(
                "--labels and --test-share are for --format critic. To override verdicts, "
                "use `winnow correct --labels`"
            )
        self._carried = Carried(pool, config)
        rates = config.format == "pass-rates" or config.bounds_pass_rate
        if (rates or self._carried.uses_pass_rate) and pool.why_no_pass_rates:
            raise InputError(
                f"{pool.why_no_pass_rates}, and a problem's pass rate could only be 0 or 1. "
                "Repeat the run's command with --until-correct 4, or with no rule or budget"
            )
        raw = any(member.prompt.raw_prompt for member in pool.members)
        if raw and config.trainer != "trl" and not config.student:
            raise InputError(f"--trainer {config.trainer} needs chat turns, and {pool} has none")
        self.filters = Filters(pool, config, reviews)
        self.result = Exported(candidates=len(pool), matches=self.filters.exclusion.matches)
        self.result.test_sets = self.filters.exclusion.test_sets
        self._matched = {match.problem_id for match in self.result.matches}
        self._matched |= {
            m["problem_id"] for one in pool.members for m in one.run.manifest.excluded
        }
        self._listing, self._problems = Listing(pool), ProblemRows(pool)
        self._student, thinking = None, config.thinking
        if config.student:
            from winnow.selection.student_rows import StudentRows  # it imports transformers

            self._student = StudentRows(config, self.result)
            if thinking != "none":  # apart, or for plain text where it was written
                thinking = "inline" if raw else "field"
        self._solutions = SolutionRows(pool, thinking, self._carried, parquet)
        if config.format not in (*PROBLEM_FORMATS, "critic"):
            self._chooser = Chooser(pool, config, self.filters)
            self.result.min_score = self._chooser.bar.min_score

    def types(self) -> pa.Schema | None:
        """Those that a Parquet file should give the columns of these names."""
        if self._config.format == "candidates":
            return self._listing.schema
        if self._config.format in ("verl", "prompts"):
            return self._problems.types()
        if self._config.format not in ("sft", "dpo", "best") or self._config.trainer != "trl":
            return None
        shape = self._student.shape if self._student else "inline"
        if shape == "text" or not (shape == "field" or self._solutions.has_calls):
            return None
        # As structs, each turn would gain a null for every key that another turn has, such as
        # `tool_calls`, at which some chat templates fail.
        return pa.schema(dict.fromkeys(["messages", "chosen", "rejected"], pa.list_(pa.json_())))

    def rows(self) -> Iterator[Row]:
        format, result = self._config.format, self.result
        if format == "critic":
            critic = CriticRows(self.pool, self._config, self._critic_data, result)
            for row in critic.rows(self.filters.exclusion):
                self._count(row["problem_id"])
                yield row
        else:
            rows = self._student.rows(self._pooled_rows()) if self._student else self._pooled_rows()
            layout = trainers.LAYOUTS.get(self._config.trainer)
            yield from map(layout, rows) if layout else rows
        result.excluded, result.left_out = len(result.matches), +result.left_out

    def reader(self) -> pa.RecordBatchReader:
        """The rows of --format candidates."""
        schema = self._listing.schema
        for name in self._carried.names:
            if name not in schema.names:
                schema = schema.append(pa.field(name, self._carried.type_of(name)))
        texts = [field.name for field in schema if field.type == pa.string()]
        batches = batched(map(_encodable, self.rows()), _characters, _BATCH_CHARACTERS, _BATCH_ROWS)
        tables = (arrow_batch(batch, schema, texts) for batch in batches)
        return pa.RecordBatchReader.from_batches(schema, tables)

    def _pooled_rows(self) -> Iterator[Row]:
        format, result, disputed = self._config.format, self.result, []
        make = self._of_problem if format in PROBLEM_FORMATS else self._of_solutions
        stood_in = any(member.stand_ins for member in self.pool.members)
        for pooled in self.pool:
            if pooled.spare:
                result.left_out[SPARE] += len(pooled.spare)
            why = self.filters.of_problem(pooled) if pooled.outcomes else SPARE
            if why == DISPUTED:
                disputed.append(pooled.problem.id)
            beside, before = self._carried.of_problem(pooled), result.rows
            if stood_in and format != "verl":
                beside = {"majority_reference": pooled.stand_in or ""} | beside
            for row in make(pooled, why):
                self._count(row.get("problem_id", pooled.problem.id))
                yield with_columns(row, beside, set()) if beside else row
            result.problems += result.rows > before
        if disputed:
            log.warning(
                "problems left out, as they come with different references: %s. If you "
                "have corrected them, repeat each run's command with the corrected file",
                listed(disputed),
            )

    def _count(self, problem_id: str) -> None:
        self.result.rows += 1
        if problem_id in self._matched:
            self.result.matched_ids_written.add(problem_id)

    def _of_problem(self, pooled: Pooled, why: str | None) -> Iterator[Row]:
        rows, result = self._problems, self.result
        make = {"verl": rows.verl, "prompts": rows.prompt, "pass-rates": rows.pass_rate}
        if row := None if why else make[self._config.format](pooled):
            result.kept += len(pooled.outcomes)
            result.decided_by.update(one.decided_by for one in pooled.outcomes if one.decided_by)
            yield row
        else:
            result.left_out[why or "of problems with no verdicts"] += len(pooled.outcomes)

    def _of_solutions(self, pooled: Pooled, why: str | None) -> Iterator[Row]:
        format, rows, result = self._config.format, self._solutions, self.result
        if why:
            choice = Selected([], {one.row: why for one in pooled.outcomes})
        else:
            choice = self._chooser.choose(pooled)
        if format == "dpo":
            made = rows.dpo(pooled, self._chooser.pairs(pooled, choice))
        elif format == "candidates":
            made = self._listed(pooled, choice)
        else:
            made = (rows.sft if format == "sft" else rows.best)(pooled, choice.kept)
        for reason in choice.why_not.values():
            result.left_out[reason] += 1
        for solution in choice.kept:
            result.kept += 1
            result.models[rows.model_of(solution)] += 1
            if solution[0].verdict and solution[0].decided_by:
                result.decided_by[solution[0].decided_by] += 1
        return made

    def _listed(self, pooled: Pooled, choice: Selected) -> Iterator[Row]:
        why_not = choice.why_not | {one.row: SPARE for one in pooled.spare}
        for solution in self.pool.solutions([*pooled.outcomes, *pooled.spare]):
            why = why_not.get(solution[0].row)
            row = self._listing.row(pooled, *solution) | {"kept": why is None, "why_not": why}
            row |= self._solutions.tokens(solution)
            yield with_columns(row, self._carried.of_candidate(pooled, solution), set())


def _characters(row: Row) -> int:
    return sum(len(value) for value in row.values() if isinstance(value, str))
