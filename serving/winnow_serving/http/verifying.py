"""The endpoint's verifier. A trainer sends a problem's samples in many requests, and again each
epoch, so rulings are shared between requests."""

import asyncio
from collections import OrderedDict
from collections.abc import Hashable, Sequence

from winnow.answers.settling import Dispute, Referral, dispute_over, settled
from winnow.records import Check, Failure, Judgment, Problem, digest
from winnow_serving.http.labelling import Labeller, Pair

_REMEMBERED = 1 << 16  # rulings; the one least recently used goes first

_Ruling = asyncio.Task[Judgment | Failure]


class Verifier:
    def __init__(self, labeller: Labeller[Judgment], referral: Referral) -> None:
        self.labeller, self._referral = labeller, referral
        self._rulings = OrderedDict[Hashable, _Ruling]()

    async def settle(
        self, pairs: Sequence[Pair], cut_off: Sequence[bool], checks: Sequence[Check | Failure]
    ) -> list[Check | Failure]:
        """Where the verifier fails, its failure takes the check's place."""
        asked = []
        for at, ((problem, response), check) in enumerate(zip(pairs, checks, strict=True)):
            cut = bool(cut_off and cut_off[at])
            if isinstance(check, Check) and self._referral.covers(check.verdict, cut):
                # Reading a long response again must not hold up other requests.
                dispute = await asyncio.to_thread(dispute_over, check, problem, response, cut)
                if dispute:
                    asked.append((at, check, dispute, self._ruling(problem, dispute)))
        results = list(checks)
        for at, check, dispute, task in asked:
            ruling = await asyncio.shield(task)  # other requests may be waiting for it too
            results[at] = ruling if isinstance(ruling, Failure) else settled(check, dispute, ruling)
        return results

    def _ruling(self, problem: Problem, dispute: Dispute) -> _Ruling:
        earlier = (turn.content for turn in problem.history)
        key = digest(*earlier, problem.text, str(problem.reference)), dispute.key[1:]
        task = self._rulings.pop(key, None)
        if task is None or (task.done() and isinstance(task.result(), Failure)):
            task = asyncio.create_task(self._ask(problem, dispute.answer))
        self._rulings[key] = task
        if len(self._rulings) > _REMEMBERED:
            self._rulings.popitem(last=False)
        return task

    async def _ask(self, problem: Problem, answer: str) -> Judgment | Failure:
        return (await self.labeller.ask([(problem, answer)]))[0]
