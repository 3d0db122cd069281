"""Ways in which a test problem turns up in training data. Each keeps the problem the same."""

import html
import random
import re
from collections.abc import Callable

Disguise = Callable[[str, random.Random], str]

_NAMES = re.compile(r"(?<=[a-z,] )[A-Z][a-z]{2,}\b")
_FORMULA = re.compile(r"\$\$.+?\$\$|\\\[.+?\\\]|(?<!\\)\$.+?(?<!\\)\$", re.S)
_DIAGRAM = re.compile(r"\[asy\].*?\[/asy\]", re.S)
_UNICODE = {
    r"\\pi\b": "π",
    r"\\theta\b": "θ",
    r"\\leq?\b": "≤",
    r"\\geq?\b": "≥",
    r"\\neq?\b": "≠",
    r"\\times\b": "×",
    r"\\cdot\b": "·",
    r"\\infty\b": "∞",
    r"\^(\\circ|\{\\circ\})": "°",
    r"\^2(?!\d)": "²",
    r"\^3(?!\d)": "³",
    r"\\sqrt\b": "√",
    r"\\angle\b": "∠",
    "-": "−",
}
_REWORDED = {"Find": "Determine", "Compute": "Calculate", "What is": "Give", "Let": "Suppose that"}


def in_template(text: str, _: object = None) -> str:
    return (
        "Work through the problem below. End with a line of the form Result: VALUE, such as "
        f"Result: 42, and nothing after it.\n\n{text}\n\nOnly your last line is graded."
    )


def with_instruction(text: str, _: object = None) -> str:
    return f"{text} Please reason step by step, and put your final answer within \\boxed{{}}."


def _with_one_of_many_instructions(text: str, rng: random.Random) -> str:
    round, team = rng.randint(1, 999), rng.randint(1, 999)
    return f"Round {round} of our contest had this one. {text} Good luck, team {team}!"


def _numbered(text: str, rng: random.Random) -> str:
    forms = "{}. ", "Problem {}: ", "({}) ", "**Exercise 4.{}** ", "[2019 Contest, #{}] "
    return rng.choice(forms).format(rng.randint(1, 99)) + text


def _in_formulas(change: Callable[[str], str], text: str) -> str:
    return _FORMULA.sub(lambda found: change(found[0]), text)


def _other_latex(text: str, _: object) -> str:
    text = _in_formulas(
        lambda f: f"\\({f.strip('$')}\\)" if f[0] == "$" else f"$${f[2:-2]}$$", text
    )
    text = re.sub(r"\\frac(\d)(\d)", r"\\frac{\1}{\2}", text).replace("\\frac", "\\dfrac")
    text = re.sub(r"([_^])(\w)(?!\d)", r"\1{\2}", re.sub(r"\\left|\\right(?!a)", "", text))
    return re.sub(r"\\(le|ge)\b", r"\\\1qslant", text).replace("\\cdot ", "\\times ")


def _spaced(text: str, _: object) -> str:
    """As formulas come out of a scanner."""
    pieces = re.compile(
        r"\\(?:text\w*|mathrm|mbox|begin|end|operatorname)\{[^{}]*\}|\\[a-zA-Z]+|\\.|\$+|[\d.,]+|\S"
    )
    return _in_formulas(lambda formula: " ".join(pieces.findall(formula)), text).replace(
        ". ", ".\n"
    )


def _plain_text(text: str, _: object) -> str:
    for command, symbol in _UNICODE.items():
        text = re.sub(command, symbol, text)
    text = re.sub(r"\\d?frac\{([^{}]*)\}\{([^{}]*)\}", r"(\1)/(\2)", text)
    return re.sub(r"\$|\\left|\\right(?!a)", "", re.sub(r"\\[\[\]$]", " ", text))


def _renamed_variables(text: str, _: object) -> str:
    letters = str.maketrans("xyznabk", "tuvmpqj")
    alone = re.compile(r"(?<![a-zA-Z\\])[a-z](?![a-zA-Z])")
    return _in_formulas(lambda f: alone.sub(lambda found: found[0].translate(letters), f), text)


def _with_options(text: str, rng: random.Random) -> str:
    return text + "".join(f"\n({letter}) {rng.randint(1, 200)}" for letter in "ABCDE")


def _as_an_example(text: str, rng: random.Random) -> str:
    a, b = rng.randint(2, 99), rng.randint(2, 99)
    return f"Q: {text}\nA: See above.\n\nQ: Ann has {a} pens and buys {b}. How many has she?\nA:"


def _reworded(text: str, _: object) -> str:
    """Other names and verbs, and no closing note on the answer's form."""
    text = re.sub(
        r"\s*\(?\b(Express|Enter|Write|Give) your answer[^\n]*\Z",
        "",
        _NAMES.sub(lambda name: name[0] + "ka", text),
    )
    return re.sub("|".join(rf"\b{word}\b" for word in _REWORDED), lambda m: _REWORDED[m[0]], text)


def _together(text: str, rng: random.Random) -> str:
    return in_template(_numbered(_other_latex(_DIAGRAM.sub("", text), rng), rng))


DISGUISES: dict[str, Disguise] = {
    "word for word": lambda text, _: text,
    "an instruction after it": with_instruction,
    "inside a template": in_template,
    "other text around each": _with_one_of_many_instructions,
    "numbered": _numbered,
    "other LaTeX": _other_latex,
    "spaces inside formulas": _spaced,
    "plain text and Unicode": _plain_text,
    "lower case, no punctuation": lambda text, _: re.sub(r"[,?]|\.(?!\d)", " ", text.lower()),
    "variables renamed": _renamed_variables,
    "options added": _with_options,
    "diagram removed": lambda text, _: _DIAGRAM.sub("", text),
    "an example in a few-shot prompt": _as_an_example,
    "lightly reworded": _reworded,
    "backslashes doubled": lambda text, _: text.replace("\\", "\\\\"),
    "in a chat template": lambda text, _: f"<|im_start|>user\n{text}<|im_end|>\n",
    "as HTML": lambda text, _: f"<p>{html.escape(text)}</p>",
    "template, number and LaTeX together": _together,
}


def sibling(text: str, rng: random.Random, *, every: bool) -> str | None:
    """The problem with one of its numbers changed, or every one. None if it has none."""
    text = _DIAGRAM.sub("", text)
    numbers = list(re.finditer(r"\d+", text))
    if not numbers:
        return None
    for found in reversed(numbers) if every else [rng.choice(numbers)]:
        other = str(int(found[0]) + rng.randint(1, 9))
        text = text[: found.start()] + other + text[found.end() :]
    return text
