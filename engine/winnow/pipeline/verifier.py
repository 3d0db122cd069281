"""The verifier, for a job, `winnow check` and the endpoint alike.

A problem's equal answers cost one call. A call that fails gives no verdict: its cases get the
failure, the rules' verdict stays as it was, and the next equal answer asks again.
"""

from collections import deque
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

from winnow.answers.settling import Dispute, Referral, dispute_over, settled
from winnow.pipeline.asking import MOST_OPEN, STEP_SECONDS, Asker, AskOnce
from winnow.records import Check, Failure, Group, Judgment, Problem, digest

Owner = TypeVar("Owner")
Checks = list[Check | Failure]

_MOST_WAITING = 64 << 20  # characters of rows that may wait behind an open question
_ROW_SIZE = 600  # what a row takes beside its text
_ROWS_A_POLL = 256


@dataclass(slots=True, eq=False)
class VerifierCase(Generic[Owner]):
    """A check that the verifier is to rule on."""

    owner: Owner  # whatever the caller knows it by
    problem: Problem
    check: Check
    dispute: Dispute
    ruling: Judgment | Failure | None = None

    @property
    def key(self) -> Hashable:
        earlier = (turn.content for turn in self.problem.history)
        problem = digest(*earlier, self.problem.text, str(self.problem.reference))
        return problem, self.dispute.key[1:]

    def result(self) -> Check | Failure:
        assert self.ruling
        if isinstance(self.ruling, Failure):
            return self.ruling
        return settled(self.check, self.dispute, self.ruling)


class Verifier(Generic[Owner]):
    """It makes no call itself: the caller makes one for each case that `needs_call`."""

    def __init__(self, referral: Referral, remembered: int | None = None) -> None:
        self._referral, self._asked = referral, AskOnce[Judgment, VerifierCase[Owner]](remembered)

    def refers(self, check: Check | Failure, cut_off: bool) -> bool:
        """Also what another verifier has settled, so that one model's rulings count."""
        return isinstance(check, Check) and (
            self._referral.covers(check.verdict, cut_off) or check.decided_by == "model"
        )

    def case(
        self, owner: Owner, problem: Problem, response: str, cut_off: bool, check: Check | Failure
    ) -> VerifierCase[Owner] | None:
        """None if there is nothing to ask. It changes no state, so any thread may call it."""
        if isinstance(check, Failure) or not self.refers(check, cut_off):
            return None
        dispute = dispute_over(check, problem, response, cut_off)
        return dispute and VerifierCase(owner, problem, check, dispute)

    def needs_call(self, case: VerifierCase[Owner]) -> bool:
        """If not, the case has its ruling now, or gets it with that of an equal one."""
        case.ruling = case.ruling or self._asked.answer(case.key)
        return case.ruling is None and self._asked.is_first(case.key, case)

    def ruled(
        self, case: VerifierCase[Owner], ruling: Judgment | Failure
    ) -> list[VerifierCase[Owner]]:
        """Take the result of this case's call. Returns all the cases that it settles."""
        cases = [case, *self._asked.answered(case.key, ruling)]
        for one in cases:
            one.ruling = ruling
        return cases


def settle_stream(
    referral: Referral, asker: Asker, checked: Iterable[tuple[Group, Checks]]
) -> Iterator[tuple[Checks, list[Failure]]]:
    """For `winnow check`: each row's checks in order, with the verifier's failures on it."""
    verifier = Verifier[int](referral)
    waiting, size = deque[tuple[Checks, list[VerifierCase[int]], int]](), 0

    def finished(checks: Checks, cases: list[VerifierCase[int]]) -> tuple[Checks, list[Failure]]:
        while not all(case.ruling for case in cases):
            asker.step(STEP_SECONDS)
        failures = []
        for case in cases:
            if isinstance(result := case.result(), Failure):
                failures.append(result)
            else:
                checks[case.owner] = result
        return checks, failures

    for number, (group, checks) in enumerate(checked):
        cases = []
        for at, (response, check) in enumerate(zip(group.responses, checks, strict=True)):
            cut_off = bool(group.cut_off and group.cut_off[at])
            if case := verifier.case(at, group.problem, response, cut_off, check):
                cases.append(case)
                if verifier.needs_call(case):
                    asker.ask(case.problem, case.dispute.answer, partial(verifier.ruled, case))
        waiting.append((checks, cases, _ROW_SIZE + sum(map(len, group.responses))))
        size += waiting[-1][2]
        if number % _ROWS_A_POLL == 0:
            asker.step(0)
        while waiting and (
            all(case.ruling for case in waiting[0][1])
            or size > _MOST_WAITING
            or asker.pending > MOST_OPEN
        ):
            checks, cases, characters = waiting.popleft()
            size -= characters
            yield finished(checks, cases)
    for checks, cases, _ in waiting:
        yield finished(checks, cases)
