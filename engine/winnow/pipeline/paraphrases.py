"""Asking the verifier model which possible paraphrases are test problems."""

import logging
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial

from winnow.config.job import Job
from winnow.config.models import VERIFIER
from winnow.judging.rubric import Rubric
from winnow.pipeline.asking import MOST_OPEN, STEP_SECONDS, Asker, plan_without_run
from winnow.plan.build import Plan
from winnow.plan.graders import prompted_backends
from winnow.records import Failure, Judgment, Problem
from winnow.runtime.machines import Machines
from winnow.selection.exclusion import PairVerifier

log = logging.getLogger(__name__)

_PROMPT_TAG = re.compile(r"</?(?:first|second)>", re.I)


def pair_verifier(plan: Plan, machines: Machines) -> PairVerifier | None:
    """The plan's verifier, if it has one. Its calls go on the plan's bill."""
    if VERIFIER not in plan.graders:
        return None
    return PairVerifier(plan.graders[VERIFIER].name, partial(_ask, plan, machines))


@contextmanager
def verifier_for_export(job: Job) -> Iterator[PairVerifier | None]:
    if not job.given:
        yield None
        return
    with plan_without_run("check", job) as (plan, machines):
        yield pair_verifier(plan, machines)
        if spend := plan.budget.spend():
            log.info("the verifier: %s", spend)


def _ask(
    plan: Plan,
    machines: Machines,
    pairs: Sequence[tuple[str, str]],
    record: Callable[[int, bool | None], None],
) -> None:
    failures: list[Failure] = []

    def deliver(place: int, result: Judgment | Failure) -> None:
        if isinstance(result, Failure):
            failures.append(result)
        else:
            record(place, {1.0: True, 0.0: False}.get(result.score))

    model = plan.graders[VERIFIER].model
    assert model
    backends = prompted_backends(model, Rubric.to_compare_problems(), plan.account(VERIFIER))
    with closing(Asker(backends, machines, plan.memory)) as asker:
        for place, texts in enumerate(pairs):
            first, second = (_PROMPT_TAG.sub(" ", text) for text in texts)
            asker.ask(Problem(str(place), first), second, partial(deliver, place))
            while asker.pending >= MOST_OPEN:
                asker.step(STEP_SECONDS)
        while asker.pending:
            asker.step(STEP_SECONDS)
    if failures:
        log.warning(
            "the verifier gave no ruling on %d pairs, which the next command asks again: %s",
            *(len(failures), failures[0].message),
        )
