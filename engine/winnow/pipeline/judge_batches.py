"""Judging through the Batch API, whose replies take hours, and so have no place in the job loop."""

from collections.abc import Iterable
from pathlib import Path
from urllib.parse import quote

from winnow.config.models import JUDGE
from winnow.judging.judge import EMPTY, to_judgment
from winnow.pipeline.stages.grade import StoredGrades, as_copy
from winnow.pipeline.unjudged import Unjudged, UnjudgedText
from winnow.plan.build import Plan
from winnow.records import Failure, Judgment, Message, Problem, Subject
from winnow.remote.batches import Batches
from winnow.remote.calls import ApiCall, make_call
from winnow.remote.client import ApiClient
from winnow.selection.verdicts import Bools
from winnow.store import RunWriter


def receipts_folder(run: Path, judge: str) -> Path:
    return run / "batches" / quote(judge, safe="")


class BatchJudging:
    """One judge's work on the candidates that `chosen` marks."""

    def __init__(self, writer: RunWriter, plan: Plan, chosen: Bools) -> None:
        judge = plan.graders[JUDGE]
        assert judge.model and judge.rubric
        self._writer, self._chosen, self._account = writer, chosen, plan.account(JUDGE)
        self._name, self._spec, self._rubric = judge.name, judge.model.spec, judge.rubric
        self._tried: set[str] = set()  # in this job

    async def run(self, *, order: bool) -> None:
        """Collect the batches that were ordered earlier. With `order`, go on to buy the rest."""
        path = self._writer.path
        client = ApiClient(self._spec.remote, self._account)
        try:
            batches = Batches(client, receipts_folder(path, self._name))
            await self._collect(batches)
            if order:
                self._store_unasked()
                await self._order(batches)
        finally:
            await client.close()

    def _unjudged(self) -> Unjudged:
        return Unjudged(self._writer.read(), self._name, self._chosen)

    def _store_unasked(self) -> None:
        """Repeats of graded texts, and empty answers."""
        unjudged, stored = self._unjudged(), StoredGrades(self._writer.read(), self._name)
        copies = ((one, stored.copy_for(position, one[2])) for position, one in unjudged.repeats())
        self._writer.add_labels("judge", self._name, [(one, c) for one, c in copies if c])
        self._store((one, EMPTY) for one in unjudged.questions() if one.response is None)

    async def _order(self, batches: Batches) -> None:
        """A batch holds its worst case, so a budget may need several rounds."""
        while True:
            refusal = await batches.submit(
                (one.name, self._call(one.problem, one.response))
                for one in self._unjudged().questions()
                if one.response is not None and one.name not in self._tried
            )
            if not batches.receipts():
                break
            await self._collect(batches)
        if refusal:
            raise refusal

    def _call(self, problem: Problem, response: str) -> ApiCall:
        spec, prompt = self._spec, [Message("user", self._rubric.prompt(problem, response))]
        template = spec.engine.chat_template_kwargs or None
        return make_call(spec.model, prompt, spec.decoding, chat_template_kwargs=template)

    async def _collect(self, batches: Batches) -> None:
        rubric = self._rubric
        for receipt in batches.receipts():
            replies = await batches.collect(receipt)
            self._store(
                (one, to_judgment(rubric, one.problem, one.response or "", replies[one.name]))
                for one in self._unjudged().questions(set(replies))
            )
            self._tried.update(replies)
            batches.forget(receipt)

    def _store(self, results: Iterable[tuple[UnjudgedText, Judgment | Failure]]) -> None:
        labels: list[tuple[Subject, Judgment | Failure]] = []
        for question, result in results:
            first, *repeats = question.subjects
            copy = result if isinstance(result, Failure) else as_copy(result)
            labels += [(first, result), *((subject, copy) for subject in repeats)]
        self._writer.add_labels("judge", self._name, labels)
