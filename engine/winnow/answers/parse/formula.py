"""The grammar of one formula: sums, products, powers, fractions, roots and functions."""

import re
from decimal import Decimal
from fractions import Fraction

from winnow.answers.limits import Budget, TooLarge, Unreadable
from winnow.answers.parse import expressions as ex
from winnow.answers.parse.expressions import HALF, MINUS_ONE, Expr, Operation
from winnow.answers.parse.tokens import (
    FUNCTIONS,
    GREEK,
    TRIGONOMETRIC,
    Token,
    Tokens,
    spelled,
    split,
)

_END = Token("sign", "")
_CONSTANTS = {"pi": ex.PI, "infty": ex.INFINITY, "e": ex.E, "i": ex.IMAGINARY}
_BRACKETS = {"()": "", "{}": "", "[]": "", "lfloorrfloor": "floor", "lceilrceil": "ceil"}
_DECORATIONS = {"overline", "vec", "hat", "overrightarrow", "angle", "triangle", "mathbb"}
_STARTS = {"frac", "sqrt", "binom", "pi", "infty", *FUNCTIONS, *GREEK, *_DECORATIONS}
_DEGREE = Operation("*", (Fraction(1, 180), ex.PI))
_DECIMAL = re.compile(r"(\d*)\.?(\d*)(.*)", re.DOTALL)
_CYCLE = re.compile(r"(\d*?)(?:(\d)\2\2+|(\d{2,12}?)\3+)")


def read_formula(tokens: Tokens, budget: Budget, in_angle: bool = False) -> Expr:
    """The whole of `tokens` as one expression, or Unreadable."""
    if len(tokens) == 1 and tokens[0].kind == "number":
        return _number(tokens[0].text, budget)
    parts, infix = split(tokens, ("over", "choose"))
    if len(parts) == 2:
        top, bottom = (read_formula(part, budget, in_angle) for part in parts)
        if infix == ["choose"]:
            return ex.call("binom", (top, bottom), budget)
        return ex.multiply((top, ex.power(bottom, MINUS_ONE, budget)), budget)
    return _Parser(tokens, budget, in_angle).whole()


def _number(text: str, budget: Budget) -> Expr:
    if text.isdigit():
        return Fraction(_integer(text))
    match = _DECIMAL.fullmatch(text)
    assert match is not None
    whole, decimals, rest = match.groups()
    cycle = "".join(filter(str.isdigit, rest))
    if rest and not cycle:  # 0.1666...
        if len(decimals) > 60 or not (found := _CYCLE.fullmatch(decimals)):
            raise Unreadable
        decimals, cycle = found[1], found[2] or found[3]
    value = Fraction(_integer(whole + decimals), 10 ** len(decimals))
    if rest[:1] in ("e", "E"):
        exponent = Fraction(_integer(rest[1:]))
        return ex.multiply((value, ex.power(Fraction(10), exponent, budget)), budget)
    if cycle:
        value += Fraction(_integer(cycle), 10 ** len(decimals) * (10 ** len(cycle) - 1))
    return value


def _integer(digits: str) -> int:
    return int(digits or 0) if len(digits) < 600 else int(Decimal(digits))  # int() has a limit


def _whole_number(tokens: Tokens) -> int | None:
    if len(tokens) == 1 and tokens[0].text == "{}":
        tokens = tokens[0].items
    return _integer(tokens[0].text) if len(tokens) == 1 and tokens[0].text.isdecimal() else None


class _Parser:
    def __init__(self, tokens: Tokens, budget: Budget, in_angle: bool) -> None:
        budget.spend(len(tokens) + 1)
        self._budget = budget
        self._in_angle = in_angle  # inside sin(...), a degree sign is a factor
        self._in_bars = False
        self._depth = 0
        self._stack: list[Token] = []  # the next token is last
        for token in reversed(tokens):
            if token.kind == "word" and len(token.text) == 1 and token.text.isascii():
                token = token._replace(kind="letters")  # a variable in upright type
            # AB is one segment; ab is a times b.
            if token.kind == "letters" and token.text[1:] and not token.text.isupper():
                budget.spend(4 * len(token.text))
                self._stack += (Token("letters", letter) for letter in token.text[:0:-1])
                token = Token("letters", token.text[0], token.spaced)
            self._stack.append(token)
        self._tokens = tuple(self._stack)  # what has been read stays here, beyond the stack's end

    def whole(self) -> Expr:
        expr = self._sum()
        if self._stack:
            raise Unreadable
        return expr

    def _peek(self, ahead: int = 0) -> Token:
        return self._stack[-1 - ahead] if ahead < len(self._stack) else _END

    def _take(self, text: str) -> bool:
        if found := self._peek().text == text:
            self._stack.pop()
        return found

    def _sum(self) -> Expr:
        terms = [self._product()]
        while self._peek().text in ("+", "-"):
            terms.append(self._product())
        return ex.add(terms, self._budget)

    def _product(self) -> Expr:
        factors = [self._signed()]
        while True:
            if self._take("*"):
                factors.append(self._signed())
            elif self._take("/"):
                below = [self._signed()]
                # 3a/2b is (3a)/(2b), but 1/2x is half of x.
                while ex.variables(factors[-1]) and self._at_factor() and not self._peek().spaced:
                    below.append(self._power())
                factors.append(self._inverse(ex.multiply(below, self._budget)))
            elif self._at_factor() or self._at_number_factor():
                factors.append(self._power())
            else:
                return ex.multiply(factors, self._budget)

    def _at_number_factor(self) -> bool:
        """The 3 of (n-1) 3^n, 12! 3 or k3^k. But 4 2, x2 and the item "(2) 5" are no products."""
        if self._peek().kind != "number" or not self._tokens[len(self._stack) :]:
            return False
        before, *earlier = self._tokens[len(self._stack) :][:2]
        after = self._peek(1)
        if before.kind == "number":  # only an exponent may come first: 2^3 5^2
            return bool(earlier) and earlier[0].text == after.text == "^"
        if before.kind == "letters":
            return after.text in ("^", *_STARTS)
        is_argument = bool(earlier) and earlier[0].text != "_" and before.text == "{}"
        return is_argument or _whole_number(before.items) is None

    def _at_factor(self) -> bool:
        token = self._peek()
        if token.kind == "sign":
            return token.text in _STARTS or (token.text == "|" and not self._in_bars)
        return token.kind in ("letters", "group")

    def _signed(self) -> Expr:
        negative = False
        while self._peek().text in ("+", "-"):
            negative ^= self._stack.pop().text == "-"
        expr = self._power()
        return ex.multiply((MINUS_ONE, expr), self._budget) if negative else expr

    def _power(self) -> Expr:
        self._depth += 1
        if self._depth > 20:
            raise TooLarge
        expr = self._atom()
        for _ in range(20):
            if self._take("!"):
                expr = ex.call("!!" if self._take("!") else "!", (expr,), self._budget)
            elif self._take("^"):
                expr = ex.power(expr, self._exponent(), self._budget)
            elif self._in_angle and self._take("°"):
                expr = ex.multiply((expr, _DEGREE), self._budget)
            else:
                self._depth -= 1
                return expr
        raise TooLarge

    def _exponent(self, height: int = 1) -> Expr:
        """One atom, so that 2^3! is (2^3)!; a tower such as 2^3^4 binds from the right."""
        if height > 20:
            raise TooLarge
        negative, expr = self._take("-"), self._argument()
        if self._take("^"):
            expr = ex.power(expr, self._exponent(height + 1), self._budget)
        return ex.multiply((MINUS_ONE, expr), self._budget) if negative else expr

    def _argument(self, *, one_digit: bool = False) -> Expr:
        """What a command takes: a group, or a single number or letter."""
        token = self._peek()
        if one_digit and token.text[1:].isdecimal() and token.kind == "number":
            self._stack[-1] = Token("number", token.text[1:])
            return _number(token.text[0], self._budget)
        if token.kind == "number":
            return _number(self._stack.pop().text, self._budget)
        if token.kind == "letters":
            return self._variable(self._stack.pop().text)
        if token.text == "{}":
            return read_formula(self._stack.pop().items, self._budget, self._in_angle)
        self._budget.spend(50 if token.kind == "sign" else 0)  # \sqrt\sqrt\sqrt... recurses
        return self._atom()

    def _atom(self) -> Expr:
        token = self._stack.pop() if self._stack else _END
        if token.text == "{}" and _whole_number([token]) is not None:
            token = token.items[0]
        name = token.text
        if token.kind == "number":
            return self._mixed(_number(name, self._budget), name.isdecimal())
        if token.kind == "group" and name in _BRACKETS:
            inner = read_formula(token.items, self._budget, self._in_angle)
            return ex.call(_BRACKETS[name], (inner,), self._budget) if _BRACKETS[name] else inner
        if token.kind == "letters" or (token.kind == "sign" and name in (*GREEK, *_CONSTANTS)):
            return self._applied(self._variable(name))
        if token.kind != "sign":
            raise Unreadable
        if name in ("frac", "binom"):
            top, bottom = self._argument(one_digit=True), self._argument(one_digit=True)
            if name == "binom":
                return ex.call(name, (top, bottom), self._budget)
            return ex.multiply((top, self._inverse(bottom)), self._budget)
        if name == "sqrt":
            degree = self._inverse(self._atom()) if self._peek().text == "[]" else HALF
            return ex.power(self._argument(), degree, self._budget)
        if name == "|":
            return self._bars()
        if name in _DECORATIONS and self._stack:
            return f"{name} {spelled([self._stack.pop()], '')}"
        if name in FUNCTIONS:
            return self._function(name)
        raise Unreadable

    def _mixed(self, number: Expr, whole: bool) -> Expr:
        """2\\frac{1}{3} and 2 1/3 are sums, where the fraction is a proper one."""
        if (braced := self._peek()).text == "{}":  # braces do not show, so they part nothing
            if _whole_number([braced]) is not None:
                raise Unreadable
            if len(braced.items) == 3 and braced.items[0].text == "frac":
                self._stack[-1:] = reversed(braced.items)
        first, second, third = self._peek(), self._peek(1), self._peek(2)
        if not whole or not (first.text == "frac" or (first.spaced and second.text == "/")):
            return number
        used, parts = 3, [second if first.text == "frac" else first, third]
        if first.text == "frac" and second.kind == "number" and len(second.text) == 2:
            used, parts = 2, [Token("number", digit) for digit in second.text]
        top, bottom = (_whole_number([part]) for part in parts)
        if top is None or bottom is None or top >= bottom:
            return number
        del self._stack[-used:]
        return ex.add((number, Fraction(top, bottom)), self._budget)

    def _variable(self, name: str) -> Expr:
        if self._take("_") and self._stack:
            name += "_" + spelled([self._stack.pop()], "")
        while self._take("'"):
            name += "'"
        return _CONSTANTS.get(name, name)

    def _applied(self, name: Expr) -> Expr:
        """f(x+1) and P(2) are values of unknown functions; n(n+1) is a product."""
        group = self._peek()
        if not isinstance(name, str) or group.text != "()":
            return name
        parts, _ = split(group.items, ",")
        if name.rstrip("'") not in ("f", "g") and len(parts) == 1 and len(group.items) != 1:
            return name
        self._stack.pop()
        args = tuple(read_formula(part, self._budget) for part in parts)
        if name == "C" and len(args) == 2:
            return ex.call("binom", args, self._budget)
        return Operation(f"apply {name}", args)

    def _bars(self) -> Expr:
        outer, self._in_bars = self._in_bars, True
        inner = self._sum()
        self._in_bars = outer
        if not self._take("|"):
            raise Unreadable
        return ex.call("abs", (inner,), self._budget)

    def _function(self, name: str) -> Expr:
        base: Expr | None = Fraction(10) if name == "lg" else None
        if name == "log" and self._take("_"):
            after = self._peek(1)  # \log_28 is the logarithm of 8, unless more follows
            base = self._argument(one_digit=after.kind == "sign" and after.text not in _STARTS)
        elif name == "log" and self._peek().text in ("2", "10") and self._peek(1).text == "()":
            base = None if self._peek().spaced else self._argument()
        exponent = self._exponent() if self._take("^") else ex.ONE
        if exponent == -1 and name.removesuffix("h") in TRIGONOMETRIC:
            name, exponent = "a" + name, ex.ONE
        outer, self._in_angle = self._in_angle, name in TRIGONOMETRIC
        if self._peek().text == "()":
            factors = [self._atom()]
        else:  # \sin 2x \cos x: the argument runs to the next function or bracket
            factors = [self._signed()]
            while self._at_factor() and self._peek().text not in (*FUNCTIONS, "()"):
                factors.append(self._power())
        self._in_angle = outer
        argument = ex.multiply(factors, self._budget)
        if base is not None:
            below = self._inverse(Operation("ln", (base,)))
            value = ex.multiply((Operation("ln", (argument,)), below), self._budget)
        elif name in ("exp", "cbrt"):
            base, power = (ex.E, argument) if name == "exp" else (argument, Fraction(1, 3))
            value = ex.power(base, power, self._budget)
        else:
            value = ex.call(name, (argument,), self._budget)
        return ex.power(value, exponent, self._budget)

    def _inverse(self, expr: Expr) -> Expr:
        return ex.power(expr, MINUS_ONE, self._budget)
