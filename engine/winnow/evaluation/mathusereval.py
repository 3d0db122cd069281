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

from winnow.config.base import settings_of
from winnow.config.commands import JUDGE_ONLY
from winnow.config.files import read_text
from winnow.config.job import Job
from winnow.config.judging import MathUserEvalConfig
from winnow.config.models import JUDGE, SAMPLER
from winnow.config.tools import ToolConfig
from winnow.data import write_rows
from winnow.data.owned import OwnedFiles
from winnow.data.xlsx import write_workbook
from winnow.errors import InputError
from winnow.evaluation import mathusereval_files as files
from winnow.evaluation.mathusereval_report import read_judgments, sheets
from winnow.pipeline.estimate import Estimate, estimate, estimate_judging
from winnow.pipeline.judge import JudgeSummary, judge_run
from winnow.plan.build import build_plan
from winnow.plan.graders import rubric_of
from winnow.plan.resume import resumed
from winnow.plan.servers import place_of, with_servers
from winnow.records import Candidate, Problem
from winnow.remote.ledger import Spend
from winnow.reports.summary import Summary
from winnow.runtime.gpus import gpu_bytes
from winnow.store import Run, is_run

_log = logging.getLogger(__name__)

_UNLISTED_TEMPERATURE = 0.7  # the original tool's, for a category that its file lacks

Runner = Callable[..., Summary]  # `run_job`, perhaps showing its progress


@dataclass(slots=True)
class MathUserEvalResult:
    answer_file: str | None = None
    unanswered: int = 0
    spend: Spend | None = None  # on the answers and the grades together
    judging: JudgeSummary | None = None
    judgment_file: str | None = None
    workbook: str | None = None
    sheets: dict[str, list[dict[str, Any]]] = field(default_factory=dict)

    @property
    def complete(self) -> bool:
        return not self.unanswered and (self.judging is None or self.judging.complete)


class MathUserEval:
    """Every step's settings are checked first, so that none fails after money is spent."""

    def __init__(self, config: MathUserEvalConfig, job: Job) -> None:
        self._config, self._out = config, Path(config.out)
        # Keys are given out while both servers are in view. Each step then gets its own model.
        job = with_servers(_as_the_original_runs(job.updated(encoding=config.encoding)))
        self._answering = job.without(JUDGE_ONLY)
        self._judging = job.without(["model", *settings_of(ToolConfig)]).updated(limit=config.limit)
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
        self._name = name or _short_name(self._answering)
        self._stem = re.sub(r"[^\w.+=-]", "_", self._name).lstrip(".") or "_"
        self._judgment_dir = Path(config.judgment_dir or self._out / "judgment")
        answer_dir = Path(config.answer_dir or self._out / "model_answer")
        self._answer_file = Path(given or answer_dir / f"{self._stem}.jsonl")
        self._judgment_file = self._judgment_dir / f"{self._stem}.jsonl"
        self._run = self._out / "judged" / self._stem
        self._sampled = self._out / "sampled" / self._stem
        self._check()

    def estimate(self) -> Estimate:
        parts = []
        if "answers" in self._steps:
            parts += [estimate(*job) for job in self._sampling_jobs()]
        if "judge" in self._steps:
            parts.append(self._estimate_judging())
        return sum(parts, Estimate(0.0, (0.0, 0.0), 0, {}, []))

    def run(self, runner: Runner) -> MathUserEvalResult:
        if "judge" in self._steps:  # its settings are checked before any answer is paid for
            build_plan("judge", self._judging, self._run, gpu_bytes())
        result = MathUserEvalResult()
        if "answers" in self._steps:
            self._answer(runner, result)
        if "judge" in self._steps:
            result.judging = self._judge()
            result.judgment_file = str(self._judgment_file)
            result.spend = result.judging.spend or result.spend
        if "report" in self._steps:
            self._report(result)
        return result

    def _usual_steps(self, *, answered: bool) -> set[str]:
        model = self._answering.engine.model
        if JUDGE in self._judging.roles:
            to_answer = model and self._questions and not answered
            return {"answers", "judge", "report"} if to_answer else {"judge", "report"}
        if answered:
            raise InputError("name the judge of these answers with --judge-model")
        return {"answers"} if model else {"report"}

    def _check(self) -> None:
        if "answers" in self._steps:
            if not (self._questions and self._answering.engine.model) or self._config.answers:
                raise InputError("answering needs --data and --model, and takes no --answers")
            advice = "judge it with --step judge --step report, or give another --model-name"
            _check_replaceable(self._answer_file, self._sampled, advice)
            self._by_temperature = self._temperatures()
        if "judge" in self._steps:
            if JUDGE not in self._judging.roles:
                raise InputError("name the judge with --judge-model")
            job = resumed(self._judging, "judge", self._run)
            self._judging = job.updated(judge_rubric=job.judging.judge_rubric or "mathusereval")
            if rubric_of(self._judging, JUDGE).selects:
                raise InputError(
                    "MathUserEval needs grades, which a judge that compares never gives"
                )
            if not self._name:
                raise InputError(
                    "name the answers to judge, with --answers, --model or --model-name"
                )
            advice = "move it, or give another --judgment-dir"
            _check_replaceable(self._judgment_file, self._run, advice)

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
        for temperature, questions in self._by_temperature.items():
            path = self._sampled / f"temperature-{temperature:g}"
            job = self._answering.updated(temperature=temperature, retry_failed=True, n=1)
            # The references are for the judge: the checker can make nothing of worked text.
            yield [replace(question, reference=None) for question in questions], path, job

    def _runs(self) -> list[Path]:
        """Those of this model, whose spending counts against the limits together."""
        return [*self._sampled.glob("*"), self._run]

    def _answer(self, runner: Runner, result: MathUserEvalResult) -> None:
        candidates: dict[str, Candidate] = {}
        for questions, path, job in self._sampling_jobs():
            result.spend = runner(questions, path, job, other_runs=self._runs()).spend
            run, asked = Run(path), {question.id for question in questions}
            answers = run.candidates(run.index.rows)
            candidates |= {
                c.problem_id: c for c in answers if c.problem_id in asked and c.text.strip()
            }
        rows = files.answer_rows(files.Answers(self._name, self._questions, candidates))
        _write(self._answer_file, rows)
        result.answer_file = str(self._answer_file)
        result.unanswered = len(self._questions) - len(candidates)

    def _import(self, run: Path) -> None:
        source = str(self._answer_file)
        answers = files.read_answers(source, self._config.limit, self._name, self._answer_encoding)
        files.import_answers(answers, source, run)

    def _judge(self) -> JudgeSummary:
        self._import(self._run)
        summary = judge_run(self._run, self._judging, other_runs=self._runs())
        rows = files.judgment_rows(Run(self._run), summary.judge, rubric_of(self._judging, JUDGE))
        _write(self._judgment_file, rows)
        return summary

    def _estimate_judging(self) -> Estimate:
        with tempfile.TemporaryDirectory() as scratch:
            run = Path(scratch) / "run"  # a copy, since a dry run changes nothing
            if is_run(self._run):
                shutil.copytree(self._run, run)
            if self._answer_file.exists() or "answers" not in self._steps:
                self._import(run)
            if "answers" in self._steps:
                self._guess_answers(run)
            return estimate_judging(run, self._judging)

    def _guess_answers(self, run: Path) -> None:
        held = set(Run(run).outcomes()["problem_id"].to_pylist()) if is_run(run) else set()
        if missing := [question for question in self._questions if question.id not in held]:
            _log.info(
                "the estimate assumes that the %d missing answers will be as long as their "
                "references",
                len(missing),
            )
            guesses = {q.id: Candidate(q.id, 0, q.reference or q.text) for q in missing}
            answers = files.Answers(self._name, missing, guesses)
            files.import_answers(answers, str(self._config.data), run)

    def _report(self, result: MathUserEvalResult) -> None:
        sources = self._config.judgments or [str(self._judgment_dir)]
        tables = sheets(read_judgments(sources, self._questions))
        result.workbook = self._config.workbook or str(self._out / "results.xlsx")
        write_workbook(result.workbook, tables)
        for table in tables:
            result.sheets[table.name] = [
                dict(zip(table.header, r, strict=True)) for r in table.rows
            ]


def _check_replaceable(file: Path, run: Path, advice: str) -> None:
    """The file must come from `run`, and be as it was written."""
    owned = OwnedFiles(file.parent)
    edited = file.name in owned.hashes and not owned.is_ours(file.name)
    if file.exists() and (edited or not run.exists()):
        why = "has been edited" if edited else "was not written by this --out folder's jobs"
        raise InputError(f"{file} {why} and would be replaced: {advice}")


def _write(file: Path, rows: Iterator[dict[str, Any]]) -> None:
    write_rows(file, rows)
    OwnedFiles(file.parent).add(file.name)


def _short_name(job: Job) -> str:
    name = Path(job.engine.model or "").name
    return name.rpartition(":")[2] if name and place_of(job, SAMPLER) == "class" else name


def _as_the_original_runs(job: Job) -> Job:
    """Its --model may name a plug-in. A folder stays local, and --base-url is then the judge's."""
    model = job.engine.model or ""
    if model.isidentifier() and Path(f"inference/api_models/{model}.py").is_file():
        return job.updated(model=f"inference.api_models.{model}:{model}")
    if model and job.engine.backend == "auto" and Path(model).is_dir():
        own = job.spec(JUDGE).remote.base_url
        shared = job.remote.base_url if JUDGE in job.roles else None
        if own and shared and own != shared:  # the plain key is for neither model
            return job.without(["base_url", "api_key", "api_key_env"])
        return job.updated(base_url=None, judge_base_url=own or shared)
    return job
