"""A judge's settings, checked: what it is, and what runs it."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from winnow.config.job import JobConfig
from winnow.config.judging import JudgeJob
from winnow.config.remote import RemoteConfig
from winnow.errors import InputError
from winnow.judging.judge import EMPTY
from winnow.judging.rubric import Rubric
from winnow.pipeline.stages.judge import JudgeStage, JudgeWorker, StoredGrades
from winnow.plan.samplers import plan_choice
from winnow.records import Group, Judgment, Message
from winnow.remote.calls import ApiCall, make_call
from winnow.remote.client import bounded
from winnow.remote.ledger import Ledger, ledger_path
from winnow.runtime.gpus import gpu_bytes
from winnow.runtime.worker import Backend
from winnow.sampling.choose import Choice, choose
from winnow.sampling.custom import can_find, is_custom
from winnow.sampling.defaults import default_max_tokens
from winnow.store import Run, RunWriter
from winnow.store.manifest import differences


class PromptedModel:
    """A model that is sent a rubric. Making one calls nothing and loads no model."""

    role: str  # what errors call it

    def __init__(self, job: JudgeJob, rubric: Rubric) -> None:
        self.job, self.model, self.rubric = job, str(job.judge.judge_model), rubric
        self.served = job.judge.dry_run or is_served(self.model, job.engine.backend, job.remote)
        backend: Any = "openai" if self.served else job.engine.backend
        self._engine = replace(job.engine, model=self.model, backend=backend)
        self._decoding = job.decoding
        if not self.served:
            self._decoding = replace(job.decoding, temperature=job.decoding.temperature or 0.0)
        if job.judge.batch and not self.served:
            raise InputError("--batch needs an API: give --base-url")
        self._about = {"name": self.model}
        if not job.judge.dry_run:
            choice = self._choose(gpu_bytes())
            self._about = choice.identity
            if choice.backend not in ("openai", "custom") and job.decoding.max_tokens is None:
                limit = default_max_tokens(self._engine)
                self._decoding = replace(self._decoding, max_tokens=limit)

    def identity(self) -> dict[str, Any]:
        """All that changes a grade. A reply's token limit only decides whether there is one."""
        decoding = self.job.decoding
        return {
            "model": self._about,
            **self.rubric.identity(),
            "temperature": decoding.temperature,
            "reasoning_effort": decoding.reasoning_effort,
            "chat_template_kwargs": self._engine.chat_template_kwargs,
        }

    def backends(self, gpu: int | None, ledger: Path | None) -> list[Backend[Group, Judgment]]:
        """`gpu` is one GPU's bytes, or None. An API's spending is kept in `ledger`."""
        choice, job, decoding = self._choose(gpu), self.job, self._decoding
        plan = plan_choice(choice, self._engine, decoding, job.precision, job.remote, ledger)
        tries = 1 if plan.needs.kind == "model" and not decoding.temperature else 2
        return plan.backends(partial(JudgeWorker, self.role, self.rubric, decoding, tries))

    def _choose(self, gpu: int | None) -> Choice:
        job = self.job
        if self.served:
            return choose(self._engine, self._decoding, job.precision, job.remote, gpu_bytes=gpu)
        try:
            return choose(
                self._engine, self._decoding, job.precision, RemoteConfig(), gpu_bytes=gpu
            )
        except InputError as error:
            if is_custom(self.model):
                raise
            raise InputError(f"{error} (for an API's model, give its base URL)") from None


class JudgeSetup(PromptedModel):
    role = "judge"

    def __init__(self, job: JudgeJob, default_rubric: str = "critique") -> None:
        if not job.judge.judge_model:
            raise InputError("name the judge with --judge-model")
        super().__init__(job, Rubric.load(job.judge.rubric or default_rubric, job.encoding))

    def register(self, writer: RunWriter) -> str:
        return writer.register("judges", Path(self.model).name, self.identity())

    def name_in(self, run: Run) -> str | None:
        """The name that this judge has in the run, if it has judged there."""
        identity = self.identity()
        for name, about in run.manifest.judges.items():
            if "fingerprint" not in self._about:  # a dry run does not look at a model's files
                about = about | {"model": {"name": about["model"]["name"]}}
            if not differences(about, identity):
                return name
        return None

    def forget_if_unused(self, writer: RunWriter) -> None:
        """A mistyped judge must not stay the run's latest, which other commands take by default."""
        name = self.register(writer)
        run, ledger, manifest = writer.read(), ledger_path(writer.path, name), writer.manifest
        spend = Ledger(ledger, RemoteConfig()).spend
        graded = (run.index.label_rows("judgments", name) >= 0).any()
        failures = run.table("failures", ["maker", "kind"]).to_pylist()
        failed = any(one["maker"] == name and one["kind"] != EMPTY.kind for one in failures)
        if not (graded or failed or spend.calls or spend.unconfirmed_calls):
            del manifest.judges[name]
            manifest.job |= {
                key: None for key in ("scorer", "judge") if manifest.job.get(key) == name
            }
            writer.save_manifest()
            ledger.unlink(missing_ok=True)

    def stage(
        self,
        run: Run,
        name: str,
        gpu: int | None,
        work: JobConfig | None = None,
    ) -> JudgeStage:
        """`name` is the judge's in the run, and `gpu` one GPU's bytes or None. `work` is that of
        the job whose samples it judges as they come, if there is one."""
        backends = self.backends(gpu, ledger_path(run.path.absolute(), name))
        stored = StoredGrades(run, name)
        if work is None:
            return JudgeStage(backends, name, stored)
        only_keepable = work.score_only == "correct"
        return JudgeStage(backends, name, stored, decider=True, only_keepable=only_keepable)

    def call(self, prompt: str) -> ApiCall:
        """For the Batch API, and for estimates."""
        return make_call(
            self.model,
            [Message("user", prompt)],
            bounded(self.job.decoding, self.job.remote),
            chat_template_kwargs=self._engine.chat_template_kwargs or None,
        )


def is_served(model: str, backend: str, remote: RemoteConfig) -> bool:
    """Whether the user has named a server for this model."""
    if backend != "auto":
        return backend == "openai"
    if is_custom(model) and can_find(model):  # `llama3:latest` only looks like a class
        return False
    if remote.base_url:
        return True
    looks_local = "/" in model or Path(model).exists()
    return bool(os.environ.get("OPENAI_BASE_URL")) and not looks_local
