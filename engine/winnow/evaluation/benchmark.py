"""A maths benchmark as a job: its problems, and the settings that an experiment implies."""

import logging
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

from winnow.config.data import DataConfig
from winnow.config.evaluation import EvalConfig
from winnow.config.job import Job, PromptConfig
from winnow.config.models import SAMPLER
from winnow.data import read_problems, source_identity, worked_solution
from winnow.data.benchmarks import check_version, default_source, only_test_split, read_tests
from winnow.errors import InputError
from winnow.evaluation import styles
from winnow.ingest.intake import note_source
from winnow.plan.build import server_thinks
from winnow.plan.models import sampler_thinks
from winnow.plan.servers import place_of
from winnow.records import Problem
from winnow.reports.summary import Summary
from winnow.store import Manifest, Run, RunWriter
from winnow.store.manifest import differences, is_run

log = logging.getLogger(__name__)

NOTE = "experiment"  # the key in the manifest's notes
# In that note, the benchmark of a run that holds several. Its ids are BENCHMARK/ID.
SEVERAL = "several benchmarks"

# The brace is left to the model, since tokenizers join it to what follows, as in "{-".
_OPEN_BOX = "\\boxed"
_ANSWER_TOKENS = 64


@dataclass(frozen=True)
class Experiment:
    problems: list[Problem]
    job: Job
    out: Path
    sources: list[str]
    note: dict[str, Any]
    asks_server: bool = False  # only a served model's name has said whether to decode greedily

    def run(self, runner: Callable[..., Summary], **more: Any) -> Summary:
        """`runner` is `run_job`, perhaps showing its progress, and gets the `more` keywords."""
        job = self.job_to_run(more.get("other_runs", ()))
        summary = runner(self.problems, self.out, job, **more)
        self.record()
        if summary.first_failure:
            log.warning("the first failure (see --retry-failed): %s", summary.first_failure)
        return summary

    def job_to_run(self, other_runs: Sequence[Path] = ()) -> Job:
        """With a served model's decoding settled by one call, which shows whether it thinks."""
        if not self.asks_server:
            return self.job
        with RunWriter(self.out):  # the call is booked in the run's ledger
            thinks = server_thinks(self.job, self.out, other_runs)
        if thinks is None:
            return self.job
        if thinks:
            log.info("this model thinks, so it is sampled with its server's own settings")
        return self.job.without(["temperature"]) if thinks else self.job.updated(temperature=0.0)

    def record(self) -> None:
        with RunWriter(self.out) as writer:
            writer.manifest.notes[NOTE] = writer.manifest.notes.get(NOTE, {}) | self.note
            for source in self.sources:
                note_source(writer, source_identity(source))
            writer.save_manifest()


def experiment_for(name: str, config: EvalConfig, job: Job, out: Path | None = None) -> Experiment:
    """Reads and checks everything, and loads no model."""
    if job.engine.model is None:
        raise InputError("name the model to evaluate with --model, or earlier runs with --compare")
    out = out or _default_folder(job.engine.model, _setup(name, config), job.tools.tools)
    source = only_test_split(config.data) if config.data else default_source(name)
    return experiment_on(name, {source: read_benchmark(name, source, job.data)}, config, job, out)


def experiment_on(
    name: str, sets: Mapping[str, list[Problem]], config: EvalConfig, job: Job, out: Path
) -> Experiment:
    """One job for all of these `sets`, which are by their source. --limit holds for each."""
    setup = _setup(name, config)
    earlier = Manifest.load(out).notes.get(NOTE, setup) if is_run(out) else setup
    if changed := differences({key: earlier.get(key) for key in setup}, setup):
        raise InputError(f"{out} holds another experiment; use a new --out: {'; '.join(changed)}")
    if config.confidence and place_of(job, SAMPLER) == "class":
        raise InputError("--confidence needs log-probabilities, which a model class does not give")
    for source, some in sets.items():
        if config.hint and not any(map(worked_solution, some)):
            raise InputError(f"--hint needs worked solutions, and {source} has none")

    problems = [problem for some in sets.values() for problem in some]
    has_samples = is_run(out) and len(Run(out).view("candidates")) > 0
    asks_server = False
    if has_samples:  # it goes on as it began, with the decoding that it stored
        can_start = _began_replies(out)
    else:
        reasons = sampler_thinks(job)
        # A chat API cannot go on from our words, and a reasoning model would still be thinking.
        can_start = not reasons and (job.prompt.raw_prompt or place_of(job, SAMPLER) == "local")
        served_chat = place_of(job, SAMPLER) == "server" and not job.prompt.raw_prompt
        asks_server = served_chat and _may_be_greedy(job)
        job = _with_decoding(config, job, reasons=reasons, can_start=can_start)
    job = _job_for(config, job, _examples(config, problems, job.data.encoding), can_start)
    limited = (problem for some in sets.values() for problem in some[: job.data.limit])
    posed = [_posed(problem, config, can_start) for problem in limited]
    size = {"parameters": round(config.model_size * 1e9)} if config.model_size else {}
    return Experiment(posed, job, out, list(sets), setup | size, asks_server)


def _setup(name: str, config: EvalConfig) -> dict[str, Any]:
    return {"benchmark": name, "style": config.style, "shots": config.shots, "hint": config.hint}


def _default_folder(model: str, setup: dict[str, Any], tools: str | None) -> Path:
    parts = [setup["benchmark"], re.sub(r"[^\w.]+", "-", Path(model).name)]
    if setup["style"] == "answer":
        parts.append("answer")
    parts += [f"{key}{setup[key]:g}" for key in ("shots", "hint") if setup[key]]
    if tools:
        parts.append(tools)
    return Path("runs") / "-".join(parts)


def read_benchmark(name: str, source: str, data: DataConfig) -> list[Problem]:
    problems = read_tests(source, replace(data, limit=None))
    check_version(name, source, problems)
    problems = [problem for problem in problems if problem.reference is not None]
    if not problems:
        raise InputError(f"{source} has no references; name their column with --reference-column")
    return problems


def _examples(config: EvalConfig, tested: list[Problem], encoding: str | None) -> list[Problem]:
    if not config.shots:
        return []
    texts = {"".join(problem.text.split()) for problem in tested}
    data = DataConfig(encoding=encoding if config.shots_from else None)
    usable = (
        example
        for example in read_problems(config.shots_from or styles.PROMPTS / "examples.jsonl", data)
        if "".join(example.text.split()) not in texts and styles.target(example, config.style)
    )
    examples = list(islice(usable, config.shots))
    if len(examples) < config.shots:
        raise InputError(
            f"--shots {config.shots}: there are only {len(examples)} solved examples that are not "
            "test problems. Name a file of more with --shots-from"
        )
    return examples


def _began_replies(out: Path) -> bool:
    return any("reply_prefix" in problem.extra for problem in Run(out).problems())


def _may_be_greedy(job: Job) -> bool:
    unsaid = "temperature" not in job.given and not job.decoding.reasoning_effort
    return unsaid and job.stopping.n == 1


def _with_decoding(config: EvalConfig, job: Job, *, reasons: bool, can_start: bool) -> Job:
    """One sample is drawn greedily, but not from a reasoning model, which then tends to loop."""
    values: dict[str, Any] = {}
    if not reasons and _may_be_greedy(job):
        values["temperature"] = 0.0
    if config.style == "answer" and can_start:
        values["max_tokens"] = _ANSWER_TOKENS
    return job.updated(**{name: v for name, v in values.items() if name not in job.given})


def _job_for(config: EvalConfig, job: Job, examples: list[Problem], can_start: bool) -> Job:
    """What the user set stands; the experiment fills in the rest."""
    raw, values, stop = job.prompt.raw_prompt, dict[str, Any](), list(job.decoding.stop)
    if job.prompt.prompt == PromptConfig().prompt:
        values["prompt"] = styles.template(config.style, raw=raw, examples=examples)
    elif examples:
        raise InputError("--shots writes the prompt itself: put your examples in --prompt instead")
    if raw:
        stop.append(styles.NEXT_PROBLEM)
    if config.style == "answer" and can_start:  # no room for working after the box
        stop.append("\n\n")
    if config.confidence:
        values["logprobs"] = True
    if config.hint:  # or the hint's last number could pass for the model's answer
        values["strict"] = True
    return job.updated(stop=stop or None, **values)


def _posed(problem: Problem, config: EvalConfig, can_start: bool) -> Problem:
    start = styles.hint(problem, config.hint) if config.hint else ""
    if not can_start:
        return replace(problem, text=problem.text + (start and styles.prompt_text("hint") + start))
    if config.style == "answer":
        start = f"{start}\nAnswer: {_OPEN_BOX}" if start else _OPEN_BOX
    return replace(problem, extra={**problem.extra, "reply_prefix": start}) if start else problem
