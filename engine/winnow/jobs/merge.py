"""Joining runs, such as the shards of a job array."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from winnow.errors import InputError
from winnow.jobs.intake import ProblemIntake, note_source
from winnow.selection.summary import Summary, summarise
from winnow.store import Manifest, Run, RunWriter, Status
from winnow.store.manifest import differences
from winnow.store.migration import upgrader
from winnow.store.missing import Held
from winnow.store.rows import problems_from
from winnow.store.schemas import MAKER_COLUMN, with_column

log = logging.getLogger(__name__)

# The keys of a job that name a maker, as shown.
_ROLES = {"scorer": "critic", "judge": "judge", "verifier": "verifier"}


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
        writer.save_status(Status())  # so that a merge that is killed reads as interrupted
        _drop_as_sources_do(writer, manifests)
        intake = ProblemIntake(writer)
        for path in paths:
            _add(writer, intake, Run(path))
        summary = summarise(writer.read())
        statuses = {path: status for path in paths if (status := Status.load(path))}
        for path, status in statuses.items():
            if status.state in ("running", "interrupted"):
                log.warning(
                    "%s is not finished (%s): merge it again when it is", path, status.state
                )
                summary.complete = False
        done = sum(status.problems_done for status in statuses.values())
        problems, failures = summary.problems, sum(summary.failures.values())
        merged = Status("incomplete", problems, min(done, problems), failures=failures)
        merged.done["sample"] = merged.planned = summary.candidates
        if summary.complete:
            merged.state = "complete"
        writer.save_status(merged)
    return summary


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


def _add(writer: RunWriter, intake: ProblemIntake, run: Run) -> None:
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
    overlaps = [
        (intake.add(problems_from(rows)) < known).any() for rows in _counted(run, "problems")
    ]
    intake.correct()
    # Shards share no problem, and indexing the whole run again for each would be quadratic.
    before = Held(writer.read()) if any(overlaps) else None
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
