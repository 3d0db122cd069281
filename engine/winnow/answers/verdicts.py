"""The verdict on one response."""

import re
import time
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache

from winnow.answers.compare.comparison import Comparison
from winnow.answers.extract.response import extract
from winnow.answers.limits import TooLarge, Unreadable
from winnow.answers.parse.units import read_unit, units_agree
from winnow.answers.parse.values import Clock, Listed, Numeral, Scalar, Text, Value
from winnow.answers.reading import Reading, read_answer, read_reference
from winnow.answers.references import alternatives
from winnow.config.checking import CheckConfig, Percent, Units
from winnow.errors import InputError
from winnow.records import Check

Reference = str | int | float | Fraction | Decimal | None

TOO_LARGE = "too large to compare in time"
NO_VERDICT = "no verdict in"  # so many seconds, from a user's function
# How the reason of a check that ran out of time starts. Runs store these, so they must not change.
TIME_OUT_REASONS = (TOO_LARGE, NO_VERDICT)
_EMPTY_REFERENCE = "the reference is empty"

_LONGEST_SHOWN = 2_000
_PERCENT_SIGN = re.compile(r"[$ \\)]*%")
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

    With no reference it only finds the answer. `cut_off` says that the response hit a length
    limit, and `timeout` is in seconds. The other options are those of `winnow check`.
    """
    if not isinstance(response, str):
        raise InputError(f"the response must be text, not {type(response).__name__}")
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
    return str(reference)


def check_response(
    reference: str | None, response: str, config: CheckConfig, cut_off: bool, problem: str
) -> Check:
    options = dict(re.findall(r"^\(([A-J])\) (.+)$", problem, re.MULTILINE))
    wanted: list[str | None] = [None] if reference is None else [*alternatives(reference)]
    wanted += [options[letter] for letter in wanted if letter in options]
    checks = [_check(one, response, config, cut_off) for one in wanted]
    return next((check for check in checks if check.correct), checks[0])


def _check(reference: str | None, response: str, config: CheckConfig, cut_off: bool) -> Check:
    deadline = time.monotonic() + config.check_timeout
    found = extract(response, strict=config.strict, cut_off=cut_off)
    if not found.answer:
        return Check("no_answer", None, found.why_not or "no final answer")
    answer, shown = read_answer(found.answer), found.answer[:_LONGEST_SHOWN]
    if found.hedged and (answer.key.startswith(("{", "#")) or isinstance(answer.value, Text)):
        return Check("no_answer", None, "it hedges between answers")
    if not answer.spelling:
        return Check("no_answer", None, "the answer is empty")
    if reference is None:
        return Check(None, shown, "no reference", answer.key)
    expected = read_reference(reference)
    if not expected.spelling:
        return Check("undecided", shown, _EMPTY_REFERENCE, answer.key)
    unit_outside = found.trailing[2:] and not getattr(answer.value, "unit", None)
    if (
        unit_outside
        and config.units != "ignored"
        and _unit_conflicts(expected.value, found.trailing)
    ):
        return Check("incorrect", shown, "different unit or form", answer.key)
    if _PERCENT_SIGN.match(found.trailing) and getattr(expected.value, "unit", None) == "%":
        answer = answer if "%" in answer.spelling else read_answer(found.answer + "%")
    if expected.spelling == answer.spelling:
        return Check("correct", shown, "same text", answer.key)
    try:
        if _equal(expected, answer, Comparison(config, deadline)):
            return Check("correct", shown, "same value", answer.key)
    except (TooLarge, RecursionError):
        return Check("undecided", shown, TOO_LARGE, answer.key)
    except Unreadable:
        pass
    return Check("incorrect", shown, _difference(expected, answer), answer.key)


def _equal(expected: Reading, answer: Reading, comparison: Comparison) -> bool:
    if expected.value is None or answer.value is None:
        raise TooLarge
    for one, other in ((expected, answer), (answer, expected)):
        # 1A is a product, until it meets 1A in base 16.
        digits = None if isinstance(other.value, Numeral) else other.spelling.replace(" ", "")
        if isinstance(one.value, Numeral) and digits and one.value.digits == digits.upper():
            return True
    first = expected.other if _is_number(expected.other) == _is_number(answer.value) else None
    second = answer.other if _is_number(answer.other) == _is_number(expected.value) else None
    return comparison.equal(expected.value, answer.value) or (
        bool(first or second) and comparison.equal(first or expected.value, second or answer.value)
    )


def _is_number(value: Value | None) -> bool:
    return isinstance(value, Scalar) and isinstance(value.expr, Fraction)


def _unit_conflicts(expected: Value | None, trailing: str) -> bool:
    """Whether the words after a box, as in "\\boxed{25} km", name another unit."""
    words = re.findall(r"[ap]\.m|[a-z]+|[^\s$\\)}{]", trailing.lower().replace("\\text", ""))
    if isinstance(expected, Clock) and words and words[0] in ("a.m", "am", "p.m", "pm"):
        return bool(words[0][0] == "p") != (expected.seconds >= 12 * 3600)
    if not isinstance(expected, Scalar) or not expected.unit or words[:1] == ["in"]:
        return False
    unit = read_unit(words)
    return unit is not None and not units_agree(unit.split()[0], expected.unit.split()[0])


def _difference(expected: Reading, answer: Reading) -> str:
    if isinstance(expected.value, Text) or isinstance(answer.value, Text):
        return "different text"
    if isinstance(answer.value, Listed) and not isinstance(expected.value, Listed):
        return "several values for one"
    return "different unit or form" if expected.key == answer.key else "different value"
