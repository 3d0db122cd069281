"""Which of a sentence's values is its result. If that stays open, the sentence has several."""

import re
from collections.abc import Sequence

from winnow.answers.extract.lead import CONCLUDES, Lead
from winnow.answers.extract.prose import Stated, is_value, written
from winnow.answers.extract.question import Question

_MOST_VALUES = 8
_CONDITION = re.compile(
    r"(?:\b(?:since|because|when|where|if)\b|因为|当|其中|此时)[^,]*$"
    r"|(?:happens|occurs|attained|achieved) at$"
)


def results(
    text: str, values: Sequence[Stated], question: Question, first: int = 0
) -> list[Stated]:
    """`values` are those of one sentence of `text`, which begins no earlier than `first`."""
    stated: list[Stated] = []
    copulas: list[Stated] = []
    conclusions = 0
    for value in [one for one in values[-_MOST_VALUES:] if is_value(text, one)]:
        lead, answer = Lead(text, value.start, question, first), written(text, value)
        if conclusions < (conclusions := len(CONCLUDES.findall(lead.words))):
            stated, copulas = [], []  # what came before the "so" was its premise
        link = lead.link(answer)
        is_condition = _CONDITION.search(lead.words) or answer.endswith("时")
        if (
            link == "copula"
            and not (is_condition and (stated or "=" in answer))
            and value.before.strip(":,")
        ):
            # Values in the subject are no results, though either is in "5 pens are $10".
            stated = [
                one for one in stated if one in copulas or "," in value.before or not one.before
            ]
            copulas.append(value)
            stated.append(value)
        elif link and not is_condition:
            stated.append(value)
    left = [one for one in stated if one.bold and all(one.start >= c.start for c in copulas)]
    new = [one for one in stated if one in copulas or not question.gives_counted(text[one.start :])]
    if len(left) != 1:
        left = new or stated
    return list({written(text, value): value for value in left}.values())
