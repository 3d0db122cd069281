"""From an answer's text to a typed value: lists, relations, sets, tuples and matrices."""

import re
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import pairwise, product

from winnow.answers.limits import Budget, TooLarge, Unreadable
from winnow.answers.parse import expressions as ex
from winnow.answers.parse import regions
from winnow.answers.parse.atoms import (
    read_compound,
    read_quantity,
    read_ratio,
    read_special,
    read_statement_numbers,
    read_words,
    read_yes_no,
)
from winnow.answers.parse.formula import read_formula
from winnow.answers.parse.numberwords import with_signs
from winnow.answers.parse.relations import RELATIONS, read_relation
from winnow.answers.parse.remarks import without_remarks
from winnow.answers.parse.tokens import Token, Tokens, spelled, split
from winnow.answers.parse.values import (
    BRANCH,
    Bracketed,
    Listed,
    Matrix,
    Named,
    Option,
    Region,
    Scalar,
    Text,
    Value,
    as_point,
)

_SEPARATORS = (",", ";", "and", "or", "\\\\")
_MATRICES = ("pmatrix", "bmatrix", "matrix", "smallmatrix", "Bmatrix", "array")
_LAYOUTS = ("{}", "aligned", "align", "cases", "gathered", "equation")
_BEFORE_CONDITION = ("&", "if", "for", "when")
_TUPLES = {"()": "()", "[]": "[]", "(]": "(]", "[)": "[)", "langlerangle": "<>"}
_FILLER = re.compile(r"[Oo]ption|approx|approximately|about|exactly|either|only|both|约为?|[.=:]")
_PART_LABELS = [
    tuple(f"({label})" for label in labels.split())
    for labels in ("1 2 3 4 5 6", "a b c d e f", "i ii iii iv", "I II III IV")
]
_LETTER = re.compile(r"\(([A-J])\)[.:]?|([A-J])[).:]")


def parse(tokens: Tokens) -> Value:
    """Never a part of the answer: what does not parse as a whole is Text."""
    return _Reader().value(tokens)


def _trimmed(tokens: Tokens) -> Tokens:
    while True:
        if tokens and tokens[-1].text in (".", ",", ";", "only", "respectively", "\\\\"):
            tokens = tokens[:-1]
        elif len(tokens) > 1 and _FILLER.fullmatch(tokens[0].text):
            tokens = tokens[1:]
        elif len(tokens) == 1 and tokens[0].text in _LAYOUTS and not _is_piecewise(tokens[0]):
            tokens = [token for token in tokens[0].items if token.text != "&"]
        else:
            return tokens


def _is_piecewise(group: Token) -> bool:
    """As against a system of equations, in which an & only aligns the signs."""
    if group.text != "cases":
        return False
    first = _trimmed(split(group.items, ("\\\\", *RELATIONS))[0][0])
    return any(token.text in (*_BEFORE_CONDITION, ",") for token in first[1:-1])


def _conclusion(tokens: Tokens) -> Tokens:
    """What follows the last ⇒, if that solves an equation. Otherwise the arrow is the answer's."""
    steps, _ = split(tokens, ["=>"])
    solved = all(any(token.text in RELATIONS for token in step) for step in steps[:-1])
    return steps[-1] if solved else tokens


def _solutions(items: Sequence[Value]) -> Listed | None:
    """The points of "m = 3, n = 8; m = 6, n = 1", where the same names come round again."""
    names = [item.name for item in items if isinstance(item, Named)]
    size = len(set(names))
    if len(names) < len(items) or not 1 < size < len(names) or len(names) % size:
        return None
    points = [as_point(tuple(items[at : at + size])) for at in range(0, len(items), size)]
    return Listed(tuple(filter(None, points))) if all(points) else None


def _sign_choices(tokens: Tokens) -> list[Tokens]:
    """The readings of ±. Each is free, unless a ∓ ties them together."""
    signs = list(_open_signs(tokens))
    if len(signs) > 3:
        raise Unreadable
    choices = list(product("+-", repeat=len(signs)))
    if "mp" in signs:
        choices = [tuple(pair[sign == "mp"] for sign in signs) for pair in ("+-", "-+")]
    return [_signed(tokens, iter(picks)) for picks in choices] if signs else [tokens]


def _open_signs(tokens: Tokens) -> Iterator[str]:
    for token in tokens:
        if token.kind == "sign" and token.text in ("pm", "mp"):
            yield token.text
        elif token.items and token.text != "\\{\\}":  # a set has its own readings
            yield from _open_signs(token.items)


def _signed(tokens: Tokens, picks: Iterator[str]) -> tuple[Token, ...]:
    def resolved(token: Token) -> Token:
        if not any(_open_signs([token])):
            return token
        if token.items:
            return token._replace(items=_signed(token.items, picks))
        return token._replace(text=next(picks))

    return tuple(map(resolved, tokens))


class _Reader:
    def __init__(self) -> None:
        self._budget = Budget()

    def value(self, tokens: Tokens) -> Value:
        if yes_no := read_yes_no(_trimmed(tokens)):
            return yes_no
        tokens = _trimmed(with_signs(without_remarks(_conclusion(_trimmed(tokens)))))
        try:
            return self._numbered(tokens) or self._choice(tokens) or self._listed(tokens)
        except Unreadable:
            return Text(spelled(tokens))

    def _numbered(self, tokens: Tokens) -> Listed | None:
        """Answers to a problem's parts: (1) 5 (2) x = 3."""
        first = spelled(tokens[:1], "") if tokens[3:] and tokens[0].text == "()" else ""
        labels = next((one for one in _PART_LABELS if one[0] == first), ())
        cuts: list[int] = []
        for at, token in enumerate(tokens if labels else ()):
            if token.text == "()" and spelled([token], "") in labels[len(cuts) :][:1]:
                cuts.append(at)
        parts = [_trimmed(tokens[a + 1 : b]) for a, b in pairwise([*cuts, len(tokens)])]
        if len(parts) < 2 or not all(parts) or read_statement_numbers(tokens):
            return None
        return Listed(tuple(map(self._listed, parts)), ordered=True)

    def _choice(self, tokens: Tokens) -> Option | None:
        """A letter and its option's content: (B) 28."""
        if len(tokens) == 2 and tokens[0].kind == "number" and tokens[1].spaced:
            tokens = tokens[::-1]  # 28 (B)
        for size in (2, 1):
            match = _LETTER.fullmatch(spelled(tokens[:size], "").strip("{}"))
            rest = tokens[size:]
            if not match or not rest or rest[0].text in (*_SEPARATORS, *RELATIONS, "+", "*", "/"):
                continue
            others = re.search(r"\([A-J]\)|\b(or|and) [A-J]\b|\b[A-Z] [).:]", spelled(rest))
            if not others and spelled(rest) not in tuple("ABCDE"):
                return Option(match[1] or match[2], self.value(rest))
        return None

    def _listed(self, tokens: Tokens, is_set: bool = False) -> Value:
        if words := self._phrase(tokens):
            return words
        parts, joints = split(tokens, _SEPARATORS)
        items: list[Value] = []
        for part in filter(None, parts):
            for choice in _sign_choices(part):
                if "!=" in spelled(part) and choice is not part:
                    joints.append("and")  # x ≠ ±1 rules out both
                items.append(self._item(choice))
        if is_set:
            return Listed(tuple(items), True) if items else regions.EMPTY
        if not items:
            raise Unreadable
        if len(items) == 1:
            return items[0]
        # Sets in a list may be a domain and a range, so they are never intersected.
        inequalities = not any(part and part[-1].text == "\\{\\}" for part in parts)
        if region := self._region_of(items, joints, inequalities):
            return region
        if solutions := _solutions(items):
            return solutions
        in_turn = set(joints) == {";"} or any(map(_surely_region, items))
        return Listed(tuple(items), either="or" in joints, ordered=in_turn)

    def _phrase(self, tokens: Tokens) -> Value | None:
        """Words that reach across an "and": one hundred and five, all reals except 1 and 2."""
        texts = {token.text for token in tokens}
        if "except" in texts:
            (whole, *removed), _ = split(tokens, ["except"])
            points = self._listed([t for t in removed[-1] if t.text != "for"], is_set=True)
            if (region := self._region(self._item(whole))) == regions.EMPTY:
                raise Unreadable  # "no solutions except 3" has one
            return self._without(region, points)
        if "and" in texts and texts & {"hundred", "thousand"}:
            return read_words(tokens, self._budget)
        return read_compound(tokens)

    def _region_of(
        self, items: Sequence[Value], joints: Sequence[str], inequalities: bool
    ) -> Region | None:
        """Inequalities or intervals in a list are one set: x < 1 or x > 4."""
        if not any(map(_surely_region, items)) or ";" in joints:
            return None
        first = items[0]
        if isinstance(first, Region) and all(isinstance(item, Scalar) for item in items[1:]):
            gaps = regions.complement(first, self._budget).intervals
            if len(gaps) == 1 and gaps[0].low == gaps[0].high:  # x ≠ 1, 2
                return self._without(first, Listed(tuple(items[1:]), True))
        found = [region for item in items if (region := regions.as_region(item, self._budget))]
        if len(found) < len(items) or len({one.variable for one in found} - {None}) > 1:
            return None
        union = regions.union(found, self._budget)
        if "or" in joints:
            return union
        if inequalities and all(one.variable for one in found):
            common = regions.intersection(found, self._budget)
            bounds = [one for one in found if one.intervals != regions.REALS.intervals]
            if common.intervals:
                return common if len(bounds) == 1 or common not in bounds else None
            if {"and", "\\\\"}.intersection(joints):
                raise Unreadable  # "x < 1 and x > 4" says that there is none, but may mean "or"
        # Pieces of one set do not overlap or touch. Intervals that do are separate answers.
        apart = len(union.intervals) == sum(len(one.intervals) for one in found)
        in_order = union.intervals == tuple(piece for one in found for piece in one.intervals)
        either_order = apart and all(one.variable for one in found)
        return union if in_order or either_order else None

    def _item(self, tokens: Tokens) -> Value:
        self._budget.spend(2 + len(tokens) // 8)
        tokens = _trimmed(tokens)
        if not tokens:
            raise Unreadable
        if special := read_special(tokens) or read_statement_numbers(tokens):
            return special
        if len(tokens) == 1 and tokens[0].kind == "group":
            return self._bracketed(tokens[0])
        if any(token.text in RELATIONS and token.kind == "sign" for token in tokens):
            return read_relation(tokens, self._item, self._budget)
        return (
            self._set_operation(tokens)
            or self._matrix_multiple(tokens)
            or read_words(tokens, self._budget)
            or self._labelled(tokens)
            or read_ratio(tokens, self._budget)
            or read_quantity(tokens, self._budget)
        )

    def _labelled(self, tokens: Tokens) -> Value | None:
        """Area: 12, or the point P(2, 9)."""
        parts, _ = split(tokens, ":")
        worded = all(token.kind == "word" for token in parts[0])
        initial = len(tokens) > 2 and tokens[0].text.isupper() and tokens[2].kind == "number"
        if len(parts) == 2 and parts[0] and (worded or (initial and len(parts[0]) == 1)):
            return Named(spelled(parts[0]), self._item(parts[1]))
        name, last = tokens[0].text, tokens[-1]
        if len(tokens) == 2 and name in tuple("ABDMPQ") and len(split(last.items, ",")[0]) > 1:
            return Named(name, self._bracketed(last), name)
        return None

    def _piecewise(self, group: Token) -> Listed:
        branches = []
        for row in filter(None, split(group.items, ["\\\\"])[0]):
            cells = [cell for cell in map(_trimmed, split(row, _BEFORE_CONDITION)[0]) if cell]
            if len(cells) != 2:
                raise Unreadable
            branches.append(Bracketed((self._item(cells[0]), self._listed(cells[1])), BRANCH))
        return Listed(tuple(branches))

    def _bracketed(self, group: Token) -> Value:
        if _is_piecewise(group):
            return self._piecewise(group)
        if group.text == "cases":
            return self._listed(_trimmed([group]))
        if group.text in _MATRICES:
            rows = [split(row, "&")[0] for row in split(group.items, ["\\\\"])[0] if row]
            if len({len(row) for row in rows}) != 1:
                raise Unreadable
            if group.text == "array" and len(rows) == len(rows[0]) == 1:
                return self._item(rows[0][0])
            cells = (tuple(read_formula(cell, self._budget) for cell in row) for row in rows)
            return Matrix(tuple(cells))
        if group.text == "\\{\\}":
            parts, _ = split(group.items, ("|", ":"))
            if len(parts) == 2 and isinstance(region := self._listed(parts[1]), Region):
                head = spelled(parts[0], "").removesuffix("inmathbbR")
                if head == region.variable:  # {x | x > 1}
                    return region
            return self._listed(group.items, is_set=True)
        parts, joints = split(group.items, (",", ";"))
        if group.text in _TUPLES and len(parts) > 1:
            if len(set(joints)) == 2:  # [1, 2; 3, 4]
                rows = [split(row, ",")[0] for row in split(group.items, ";")[0]]
                lines = (Bracketed(tuple(map(self._item, row)), "[]") for row in rows)
                return Bracketed(tuple(lines), "[]")
            items = tuple(map(self._item, parts))
            return as_point(items, _TUPLES[group.text]) or Bracketed(items, _TUPLES[group.text])
        if group.text in ("()", "[]"):
            return self._item(group.items)
        return Scalar(read_formula([group], self._budget))

    def _matrix_multiple(self, tokens: Tokens) -> Matrix | None:
        """A number times a matrix."""
        last = tokens[-1]
        if not any(t.kind == "group" and t.text in _MATRICES for t in (last, *last.items[:1])):
            return None
        before = tokens[:-2] if tokens[-2].text == "*" else tokens[:-1]
        if any(token.text in ("+", "-") for token in before[1:]):
            raise Unreadable
        factor = Fraction(-1) if spelled(before) == "-" else read_formula(before, self._budget)
        if not isinstance(matrix := self._bracketed(last), Matrix):
            raise Unreadable
        rows = (tuple(ex.multiply((factor, x), self._budget) for x in r) for r in matrix.rows)
        return Matrix(tuple(rows))

    def _set_operation(self, tokens: Tokens) -> Region | None:
        names = {"cup", "cap", "setminus"} - {tokens[-1].text}  # "1 cup" is a quantity
        if any(token.text in _TUPLES and len(split(token.items, ",")[0]) == 2 for token in tokens):
            tokens = [Token("sign", "cup") if t.text in ("U", "u") else t for t in tokens]
        if tokens[-1].text == "\\{\\}" and len(tokens) > 2 and tokens[-2].text == "-":
            names.add("-")
        parts, ops = split(tokens, names)
        if not ops:
            return None
        result = self._region(self._item(parts[0]))
        for op, part in zip(ops, parts[1:], strict=True):
            other = self._region(self._item(part))
            if op in ("cup", "cap"):
                join = regions.union if op == "cup" else regions.intersection
                result = join([result, other], self._budget)
            else:
                result = self._without(result, other)
            self._budget.spend(len(result.intervals))
        return result

    def _without(self, region: Region, removed: Value) -> Region:
        rest = regions.complement(self._region(removed), self._budget)
        return regions.intersection([region, rest], self._budget)

    def _region(self, value: Value) -> Region:
        region = regions.REALS if value == Option("R") else regions.as_region(value, self._budget)
        if region is None:
            raise Unreadable
        if len(region.intervals) > 100:
            raise TooLarge
        return region


def _surely_region(value: Value) -> bool:
    if isinstance(value, Bracketed) and len(value.items) == 2:
        endless = {Scalar(ex.INFINITY), Scalar(ex.MINUS_INFINITY)} & set(value.items)
        return value.brackets not in ("()", "<>") or bool(endless)
    return isinstance(value, Region)
