"""Reads the labelled cases in tests/engine/answers/*.txt."""

import re
from collections import defaultdict
from pathlib import Path

LABELS = {"✓": True, "✗": False, "?": None}


def cases(name):
    """For each kind, its (reference, text, is_right) triples. None stands for undecided."""
    found, kind = defaultdict(list), None
    path = Path(__file__).parent / "engine" / "answers" / name
    for line in path.read_text(encoding="utf-8").splitlines():
        if heading := re.fullmatch(r"\[(\w+)\]", line):
            kind = heading[1]
        elif kind and line:
            reference, *rest = re.split(r" ([✓✗?]) ", line)
            for label, text in zip(rest[::2], rest[1::2], strict=True):
                found[kind].append((_lines(reference), _lines(text), LABELS[label]))
    return found


def responses_with(answer):
    """The answer in a box, and in a sentence. There a last "!" outside maths is an exclamation."""
    stated = f"${answer}$." if "\\" in answer or answer.endswith("!") else answer
    return f"So $\\boxed{{{answer}}}$.", f"The answer is {stated}"


def _lines(text):
    return text.replace("⏎", "\n")
