"""The self-critique loop: a critic, then RFT and DPO on the samples that it chooses.

Each stage keeps its work in a folder of its own and resumes by itself, so the loop only has to
remember which stages have ended. The guard stops the loop at a critic that is no better than
chance, and passes over a stage that loses on the validation problems.
"""

import json
import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from winnow.atomic import replace_text
from winnow.config.base import settings_of
from winnow.config.export import ExportConfig
from winnow.config.job import Job
from winnow.config.scoring import ScoringConfig
from winnow.config.training import CriticDataConfig, SftConfig
from winnow.data import read_problems
from winnow.errors import WinnowError
from winnow.evaluation.results import mean_share
from winnow.pipeline.run import run_job
from winnow.records import Problem, digest
from winnow.reports.accuracy import correct_shares
from winnow.reports.statistics import Floats, bootstrap_mean
from winnow.reports.summary import Summary
from winnow.selection.against_chance import AgainstChance
from winnow.selection.export import export
from winnow.selection.outcomes import by_problem, counted
from winnow.store import Run
from winnow.training import preflight
from winnow.training.choice import DataStats, StageData
from winnow.training.critic_quality import measure_critic
from winnow.training.folder import Record, claimed
from winnow.training.settings import Loop
from winnow.training.train import Training, has_begun, train_critic, train_dpo, train_sft
from winnow.training.validation import validation_problems

log = logging.getLogger(__name__)

Result = dict[str, Any]  # JSON: a stage's model and figures
Runner = Callable[[Iterator[Problem], Path, Job], Summary]  # runs a job, perhaps showing progress


def improve(loop: Loop, out: Path, runner: Runner = run_job) -> dict[str, Result]:
    """Each stage's result, by its folder's name: start, round-1/critic, round-1/rft, ..."""
    out = out.expanduser().absolute()
    settings, tested = preflight.check(loop)
    named = validation_problems(loop, tested) if loop.config.validation else None
    with claimed(out / "improve.json") as record:
        record.settings |= {name: settings[name] for name in preflight.unused(record.results)}
        record.begin(settings, started=bool(record.results))
        # Once a loop has begun, the problems that it trains on must stay the same.
        start = record.results.get("start")
        validates = "validated_on" in start if start else not loop.config.no_guard
        validation = named or (validation_problems(loop, tested) if validates else [])
        stages = _Stages(loop, record, tested, validation, runner)
        model = stages.do("start", stages.start)
        for number in range(1, loop.config.rounds + 1):
            critic = loop.job.scoring.critic
            if loop.trains_critic:
                critic = stages.do(f"round-{number}/critic", partial(stages.critic, model))
            model = stages.do(f"round-{number}/rft", partial(stages.rft, model, critic))
            model = stages.do(f"round-{number}/dpo", partial(stages.dpo, model, critic))
        return stages.results


class _Stages:
    def __init__(
        self,
        loop: Loop,
        record: Record,
        tested: set[str],
        validation: list[Problem],
        runner: Runner,
    ) -> None:
        self._loop, self._config, self._validation = loop, loop.config, validation
        self._held_out = tested | set(map(preflight.wording, validation))
        self._base = "start"  # the stage whose model the next one builds on
        self._record, self._out, self._runner = record, record.path.parent, runner
        self.results: dict[str, Result] = {}

    def do(self, name: str, stage: Callable[[Path], Result]) -> str:
        """Run a stage unless it has ended before, and return the model to go on with."""
        if name not in self._record.results:
            log.info("== %s", name)
            self._record.results[name] = stage(self._out / name)
            self._record.save()
        model = self._loop.job.engine.model if name == "start" else self._out / name / "model"
        self.results[name] = {"model": str(model), **self._record.results[name]}
        if name.endswith("/critic"):
            return str(model)
        if not self.results[name].get("set_aside"):
            self._base = name
        return str(self.results[self._base]["model"])

    def start(self, folder: Path) -> Result:
        return self._evaluate(str(self._loop.job.engine.model), folder)

    def critic(self, model: str, folder: Path) -> Result:
        loop, config, data = self._loop, self._config, folder / "data.jsonl"
        if not data.exists():
            # On the loop's own problems, these are the samples that RFT would draw anyway.
            home = folder if config.critic_problems else folder.with_name("rft")
            run = self._sample(model, None, home, config.critic_problems or loop.problems)
            export(run, data, ExportConfig(format="critic"), CriticDataConfig(labels="verdicts"))
        training = self._training(model, folder, config.critic_lr, config.critic_epochs)
        trained = train_critic(training, [str(data)], loop.critic, loop.job.scoring.rubric)
        result: Result = {"trained_on": trained.examples}
        if preflight.has_test_split(data):
            # As the loop will use it: its own problems may lack the references that these have.
            own = read_problems(loop.problems, loop.job.data)
            hidden = loop.job.scoring.hide_reference or all(p.reference is None for p in own)
            job = loop.job.updated(critic=training.out, hide_reference=hidden, encoding=None)
            result["quality"] = asdict(measure_critic(str(data), folder / "test", job))
            if not config.no_guard:
                _check_trained_critic(training.out, result["quality"]["auroc"])
        return result

    def rft(self, model: str, critic: str | None, folder: Path) -> Result:
        facts = self._choose(model, critic, folder, StageData.write_solutions, "solution was kept")
        training = self._training(model, folder, self._config.rft_lr, self._config.rft_epochs)
        train_sft(training, [(str(folder / "data.jsonl"), 1.0)], SftConfig())
        return facts | self._evaluate(str(training.out), folder)

    def dpo(self, model: str, critic: str | None, folder: Path) -> Result:
        facts = self._choose(model, critic, folder, StageData.write_pairs, "problem gave a pair")
        training = self._training(model, folder, self._config.dpo_lr, self._config.dpo_epochs)
        train_dpo(training, [str(folder / "data.jsonl")], self._loop.dpo)
        return facts | self._evaluate(str(training.out), folder)

    def _choose(
        self,
        model: str,
        critic: str | None,
        folder: Path,
        write: Callable[[StageData, Path], DataStats],
        lacking: str,
    ) -> Result:
        """Write the stage's data, and return the figures about it."""
        saved = folder / "chosen.json"
        # A larger -n or a failure that is tried again would change the data under the training.
        if saved.exists() and has_begun(folder / "model"):
            return dict(json.loads(saved.read_bytes()))
        run = self._sample(model, critic, folder, self._loop.problems)
        if critic and not self._loop.trains_critic and not self._config.no_guard:
            self._check_ready_critic(run, model, critic, folder)
        chooser = StageData(run, self._config, hide_reference=self._loop.job.scoring.hide_reference)
        chosen = write(chooser, folder / "data.jsonl")
        if not chosen.count:
            raise WinnowError(
                f"no {lacking} in {folder / 'samples'}, so there is nothing to train on. Repeat "
                "the command with a larger -n, or another --min-score or --min-gap"
            )
        shares = {"chosen_correct": chosen.correct, "rejected_correct": chosen.rejected_correct}
        facts = {"trained_on": chosen.count, **shares}
        replace_text(saved, json.dumps(facts) + "\n")
        return facts

    def _check_ready_critic(self, run: Run, model: str, critic: str, folder: Path) -> None:
        """Before the first training: on the loop's samples, or failing references, on others."""
        if folder != self._out / "round-1" / "rft":
            return
        chance = _against_chance(run)
        if not chance.problems and self._validation:
            job, out = self._scored_by(critic, folder), folder / "critic-check"
            chance = _against_chance(self._run(self._validation, out, job, model, self._config.n))
        if chance.doubt:
            raise WinnowError(f"{critic} is {chance.doubt}. To use it anyway, add --no-guard")

    def _sample(self, model: str, critic: str | None, folder: Path, source: str) -> Run:
        job = self._scored_by(critic, folder)
        problems = (p for p in read_problems(source, job.data) if not self._is_held_out(p))
        return self._run(problems, folder / "samples", job, model, self._config.n)

    def _scored_by(self, critic: str | None, folder: Path) -> Job:
        job, stage = self._loop.job, folder.relative_to(self._out).as_posix()
        job = job.updated(seed=int(digest(str(job.prompt.seed), stage)[:8], 16))
        return job.updated(critic=critic) if critic else job.without(settings_of(ScoringConfig))

    def _is_held_out(self, problem: Problem) -> bool:
        return preflight.wording(problem) in self._held_out

    def _training(self, model: str, folder: Path, rate: float | None, epochs: float) -> Training:
        job = self._loop.job
        config = replace(
            self._loop.train,
            learning_rate=rate,
            epochs=epochs,
            seed=job.prompt.seed,
            chat_template_kwargs=job.engine.chat_template_kwargs,
        )
        return Training(model, folder / "model", config, self._loop.launch, job.work.in_process)

    def _evaluate(self, model: str, folder: Path) -> Result:
        job, config = self._loop.job, self._config
        # --limit is for the problems trained on.
        job = job.without(["limit", *settings_of(ScoringConfig)])
        job = job.updated(temperature=config.test_temperature)
        problems = read_problems(self._loop.test, job.data)
        shares = _shares(self._run(problems, folder / "test", job, model, config.test_n))
        known = shares[~np.isnan(shares)]
        if not len(known):
            raise WinnowError(f"no held-out problem got a sample: see {folder / 'test'}")
        accuracy = mean_share(known)
        result: Result = {"tested_on": len(known), "accuracy": accuracy and asdict(accuracy)}
        if folder.name != "start":
            gain = bootstrap_mean(shares - _shares(Run(self._out / "start" / "test")))
            result["gain"] = gain and asdict(gain)
        return result | (self._validate(model, folder, job) if self._validation else {})

    def _validate(self, model: str, folder: Path, job: Job) -> Result:
        """A stage is held to the start as well as to its base, so small losses cannot add up."""
        run = self._run(self._validation, folder / "validation", job, model, self._config.test_n)
        shares = _shares(run)
        result: Result = {"validated_on": int(np.count_nonzero(~np.isnan(shares)))}
        if folder.name == "start":
            return result
        gains = [
            bootstrap_mean(shares - _shares(Run(self._out / earlier / "validation")))
            for earlier in (self._base, "start")
        ]
        loses = any(gain and gain.high < 0 for gain in gains)
        if set_aside := loses and not self._config.no_guard:
            log.warning(
                "%s is worse on the validation problems, so the next stage starts from the "
                "earlier model",
                model,
            )
        return result | {"validation_gain": gains[0] and asdict(gains[0]), "set_aside": set_aside}

    def _run(self, problems: Iterable[Problem], out: Path, job: Job, model: str, n: int) -> Run:
        job = job.updated(model=model, n=n, retry_failed=True)
        if failures := self._runner(iter(problems), out, job).failures:
            log.warning("%s has failures, which are left out: %s", out, failures)
        return Run(out)


def _check_trained_critic(critic: Path, auroc: dict[str, float] | None) -> None:
    if auroc and auroc["low"] <= 0.5:
        raise WinnowError(
            f"the critic in {critic} is no better than chance: its AUROC on held-out problems is "
            f"{auroc['value']:.2f} ({auroc['low']:.2f} to {auroc['high']:.2f}). Delete that folder "
            "and change --critic-lr or --critic-epochs, or go on with --no-guard"
        )


def _against_chance(run: Run) -> AgainstChance:
    chance = AgainstChance()
    for _, outcomes in by_problem(counted(run)):
        chance.add(outcomes)
    return chance


def _shares(run: Run) -> Floats:
    return correct_shares(run, counted(run))
