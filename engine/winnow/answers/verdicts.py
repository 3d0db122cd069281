"""The verdict on one response."""

import re
import time
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache

from winnow.answers.compare import doubts
from winnow.answers.compare.keys import shortened
from winnow.answers.extract.closing import GIVES_UP
from winnow.answers.extract.prose import NO_VALUE, Found
from winnow.answers.extract.question import Question, read_question
from winnow.answers.extract.response import extract
from winnow.answers.parse.numberwords import CARDINALS
from winnow.answers.parse.values import Listed, Named, Option, Relation, Scalar, Text
from winnow.answers.reading import Reading, read_found, read_reference, read_text
from winnow.answers.references import all_of, alternatives
from winnow.answers.ruling import TOO_LARGE, Rules
from winnow.config.checking import CheckConfig, Percent, Units
from winnow.errors import InputError
from winnow.records import Check

Reference = str | int | float | Fraction | Decimal | None

NO_VERDICT = "no verdict in"  # so many seconds, from a user's function
# How the reason of a check that ran out of time starts. Runs store these, so they must not change.
TIME_OUT_REASONS = (TOO_LARGE, NO_VERDICT)
_EMPTY_REFERENCE = "the reference is empty"

LONGEST_SHOWN = 2_000
_LONGEST_REMEMBERED = 4_000  # characters of an answer and its reference
_QUANTITY = re.compile(rf"[\d$\\零一二两三四五六七八九十]|\b(?:{'|'.join(CARDINALS)}|none|half)\b")
_PREFERENCE = ("correct", "undecided", "incorrect")  # among the rulings on alternatives
_config = lru_cache(maxsize=64)(CheckConfig)


def verify(
    reference: Reference,
    response: str,
    *,
    problem: str | None = None,
    strict: bool = False,
    cut_off: bool = False,
    timeout: float = 1.0,
    tolerance: float = 0.0,
    units: Units = "optional",
    percent: Percent = "either",
    ordered_lists: bool = False,
) -> Check:
    """Find the response's final answer and hold it against the reference.

    With no reference it only finds the answer. `problem` is the problem's text, which tells an
    option's value and the givens. `cut_off` says that the response hit a length limit, and
    `timeout` is in seconds. The other options are those of `winnow check`.
    """
    if not isinstance(response, str):
        raise InputError(f"the response must be text, not {type(response).__name__}")
    if not isinstance(problem, str | None):
        raise InputError(f"the problem must be text, not {type(problem).__name__}")
    config = _config(
        strict=strict,
        check_timeout=timeout,
        tolerance=tolerance,
        units=units,
        percent=percent,
        ordered_lists=ordered_lists,
    )
    return check_response(reference_text(reference), response, config, cut_off, problem or "")


def is_failure(check: Check) -> bool:
    """Whether the check timed out or had no reference, as against one that the rules left open."""
    if check.verdict != "undecided":
        return check.verdict is None
    return check.reason.startswith((*TIME_OUT_REASONS, _EMPTY_REFERENCE))


def reference_text(reference: object) -> str | None:
    if reference is None or isinstance(reference, str):
        return reference
    if isinstance(reference, float | Decimal) or type(reference) is int:
        # Through Decimal: str() refuses a long integer, and 1e-07 is not how answers are written.
        number = Decimal(str(reference) if isinstance(reference, float) else reference)
        return "" if number.is_nan() else format(number, "f")
    if isinstance(reference, list | set):
        return ", ".join(str(reference_text(item)) for item in reference)
    if isinstance(reference, dict):
        return all_of({str(name): str(reference_text(part)) for name, part in reference.items()})
    return str(reference)


def check_response(
    reference: str | None, response: str, config: CheckConfig, cut_off: bool, problem: str
) -> Check:
    question = read_question(problem)
    found = extract(response, question, strict=config.strict, cut_off=cut_off)
    if not found.answer:
        return Check("no_answer", None, found.why_not or "no final answer")
    if len(found.answer) + len(reference or "") > _LONGEST_REMEMBERED:
        return _on_found.__wrapped__(reference, found, config, question)
    check = _on_found(reference, found, config, question)
    if check.reason == TOO_LARGE:
        _on_found.cache_clear()  # another try may finish in time
    return check


@lru_cache(maxsize=1024)
def _on_found(
    reference: str | None, found: Found, config: CheckConfig, question: Question
) -> Check:
    """The samples of a problem repeat a few answers many times."""
    assert found.answer
    rules = Rules(question, config, time.monotonic() + config.check_timeout)
    texts = [] if reference is None else alternatives(reference)
    references = [read_reference(text, question) for text in texts]
    if found.doubt:
        return _on_passage(found, references)
    answer, shown = read_found(found, question), found.answer[:LONGEST_SHOWN]
    if not answer.spelling:
        return Check("no_answer", None, "the answer is empty")
    if _gives_up(answer, found.answer, references, question):
        return Check("no_answer", None, "it gives up")
    key = ",".join(sorted(rules.picked(answer))) or answer.key  # an option's value votes with it
    if reference is None:
        return Check(None, shown, "no reference", key)
    rulings = [rules.on(one, answer) for one in references if one.spelling]
    if not rulings:
        return Check("undecided", shown, _EMPTY_REFERENCE, key)
    verdict, reason = min(rulings, key=lambda ruling: _PREFERENCE.index(ruling.verdict))
    if verdict == "undecided":
        key = key_to_settle(key, answer, reason)
    return Check(verdict, shown, reason, key)


def _gives_up(answer: Reading, text: str, references: list[Reading], question: Question) -> bool:
    """A refusal is an answer only where the reference or an option may say so."""
    if not isinstance(answer.value, Text | Listed) or not GIVES_UP.search(text.lower()):
        return False
    if not references or re.search(r"\d", text):
        return False
    if question.options:
        return not any(GIVES_UP.search(option.lower()) for option in question.options.values())
    return not any(isinstance(one.value, Text | Option) for one in references)


def _on_passage(found: Found, references: list[Reading]) -> Check:
    """The rules took no one value from the response, so a model or a person must read it."""
    text = str(found.answer)
    if references:
        numeric = all(isinstance(one.value, Scalar) for one in references)
        empty = numeric and not _QUANTITY.search(text.lower())
    else:
        empty = found.doubt == NO_VALUE  # it has nothing to vote for
    if empty:
        return Check("no_answer", None, "no final answer")
    key = read_text(found.likely).key if found.likely else shortened("?" + text.lower())
    if not references:
        return Check(None, found.likely or text, "no reference", key)
    sentences = (one.spelling.rstrip(" .") for one in references if isinstance(one.value, Text))
    if any(sentence == read_text(text).spelling for sentence in sentences):
        return Check("correct", text, "same text", key)
    reason = found.doubt if any(one.spelling for one in references) else _EMPTY_REFERENCE
    return Check("undecided", text, reason, key)


def key_to_settle(key: str, answer: Reading, reason: str = "") -> str:
    """A vote ignores units, names and order. But whoever settles 5 km has not settled 5 m."""
    value = answer.value
    if isinstance(value, Named) and len(value.name) == 1 and reason != doubts.OTHER_NAME:
        value = value.value
    if isinstance(value, Scalar):
        return shortened(" ".join(filter(None, [key, value.unit or value.label])))
    if isinstance(value, Text):
        return key or value.text
    return key if isinstance(value, Relation) else shortened(answer.spelling)
