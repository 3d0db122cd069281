"""MathUserEval in three steps: answers, judge, report. Each hands the next the original's files."""

import json
import logging
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from winnow.config.files import read_text
from winnow.config.job import Job
from winnow.config.judging import JudgeJob, MathUserEvalConfig
from winnow.config.remote import RemoteConfig
from winnow.config.sampling import EngineConfig
from winnow.data import write_rows
from winnow.data.xlsx import write_workbook
from winnow.errors import InputError
from winnow.evaluation import mathusereval_files as files
from winnow.evaluation.mathusereval_report import read_judgments, sheets
from winnow.pipeline.judge import Estimate, JudgeSummary, estimate, judge_run
from winnow.plan.estimate import estimate as estimate_sampling
from winnow.plan.judge_setup import JudgeSetup, is_served
from winnow.records import Candidate, Problem
from winnow.remote.ledger import Ledger, ledger_path
from winnow.store import Run, is_run

_log = logging.getLogger(__name__)

_UNLISTED_TEMPERATURE = 0.7  # the original tool's, for a category that its file lacks

Sample = Callable[[list[Problem], Path, Job], object]  # runs a job, perhaps showing its progress


@dataclass(slots=True)
class Result:
    answer_file: str | None = None
    unanswered: int = 0
    answers_estimate: Estimate | None = None  # only for an API's model
    estimate: Estimate | None = None  # the judge's
    judging: JudgeSummary | None = None
    judgment_file: str | None = None
    workbook: str | None = None
    sheets: dict[str, list[dict[str, Any]]] = field(default_factory=dict)

    @property
    def complete(self) -> bool:
        return not self.unanswered and (self.judging is None or self.judging.complete)


class Evaluation:
    """Making one checks every step's settings, so that none fails after money is spent."""

    def __init__(self, config: MathUserEvalConfig, answering: Job, judging: JudgeJob) -> None:
        self._config, self._judging, self._out = config, judging, Path(config.out)
        self._answering = _placed(answering)
        model, given = self._answering.engine.model, config.answers
        data, encoding = config.data, config.encoding
        if not (given or model) and data and files.is_answer_file(data, encoding):
            given = data
        self._questions = files.read_questions(data, config.limit, encoding) if data else []
        self._answer_encoding = encoding if given else None  # those made here are UTF-8
        self._steps = set(config.step) or self._usual_steps(answered=bool(given))
        name = config.model_name or (
            given and files.read_answers(given, 1, encoding=encoding).model
        )
        self._name = name or _short_name(self._answering.engine)
        self._stem = re.sub(r"[^\w.+=-]", "_", self._name).lstrip(".") or "_"
        self._judgment_dir = Path(config.judgment_dir or self._out / "judgment")
        answer_dir = Path(config.answer_dir or self._out / "model_answer")
        self._answer_file = Path(given or answer_dir / f"{self._stem}.jsonl")
        self._judgment_file = self._judgment_dir / f"{self._stem}.jsonl"
        self._run = self._out / "judged" / self._stem
        self._sampled = self._out / "sampled" / self._stem
        self._check()

    def run(self, sample: Sample) -> Result:
        result = Result()
        if self._judging.judge.dry_run:
            if "answers" in self._steps and self._answering.engine.backend == "openai":
                result.answers_estimate = self._estimate_answers()
            if "judge" in self._steps:
                result.estimate = self._estimate_judging()
            return result
        if "answers" in self._steps:
            result.unanswered = self._answer(sample)
            result.answer_file = str(self._answer_file)
        if "judge" in self._steps:
            result.judging = self._judge()
            result.judgment_file = str(self._judgment_file)
        if "report" in self._steps:
            self._report(result)
        return result

    def _usual_steps(self, *, answered: bool) -> set[str]:
        model, judge = self._answering.engine.model, self._judging.judge.judge_model
        if judge:
            return {
                "judge",
                "report",
                *["answers"] * bool(model and self._questions and not answered),
            }
        if answered:
            raise InputError("name the judge of these answers with --judge-model")
        return {"answers"} if model else {"report"}

    def _check(self) -> None:
        if "answers" in self._steps:
            if not (self._questions and self._answering.engine.model) or self._config.answers:
                raise InputError("answering needs --data and --model, and takes no --answers")
            if self._answer_file.exists() and not self._sampled.exists():
                raise InputError(
                    f"{self._answer_file} was not made here and would be replaced: judge it with "
                    "--step judge --step report, or give another --model-name"
                )
            self._by_temperature = self._temperatures()
        if "judge" in self._steps:
            self._setup = JudgeSetup(self._judging, "mathusereval")
            if self._setup.rubric.settles:
                raise InputError("MathUserEval needs a rubric that grades from 1 to 10")
            if not self._name:
                raise InputError(
                    "name the answers to judge, with --answers, --model or --model-name"
                )
            if self._judgment_file.exists() and not self._run.exists():
                raise InputError(
                    f"{self._judgment_file} was not made here and would be replaced: move it, or "
                    "give another --judgment-dir"
                )

    def _temperatures(self) -> dict[float, list[Problem]]:
        path, given = self._config.temperature_config_file, self._answering.decoding.temperature
        if path is None or given is not None:
            return {given or 0.0: self._questions}
        try:
            text = read_text(f"@{path}", self._config.encoding)
            listed = {name: float(t) for name, t in json.loads(text).items()}
        except InputError:
            raise
        except (ValueError, TypeError, AttributeError):
            raise InputError(f"{path}: expected a JSON object of category: temperature") from None
        groups: dict[float, list[Problem]] = {}
        for question in self._questions:
            temperature = listed.get(str(question.extra.get("category")), _UNLISTED_TEMPERATURE)
            groups.setdefault(temperature, []).append(question)
        return groups

    def _sampling_jobs(self) -> Iterator[tuple[list[Problem], Path, Job]]:
        """A run has one temperature, so each temperature gets its own."""
        job = self._answering
        for temperature, questions in self._by_temperature.items():
            path = self._sampled / f"temperature-{temperature:g}"
            job = replace(
                job,
                decoding=replace(job.decoding, temperature=temperature),
                remote=self._allowance(self._answering.remote, ledger_path(path, "sampling")),
                work=replace(job.work, retry_failed=True),
            )
            # The references are for the judge: the checker can make nothing of worked text.
            yield [replace(question, reference=None) for question in questions], path, job

    def _answer(self, sample: Sample) -> int:
        candidates: dict[str, Candidate] = {}
        for questions, path, job in self._sampling_jobs():
            sample(questions, path, job)
            run, asked = Run(path), {question.id for question in questions}
            answers = run.candidates(run.index.rows)
            candidates |= {
                c.problem_id: c for c in answers if c.problem_id in asked and c.text.strip()
            }
        rows = files.answer_rows(files.Answers(self._name, self._questions, candidates))
        write_rows(self._answer_file, rows)
        return len(self._questions) - len(candidates)

    def _import(self, run: Path) -> None:
        source = str(self._answer_file)
        answers = files.read_answers(source, self._config.limit, self._name, self._answer_encoding)
        files.import_answers(answers, source, run)

    def _judge(self) -> JudgeSummary:
        self._import(self._run)
        setup = self._setup
        own = ledger_path(self._run, setup.name_in(Run(self._run)) or "")
        setup.job = replace(setup.job, remote=self._allowance(setup.job.remote, own))
        summary = judge_run(self._run, setup)
        rows = files.judgment_rows(Run(self._run), summary.judge, setup.rubric)
        write_rows(self._judgment_file, rows)
        return summary

    def _estimate_answers(self) -> Estimate:
        parts = [estimate_sampling(*job) for job in self._sampling_jobs()]
        inputs, outputs = sum(p.input_tokens for p in parts), sum(p.output_tokens for p in parts)
        cost = self._answering.remote.cost(inputs, outputs)
        return Estimate(sum(part.samples for part in parts), inputs, outputs, cost)

    def _estimate_judging(self) -> Estimate:
        with tempfile.TemporaryDirectory() as scratch:
            run = Path(scratch) / "run"  # a copy, since a dry run changes nothing
            if is_run(self._run):
                shutil.copytree(self._run, run)
            if self._answer_file.exists() or "answers" not in self._steps:
                self._import(run)
            if "answers" in self._steps:
                self._guess_answers(run)
            return estimate(run, self._setup)

    def _guess_answers(self, run: Path) -> None:
        held = set(Run(run).outcomes()["problem_id"].to_pylist()) if is_run(run) else set()
        if missing := [question for question in self._questions if question.id not in held]:
            _log.info("%d answers to come are taken to be as long as the references", len(missing))
            guesses = {q.id: Candidate(q.id, 0, q.reference or q.text) for q in missing}
            answers = files.Answers(self._name, missing, guesses)
            files.import_answers(answers, str(self._config.data), run)

    def _report(self, result: Result) -> None:
        sources = self._config.judgments or [str(self._judgment_dir)]
        tables = sheets(read_judgments(sources, self._questions))
        result.workbook = self._config.workbook or str(self._out / "results.xlsx")
        write_workbook(result.workbook, tables)
        for table in tables:
            result.sheets[table.name] = [
                dict(zip(table.header, r, strict=True)) for r in table.rows
            ]

    def _allowance(self, remote: RemoteConfig, own: Path) -> RemoteConfig:
        """The limits hold for answers and judge together: a step gets what the others left."""
        judge = self._setup.name_in(Run(self._run)) if self._judges_here() else None
        paths = {*self._sampled.glob("*/spend/*.jsonl"), ledger_path(self._run, judge or "")}
        ledgers = [Ledger(path, remote) for path in paths - {own}]
        tokens, cost = sum(one.tokens for one in ledgers), sum(one.cost for one in ledgers)
        if not (remote.limited and tokens):
            return remote
        _log.info("the other steps have spent %d tokens, which count against the limits", tokens)
        most_tokens, most_cost = remote.max_total_tokens, remote.max_cost
        return replace(
            remote,
            max_total_tokens=None if most_tokens is None else max(0, most_tokens - tokens),
            max_cost=None if most_cost is None else max(0.0, most_cost - cost),
        )

    def _judges_here(self) -> bool:
        return "judge" in self._steps and is_run(self._run)


def _short_name(engine: EngineConfig) -> str:
    name = Path(engine.model or "").name
    return name if engine.backend == "openai" else name.rpartition(":")[2]


def _placed(job: Job) -> Job:
    """--base-url may be meant for the judge alone: a folder or a class stays local."""
    engine, model = job.engine, job.engine.model
    if not model:
        return job
    if model.isidentifier() and Path(f"inference/api_models/{model}.py").is_file():
        engine = replace(engine, model=f"inference.api_models.{model}:{model}")  # the original's
    on_disk = engine.backend == "auto" and Path(model).is_dir()
    if on_disk or not is_served(str(engine.model), engine.backend, job.remote):
        return replace(job, engine=engine, remote=RemoteConfig())
    return replace(job, engine=replace(engine, backend="openai"))
