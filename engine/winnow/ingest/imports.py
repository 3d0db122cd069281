"""Anyone's candidates, as a run."""

from dataclasses import replace
from itertools import compress
from pathlib import Path

from winnow import __version__
from winnow.collecting import collecting_seldom
from winnow.config.data import CandidatesConfig, DataConfig
from winnow.data import Imported, read_candidates, source_identity
from winnow.data.own_columns import OwnColumns
from winnow.data.scratch import spooled
from winnow.data.sources import checksum
from winnow.errors import InputError
from winnow.ingest.intake import ProblemIntake, note_source
from winnow.plan.resume import source_name
from winnow.records import Candidate, Key, Subject, digest
from winnow.store import Run, RunWriter, is_run
from winnow.store.missing import Held
from winnow.store.rows import columns_json
from winnow.store.status import unfinished_sources

_NOTE = "import"


@collecting_seldom()
def open_source(
    source: str | Path,
    out: str | Path | None,
    data: DataConfig | None = None,
    candidates: CandidatesConfig | None = None,
    *,
    drop_missing: bool = False,
) -> Path:
    """The run to work on: `source` if it is one, else `out` with the file's candidates in it."""
    if is_run(source):
        if drop_missing:
            raise InputError(f"--drop-missing needs a file of candidates, and {source} is a run")
        if out is not None and Path(out).resolve() != Path(source).resolve():
            from winnow.ingest.merge import merge

            merge([source], out)
            return Path(out)
        return Path(source)
    rows = read_candidates(str(source), data, candidates, own := OwnColumns())
    if out is None:
        next(rows, None)  # a missing or malformed file is the first thing to hear of
        raise InputError(f"{source} is not a run folder: name one for its candidates, with --out")
    # Reading a file again takes far longer than finding that nothing has changed.
    hashed = checksum(str(source))
    settings = repr(data or DataConfig()), repr(candidates or CandidatesConfig()), str(drop_missing)
    asked = digest(__version__, hashed or "", *settings)
    name = source_name(source)
    if hashed and is_run(out) and _is_imported(Run(out), name, asked):
        return Path(out)
    with spooled(rows) as batches, RunWriter(out) as writer:
        if writer.manifest.sampling is not None:
            raise InputError(f"{out} holds winnow's own samples: import into a new --out")
        intake = ProblemIntake(writer)
        intake.held.match(one.problem for one in batches.values())
        importer = _Importer(writer, intake, str(source), candidates, own)
        with writer.bringing_in([name]):
            for batch in batches:
                importer.add(batch)
            writer.correct_candidates(importer.changed)
            intake.correct()
        if not (data and data.limit):
            intake.settle_missing(intake.missing(), str(source), drop=drop_missing)
        note_source(writer, source_identity(source))
        writer.manifest.notes[_NOTE] = _state(writer.read(), asked)
        writer.save_manifest()
    return Path(out)


def _is_imported(run: Run, name: str, asked: str) -> bool:
    whole = name not in unfinished_sources(run.path)
    return whole and run.manifest.notes.get(_NOTE) == _state(run, asked)


def _state(run: Run, asked: str) -> dict[str, object]:
    """What was imported, and the rows that it left: a file of the run may be lost later."""
    imported = [
        n for n, about in run.manifest.scorers.items() if about.get("readout") == "imported"
    ]
    scores = sum(int((run.index.label_rows("scores", name) >= 0).sum()) for name in imported)
    counts = len(run.index.problem_ids), len(run.index.rows), scores, len(run.manifest.dropped)
    return {"input": asked, "rows": list(counts)}


class _Importer:
    def __init__(
        self,
        writer: RunWriter,
        intake: ProblemIntake,
        source: str,
        config: CandidatesConfig | None,
        own: OwnColumns,
    ) -> None:
        self.changed: dict[Key, tuple[str | None, str | None]] = {}  # stored candidates' columns
        self._writer, self._intake, self._source, self._own = writer, intake, source, own
        self._run = writer.read()
        self._held = Held(self._run)
        self._column = config and config.score_column
        self._scorer: str | None = None

    def add(self, batch: list[Imported]) -> None:
        problems = [self._own.of_problem(one.problem) for one in batch]
        batch = [one for one in map(self._as_held, batch) if one]
        candidates = self._own.of_candidates([c for one in batch for c in one.candidates])
        subjects = [candidate.subject for candidate in candidates]
        lacking, clashing = self._held.candidates(subjects)
        if clashing.any():
            problem_id, index, _ = subjects[int(clashing.argmax())]
            raise InputError(
                f"{self._writer.path} holds another text as candidate {index} of problem "
                f"{problem_id!r} than {self._source} does: import into a new --out"
            )
        self._intake.add((self._intake.held.as_held(problem), True) for problem in problems)
        self._compare(list(compress(candidates, ~lacking)), list(compress(subjects, ~lacking)))
        new = list(compress(zip(candidates, subjects, strict=True), lacking))
        hashes = [(subject[2], candidate.solution_hash) for candidate, subject in new]
        self._writer.add_candidates([candidate for candidate, _ in new], hashes)

        scores = [s for one in batch for s in one.scores or [None] * len(one.candidates)]
        if any(scores):
            if self._scorer is None:
                identity = {"readout": "imported", "column": self._column}
                self._scorer = self._writer.register(
                    "scorers", self._column or "imported", identity
                )
            wanted = self._held.labels("scores", self._scorer, subjects)
            rows = zip(subjects, scores, wanted, strict=True)
            labels = [(subject, score) for subject, score, lacks in rows if score and lacks]
            self._writer.add_labels("score", self._scorer, labels)

    def _as_held(self, imported: Imported) -> Imported | None:
        """Under the id that the run knows its problem by. None if that was dropped."""
        held = self._intake.held
        name = held.as_held(imported.problem).id
        if name in held.dropped:
            return None
        if name == imported.problem.id:
            return imported
        return replace(
            imported, candidates=[replace(c, problem_id=name) for c in imported.candidates]
        )

    def _compare(self, candidates: list[Candidate], subjects: list[Subject]) -> None:
        """Note which of these, that the run holds, now have another model or other columns."""
        stored = self._run.view("candidates").take(self._held.rows(subjects), ["model", "extra"])
        for one, *was in zip(candidates, *stored.to_pydict().values(), strict=True):
            now = one.model, columns_json(one.extra) if one.extra else None
            if tuple(was) != now:
                self.changed[one.problem_id, one.index] = now
