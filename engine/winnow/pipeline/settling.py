"""What a job does where the rules alone give no verdict: its verifier, and majorities."""

import logging
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow.compute as pc

from winnow.config.job import Job
from winnow.pipeline.backlog import Goal
from winnow.pipeline.stages.base import Stage
from winnow.pipeline.stages.majority import MajorityStage
from winnow.plan.recipes import checker_backends
from winnow.selection.majority import find_stand_ins
from winnow.selection.outcomes import counting
from winnow.store import RunWriter

if TYPE_CHECKING:
    from winnow.plan.verifier_setup import VerifierSetup

log = logging.getLogger(__name__)


class Settling:
    """Making one checks the settings, and loads no model."""

    def __init__(self, job: Job) -> None:
        self._job, self._verifier = job, verifier_of(job)

    def enter(self, writer: RunWriter) -> dict[str, Any]:
        """Register the verifier. Returns what belongs in the manifest's `job`."""
        name = self._verifier and self._verifier.register(writer)
        entries = {"verifier": name, "majority_share": self._job.majority.share}
        return {key: value for key, value in entries.items() if value}

    def stages(self, writer: RunWriter, gpu_bytes: int | None) -> list[Stage[Any, Any]]:
        """Those that follow the check stage."""
        if self._verifier is None:
            return []
        return [self._verifier.stage(writer.read(), writer.manifest.job["verifier"], gpu_bytes)]

    def afterwards(self, writer: RunWriter, gpu_bytes: int | None) -> Iterator[Goal]:
        """A majority is known only once its problem has all of its samples, so it comes last.

        Each goal is made when the one before it has been reached.
        """
        run, share = writer.read(), writer.manifest.job.get("majority_share")
        if share is None:
            deciders = run.view("checks").read(["decided_by"], encoded=["decided_by"])[0]
            if not any("majority" in part.dictionary.to_pylist() for part in deciders.chunks):
                return
        stand_ins = find_stand_ins(run, share) if share else {}
        held = pc.equal(run.outcomes()["decided_by"], "majority").fill_null(False)
        if share is None and pc.any(held).as_py():
            log.info("without --majority-reference, the verdicts by majority are withdrawn")
        checks = checker_backends(self._job.checking)
        stage = MajorityStage(checks, str(run.manifest.checker), stand_ins)
        positions = np.arange(len(run.index.problem_ids))
        yield Goal([stage], positions, chosen=counting(run) | np.asarray(held, np.bool_))
        if stand_ins and self._verifier:
            positions, retry = np.array(sorted(stand_ins)), self._job.work.retry_failed
            yield Goal(self.stages(writer, gpu_bytes), positions, retry_failed=retry)


def verifier_of(job: Job) -> "VerifierSetup | None":
    if job.verifying.verifier_model is None:
        return None
    from winnow.plan.verifier_setup import VerifierSetup  # it imports the API's client: slow

    verifier = VerifierSetup(job.verifying, job.engine, job.remote, job.precision)
    if verifier.served and job.remote.limited and not job.verifying.has_limit:
        log.info("the spending limit holds for the verifier and for the sampler apart")
    return verifier
