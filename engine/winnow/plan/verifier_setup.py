"""A verifier's settings, checked: a judge whose rubric compares an answer with the reference."""

from dataclasses import replace
from pathlib import Path

from winnow.answers.checker import is_strict
from winnow.answers.settling import Referral
from winnow.config.models import Precision
from winnow.config.remote import RemoteConfig
from winnow.config.sampling import EngineConfig
from winnow.config.verifying import VerifierConfig
from winnow.judging.rubric import Rubric
from winnow.pipeline.stages.verify import VerifyStage
from winnow.plan.judge_setup import PromptedModel
from winnow.remote.ledger import ledger_path
from winnow.store import Run, RunWriter


class VerifierSetup(PromptedModel):
    role = "verifier"

    def __init__(
        self,
        config: VerifierConfig,
        sampler: EngineConfig,
        shared: RemoteConfig,
        precision: Precision,
    ) -> None:
        """`sampler` and `shared` are the settings of the model that answers, if there is one."""
        job = config.job_beside(sampler, shared, precision)
        engine = replace(job.engine, chat_template_kwargs=config.verifier_chat_template_kwargs)
        super().__init__(replace(job, engine=engine), Rubric.to_verify(config.verifier_prompt))
        self._review = config.verifier_review

    def referral(self, checker: str) -> Referral:
        """`checker` is the name of the rules whose verdicts it follows."""
        return Referral(self._review, is_strict(checker))

    def register(self, writer: RunWriter) -> str:
        return writer.register("verifiers", Path(self.model).name, self.identity())

    def stage(self, run: Run, name: str, gpu: int | None) -> VerifyStage:
        backends = self.backends(gpu, ledger_path(run.path.absolute(), name))
        return VerifyStage(backends, name, run, self.referral(str(run.manifest.checker)))
