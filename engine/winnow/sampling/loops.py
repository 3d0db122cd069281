"""Finding a sample that has begun to repeat itself exactly."""

from collections.abc import Sequence

_EVERY = 32  # lengths at which a sample is tested; fixed, so that it ends the same anywhere
_REPEATS = 4
_SPAN = 256  # shorter repeats are common in good work: zeros in a matrix, a decimal's digits
_LONGEST_PERIOD = 1024


def first_loop(ids: Sequence[int], seen: int = 0) -> int | None:
    """The first tested length above `seen` at which the sample ends in a loop."""
    lengths = range(max(_SPAN, (seen // _EVERY + 1) * _EVERY), len(ids) + 1, _EVERY)
    if not lengths:
        return None
    start = max(0, lengths[0] - _REPEATS * _LONGEST_PERIOD)
    tokens = "".join(map(chr, ids[start:]))  # a character a token, to search at the speed of C
    return next((n for n in lengths if _ends_in_loop(tokens, n - start)), None)


def _ends_in_loop(tokens: str, end: int) -> bool:
    probe = tokens[end - _SPAN // 2 : end]
    last = end - len(probe)
    earliest = max(0, last - min(_LONGEST_PERIOD, end // _REPEATS))
    at = last
    while (at := tokens.rfind(probe, earliest, at + len(probe) - 1)) >= 0:
        period = last - at
        start = end - max(_SPAN, _REPEATS * period)
        if tokens[start : end - period] == tokens[start + period : end]:
            return True
    return False
