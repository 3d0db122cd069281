"""What a verifier model is shown of a response, and what its ruling makes of the check."""

import re
from dataclasses import dataclass, replace
from typing import NamedTuple

from winnow.answers.extract.framing import reply
from winnow.answers.extract.prose import passage
from winnow.answers.extract.question import read_question
from winnow.answers.extract.response import extract
from winnow.answers.reading import read_text
from winnow.answers.verdicts import LONGEST_SHOWN, key_to_settle
from winnow.records import Check, Judgment, Problem, Verdict

_LONGEST_REASON = 1_000  # characters, from the end of the model's reply
_PROMPT_TAG = re.compile(r"</?(?:problem|reference|answer)>", re.IGNORECASE)


class Dispute(NamedTuple):
    """One question for the verifier. Of a problem's disputes, equal keys need one call."""

    answer: str
    key: tuple[str | None, ...]

    @classmethod
    def of(cls, reference: str | None, answer: str, answer_key: str | None) -> "Dispute":
        """A vote's key is too coarse for a ruling: it ignores units, names and order."""
        form = key_to_settle("", read_text(answer)) if answer_key else answer
        return cls(answer, (reference, answer_key, form))


@dataclass(frozen=True)
class Referral:
    """Which checks go on to the verifier."""

    review: bool  # also those that the rules rejected
    strict: bool  # only a marked answer counts, whatever a model would find in the text

    @property
    def verdicts(self) -> tuple[Verdict, ...]:
        rejected: tuple[Verdict, ...] = (
            ("incorrect",) if self.strict else ("incorrect", "no_answer")
        )
        return ("undecided", *rejected) if self.review else ("undecided",)

    def covers(self, verdict: Verdict | None, cut_off: bool) -> bool:
        return verdict in self.verdicts and not (cut_off and verdict == "no_answer")


def dispute_over(check: Check, problem: Problem, response: str, cut_off: bool) -> Dispute | None:
    """None if there is no reference or no text to compare. `problem` has the check's reference."""
    text = (reply(response, cut_off) or "").rstrip()
    if not (text and (problem.reference or "").strip()):
        return None
    if check.decided_by == "model" and check.answer:  # what an earlier verifier saw
        return Dispute.of(problem.reference, check.answer, check.answer_key)
    found = extract(response, read_question(problem.text), cut_off=cut_off)
    if not found.answer or (found.prose and check.verdict == "undecided"):
        answer = found.prose or passage(text, 0, len(text))
    else:
        unit = re.sub(r" (?=\d)", "^", found.unit or found.noun)
        answer = f"{found.answer} {unit}".rstrip()
    answer = _PROMPT_TAG.sub(" ", answer)  # so that it cannot pose as another part of the prompt
    return Dispute.of(problem.reference, answer[:LONGEST_SHOWN], check.answer_key)


def settled(check: Check, dispute: Dispute, ruling: Judgment) -> Check:
    """Its answer becomes the text that the model saw, and its reason the model's reply."""
    rejected: Verdict = "no_answer" if check.verdict == "no_answer" else "incorrect"
    verdicts: dict[float, Verdict] = {1: "correct", 0: rejected}
    return replace(
        check,
        verdict=verdicts.get(ruling.score, "undecided"),  # where the model is unsure
        answer=dispute.answer,
        reason=ruling.reply.strip()[-_LONGEST_REASON:],
        decided_by="majority" if check.decided_by == "majority" else "model",
    )


def ruling_of(check: Check) -> Judgment:
    """The ruling that made a settled check."""
    return Judgment(0.5 if check.verdict == "undecided" else float(check.correct), check.reason)
