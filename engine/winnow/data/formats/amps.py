"""The layouts of AMPS (Khan and Mathematica) and of MATH, whose paths say what a record is."""

import re
from collections.abc import Iterable, Iterator
from pathlib import PurePath

from winnow.data.row import Row
from winnow.errors import InputError

_MATH_KEYS = {"problem", "level", "type", "solution"}
_STEPS_ANSWER = re.compile(r".*\\text\{Answer:\}\s*&\s*\\\\(.*?)\\end\{array\}\s*\$\}", re.S)
_FRAME = re.compile(r"\\fbox\{\$((?:(?!\\fbox).)*?)\$\}", re.S)


def is_mathematica(start: bytes) -> bool:
    return bool(re.match(rb"(\xef\xbb\xbf)?\s*Problem:\s", start))


def mathematica_rows(lines: Iterable[str], name: str) -> Iterator[Row]:
    """A "Problem:" line opens the question, and each "Answer:" line one sample."""
    blocks: list[tuple[str, int, list[str]]] = []
    for number, line in enumerate(lines, 1):
        if line.strip() in ("Problem:", "Answer:"):
            blocks.append((line.strip(), number, []))
        elif blocks:
            blocks[-1][2].append(line)
    if not blocks or blocks[-1][0] != "Answer:":
        raise InputError(f"{name}: an AMPS record needs a 'Problem:' line, then an 'Answer:' line")
    task, problem = PurePath(name).parent, ""
    for opener, number, body in blocks:
        written = "\n".join(body).strip()
        if opener == "Problem:":
            problem = written
            continue
        worked = task.name.endswith("_w_steps") or "\\text{Answer:}" in written
        values = {
            "problem": problem,
            "answer": _answer_of_steps(written) if worked else _without_dollars(written),
            "solution": written if worked else None,
            "subject": task.parent.name,
            "kind": task.name,
        }
        yield Row(values, f"{name}, line {number}")


def completed(row: Row, name: str) -> Row:
    """A Khan record with its hints as a solution, or a MATH record with its path as its id."""
    values = row.values
    if values.keys() == _MATH_KEYS:
        if found := re.search(
            r"(?:^|/)((?:train|test)/[^/]+/\d+\.json)$", PurePath(name).as_posix()
        ):
            return Row(values | {"unique_id": found[1]}, row.where)
    elif "hints" in values and values.keys() - {"problem", "question"} == {"hints"}:
        hints = values["hints"]
        if isinstance(hints, list) and hints and all(isinstance(hint, str) for hint in hints):
            # Hints are pieces of sentences, cut at each formula.
            solution = "".join(h if h.startswith((",", ".")) else f" {h}" for h in hints).strip()
            added = {"answer": _without_dollars(hints[-1]), "solution": solution}
            return Row(values | added | {"kind": PurePath(name).parent.name}, row.where)
    return row


def _without_dollars(answer: str) -> str:
    return (
        inside[1] if (inside := re.fullmatch(r"\$([^$]+)\$", answer.strip())) else answer
    ).strip()


def _answer_of_steps(solution: str) -> str | None:
    """The closing "Answer:" panel. Its inner frames are highlights, not answers of their own."""
    panel = _STEPS_ANSWER.match(solution)
    if not panel:
        return None
    answer, frames = panel[1].replace("\\text{} &", ""), 1
    while frames:
        answer, frames = _FRAME.subn(r"\1", answer)
    return answer.strip().removesuffix("\\\\").strip() or None
