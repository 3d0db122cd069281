"""The endpoint's verifier. A trainer sends a problem's samples in many requests, and again each
epoch, so rulings are shared between requests."""

import asyncio
from collections.abc import Sequence

from winnow.answers.settling import Referral
from winnow.pipeline.verifier import Verifier, VerifierCase
from winnow.records import Check, Failure, Judgment
from winnow_serving.http.labelling import Labeller, Pair

_REMEMBERED = 1 << 16  # rulings


class ServedVerifier:
    def __init__(self, labeller: Labeller[Judgment], referral: Referral) -> None:
        self.labeller, self._verifier = labeller, Verifier[asyncio.Event](referral, _REMEMBERED)
        self._calls: set[asyncio.Task[None]] = set()  # they outlive a request that is cancelled

    async def settle(
        self, pairs: Sequence[Pair], cut_off: Sequence[bool], checks: Sequence[Check | Failure]
    ) -> list[Check | Failure]:
        """Where the verifier fails, its failure takes the check's place."""
        verifier, cases = self._verifier, {}
        for at, (pair, check) in enumerate(zip(pairs, checks, strict=True)):
            cut = bool(cut_off and cut_off[at])
            # Reading a long response again must not hold up other requests.
            if verifier.refers(check, cut) and (
                case := await asyncio.to_thread(verifier.case, asyncio.Event(), *pair, cut, check)
            ):
                cases[at] = case
                if verifier.needs_call(case):
                    self._calls.add(call := asyncio.create_task(self._ask(case)))
                    call.add_done_callback(self._calls.discard)
        for case in cases.values():
            if case.ruling is None:
                await case.owner.wait()
        return [cases[at].result() if at in cases else check for at, check in enumerate(checks)]

    async def _ask(self, case: VerifierCase[asyncio.Event]) -> None:
        (ruling,) = await self.labeller.ask([(case.problem, case.dispute.answer)])
        for settled in self._verifier.ruled(case, ruling):
            settled.owner.set()
