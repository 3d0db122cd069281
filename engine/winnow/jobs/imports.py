"""Anyone's candidates, as a run."""

from itertools import compress
from pathlib import Path

from winnow import __version__
from winnow.config.data import CandidatesConfig, DataConfig
from winnow.data import Imported, read_candidates, source_identity
from winnow.data.sources import checksum
from winnow.errors import InputError
from winnow.jobs.intake import ProblemIntake, note_source, problem_size, spooled
from winnow.records import digest
from winnow.store import Run, RunWriter, is_run
from winnow.store.missing import Held

_NOTE = "import"


def open_source(
    source: str | Path,
    out: str | Path | None,
    data: DataConfig | None = None,
    candidates: CandidatesConfig | None = None,
) -> Path:
    """The run to work on: `source` if it is one, else `out` with the file's candidates in it."""
    if is_run(source):
        if out is not None and Path(out).resolve() != Path(source).resolve():
            from winnow.jobs.merge import merge

            merge([source], out)
            return Path(out)
        return Path(source)
    rows = read_candidates(str(source), data, candidates)
    if out is None:
        next(rows, None)  # a missing or malformed file is the first thing to hear of
        raise InputError(f"{source} is not a run folder: name one for its candidates, with --out")
    # Reading a file again takes far longer than finding that nothing has changed.
    hashed = checksum(str(source))
    settings = repr(data or DataConfig()), repr(candidates or CandidatesConfig())
    asked = digest(__version__, hashed or "", *settings)
    if hashed and is_run(out) and (run := Run(out)).manifest.notes.get(_NOTE) == _state(run, asked):
        return Path(out)
    with spooled(rows, _size) as batches, RunWriter(out) as writer:
        if writer.manifest.sampling is not None:
            raise InputError(f"{out} holds winnow's own samples: import into a new --out")
        importer = _Importer(writer, str(source), candidates)
        for batch in batches:
            importer.add(batch)
        note_source(writer, source_identity(source))
        writer.manifest.notes[_NOTE] = _state(writer.read(), asked)
        writer.save_manifest()
    return Path(out)


def _state(run: Run, asked: str) -> dict[str, object]:
    """What was imported, and the rows that it left: a file of the run may be lost later."""
    imported = [
        n for n, about in run.manifest.scorers.items() if about.get("readout") == "imported"
    ]
    scores = sum(int((run.index.label_rows("scores", name) >= 0).sum()) for name in imported)
    return {"input": asked, "rows": [len(run.index.problem_ids), len(run.index.rows), scores]}


def _size(imported: Imported) -> int:
    return problem_size(imported.problem) + imported.characters


class _Importer:
    def __init__(self, writer: RunWriter, source: str, config: CandidatesConfig | None) -> None:
        self._writer, self._source = writer, source
        self._intake, self._held = ProblemIntake(writer), Held(writer.read())
        self._column = config and config.score_column
        self._scorer: str | None = None

    def add(self, batch: list[Imported]) -> None:
        candidates = [candidate for one in batch for candidate in one.candidates]
        subjects = [candidate.subject for candidate in candidates]
        lacking, clashing = self._held.candidates(subjects)
        if clashing.any():
            problem_id, index, _ = subjects[int(clashing.argmax())]
            raise InputError(
                f"{self._writer.path} holds another text as candidate {index} of problem "
                f"{problem_id!r} than {self._source} does: import into a new --out"
            )
        self._intake.add(one.problem for one in batch)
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
