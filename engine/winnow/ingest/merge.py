"""Joining runs, such as the shards of a job array."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from winnow.collecting import collecting_seldom
from winnow.errors import InputError
from winnow.ingest.intake import ProblemIntake, note_source
from winnow.reports.summary import Summary, summarise
from winnow.store import Manifest, Run, RunWriter, Status
from winnow.store.manifest import differences
from winnow.store.migration import upgrader
from winnow.store.missing import Held
from winnow.store.rows import problems_from
from winnow.store.schemas import MAKER_COLUMN, with_column
from winnow.store.status import unfinished_note, unfinished_sources

log = logging.getLogger(__name__)

# The keys of a job that name a maker, as shown.
_ROLES = {"scorer": "critic", "judge": "judge", "verifier": "verifier"}


@collecting_seldom()
def merge(sources: Sequence[str | Path], out: str | Path) -> Summary:
    """Add to `out` what it lacks of each source. Where two hold one key, the first wins."""
    paths = [Path(source) for source in sources]
    manifests = [Manifest.load(path) for path in paths]
    for path, manifest in zip(paths, manifests, strict=True):
        if path.resolve() == Path(out).resolve():
            raise InputError(f"{path} is both a source and --out")
        _check_alike(paths[0], manifests[0], path, manifest)
    with RunWriter(out) as writer:
        held = writer.manifest
        if len(writer.read().view("problems")):
            _check_alike(Path(out), held, paths[0], manifests[0])
        else:
            held.sampling, held.checker = manifests[0].sampling, manifests[0].checker
            held.job, held.notes = dict(manifests[0].job), manifests[0].notes
            held.columns = manifests[0].columns
        # Before the rows are read, since a source's job may end in between.
        statuses = {path: status for path in paths if (status := Status.load(path))}
        unfinished = [p for p, one in statuses.items() if one.state in ("running", "interrupted")]
        partial = [path.resolve().name for path in unfinished]
        writer.save_unfinished([*unfinished_sources(writer.path), *partial])
        whole = [name for path in paths if (name := path.resolve().name) not in partial]
        with writer.bringing_in(whole):
            _drop_as_sources_do(writer, manifests)
            intake, earlier = ProblemIntake(writer), _EarlierRows(writer)
            for path in paths:
                _add(writer, intake, earlier, Run(path))
            summary = summarise(writer.read())
            writer.save_status(_status(summary, statuses.values()))
        for path in unfinished:
            state = statuses[path].state
            log.warning("%s is not finished (%s): merge it again when it is", path, state)
        if not unfinished and (note := unfinished_note(writer.path)):
            log.warning("%s is not finished: %s", writer.path, note)
        summary.complete &= not unfinished_sources(writer.path)
    return summary


def _status(summary: Summary, sources: Iterable[Status]) -> Status:
    done = min(sum(status.problems_done for status in sources), summary.problems)
    merged = Status("complete" if summary.complete else "incomplete", summary.problems, done)
    merged.done["sample"] = merged.planned = summary.candidates
    merged.failures = sum(summary.failures.values())
    return merged


class _EarlierRows:
    """What the run holds of a source's problems.

    Indexing the whole run for each source would be quadratic. Shards share no problem, so one index
    serves until a source has a problem that has been written to since.
    """

    def __init__(self, writer: RunWriter) -> None:
        self._writer = writer
        self._held: Held | None = None
        self._written: set[int] = set()  # positions

    def of(self, positions: list[int], known: int, *, corrected: bool) -> Held | None:
        """None if all are new to the run, which had `known` problems. They count as written to."""
        overlaps = min(positions, default=known) < known
        if corrected or not self._written.isdisjoint(positions):
            self._held = None
        if overlaps and self._held is None:
            self._held, self._written = Held(self._writer.read()), set()
        self._written.update(positions)
        return self._held if overlaps else None


def _check_alike(one: Path, first: Manifest, other: Path, second: Manifest) -> None:
    def rule(manifest: Manifest) -> dict[str, object]:
        """The job, with its models by what they are and not by their names."""
        makers, found = manifest.scorers | manifest.judges | manifest.verifiers, dict(manifest.job)
        for role, title in _ROLES.items():
            about = makers.get(found.pop(role, None) or "", {})
            found |= {f"{title} {key}": value for key, value in about.items() if key != "model"}
            model = about.get("model", {})
            found[title] = model.get("fingerprint") or model.get("name")
        return found | {"checker": manifest.checker}

    changed = differences(first.sampling or {}, second.sampling or {})
    if changed := changed + differences(rule(first), rule(second)):
        raise InputError(f"{other} was not made as {one} was:\n  " + "\n  ".join(changed))


def _drop_as_sources_do(writer: RunWriter, sources: Sequence[Manifest]) -> None:
    held = writer.manifest
    if dropped := [name for source in sources for name in source.dropped]:
        stored = set(writer.read().index.problem_ids.to_pylist())
        writer.drop_problems([name for name in dropped if name in stored])
        held.dropped = list(dict.fromkeys([*held.dropped, *dropped]))
    for source in sources:
        held.aliases |= source.aliases
        known = {match["problem_id"] for match in held.excluded}
        held.excluded += [match for match in source.excluded if match["problem_id"] not in known]
    writer.save_manifest()


def _add(writer: RunWriter, intake: ProblemIntake, earlier: _EarlierRows, run: Run) -> None:
    held, theirs = writer.manifest, run.manifest
    names = {n: writer.register("scorers", n, about) for n, about in theirs.scorers.items()}
    names |= {n: writer.register("judges", n, about) for n, about in theirs.judges.items()}
    names |= {n: writer.register("verifiers", n, about) for n, about in theirs.verifiers.items()}
    held.job |= {role: names[theirs.job[role]] for role in _ROLES if theirs.job.get(role)}
    for source in theirs.sources:
        note_source(writer, source)
    held.sessions += [session for session in theirs.sessions if session not in held.sessions]
    writer.save_manifest()

    known = len(intake)
    added = (intake.add(problems_from(rows)) for rows in _counted(run, "problems"))
    positions = [position for some in added for position in some.tolist()]
    before = earlier.of(positions, known, corrected=intake.correct())
    for rows in _counted(run, "candidates"):
        _append(writer, "candidates", rows.filter(before.candidates(rows)[0]) if before else rows)
    for table, column in MAKER_COLUMN.items():
        for rows in _counted(run, table):
            rows = _renamed(rows, column, names)
            if table == "checks":
                rows = _renamed(rows, "verifier", names)
            _append(writer, table, _lacking_labels(before, table, rows) if before else rows)
    for rows in _counted(run, "failures"):
        _append(writer, "failures", _renamed(rows, "maker", names))


def _lacking_labels(held: Held, table: str, rows: pa.Table) -> pa.Table:
    lacking, makers = ~held.candidates(rows)[1], rows[MAKER_COLUMN[table]]
    for maker in makers.unique().to_pylist():
        lacking &= np.asarray(pc.not_equal(makers, maker)) | held.labels(table, maker, rows)
    return rows.filter(lacking)


def _counted(run: Run, table: str) -> Iterator[pa.Table]:
    rows = np.sort(run.index.counted_rows(table))
    return map(upgrader(run, table), run.view(table).take_batches(rows))


def _renamed(rows: pa.Table, column: str, names: dict[str, str]) -> pa.Table:
    makers = pa.array([names.get(name, name) for name in rows[column].to_pylist()], pa.string())
    return with_column(rows, column, makers)


def _append(writer: RunWriter, table: str, rows: pa.Table) -> None:
    if dropped := writer.manifest.dropped:
        rows = rows.filter(~pc.field("problem_id").isin(dropped))
    for batch in rows.combine_chunks().to_batches() if rows.num_rows else ():
        writer.append(table, batch)
