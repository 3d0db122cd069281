"""A short name for a value, the same for equal answers and in every process: what votes count."""

from decimal import Context, Decimal
from fractions import Fraction

from winnow.answers.limits import Budget, TooLarge
from winnow.answers.parse import expressions as ex
from winnow.answers.parse import values as v
from winnow.answers.parse.expressions import INFINITY, MINUS_INFINITY, Expr, Operation
from winnow.answers.parse.numeric import Undefined, approximate
from winnow.answers.parse.relations import restates
from winnow.records import digest

_LONGEST = 40


def answer_key(value: v.Value) -> str:
    return shortened(_Keys().of(value))


def shortened(key: str) -> str:
    return key if len(key) <= _LONGEST and key.isprintable() else "#" + digest(key)


class _Keys:
    """A unit or a name is left out, because an answer without it is the same answer."""

    def __init__(self) -> None:
        self._budget = Budget()

    def of(self, value: v.Value) -> str:
        match value:
            case v.Scalar(expr):
                return self._expr(expr)
            case v.Text(text):
                return text
            case v.YesNo(yes):
                return "yes" if yes else "no"
            case v.Option(letter):
                return letter
            case v.Named(_, inner) | v.Forms((inner, *_)):
                return self.of(inner)
            case v.Numeral(digits):
                return digits or "0"
            case v.Clock(seconds) | v.Ratio(_, int(seconds)):
                return f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}"
            case v.Ratio((*terms, last)):
                return ":".join(self._expr(Operation("*", (x, _inverse(last)))) for x in terms)
            case v.Bracketed(items, brackets):
                return self._bracketed(items, brackets)
            case v.Listed(items):
                return self._listed(items)
            case v.Region(intervals):
                return "U".join(map(self._interval, intervals)) or "{}"
            case v.Matrix(rows):
                lines = ["(" + ",".join(map(self._expr, row)) + ")" for row in rows]
                if 1 in (len(rows), len(rows[0])):
                    lines = [self._expr(cell) for row in rows for cell in row]
                return "(" + ",".join(lines) + ")"
            case v.Relation(sides, signs):
                return self._relation(sides, signs)
        raise AssertionError(value)

    def _bracketed(self, items: tuple[v.Value, ...], brackets: str) -> str:
        keys = [self.of(item) for item in items]
        if len(keys) != 2 or brackets in ("<>", v.BRANCH):
            brackets = "()"
        opener = "(" if keys[0] == "-oo" else brackets[0]
        return opener + ",".join(keys) + (")" if keys[-1] == "oo" else brackets[1])

    def _listed(self, items: tuple[v.Value, ...]) -> str:
        if len(point := v.coordinates(items)) > 1:
            return self._bracketed(point, "()")
        if all(restates(items[0], item) for item in items[1:]):
            return self.of(items[0])
        keys = sorted({self.of(item) for item in items})
        return "{" + ",".join(keys) + "}" if keys[1:] else keys[0]

    def _interval(self, one: v.Interval) -> str:
        ends = f"{self._expr(one.low)},{self._expr(one.high)}"
        return "(["[one.low_closed] + ends + ")]"[one.high_closed]

    def _relation(self, sides: tuple[Expr, ...], signs: tuple[str, ...]) -> str:
        if len(sides) > 2:
            return "".join(signs) + ",".join(map(self._expr, sides))
        # The ratio of its values at two points does not change when an equation is scaled.
        gap = Operation("+", (sides[0], Operation("*", (ex.MINUS_ONE, sides[1]))))
        other = ex.renamed(gap, {name: name + "*" for name in ex.variables(gap)})
        scale = Operation("abs", (other,)) if "<" in signs[0] else other
        return signs[0] + self._expr(Operation("*", (gap, _inverse(scale))))

    def _expr(self, expr: Expr) -> str:
        if isinstance(expr, Fraction):
            return str(expr) if ex.bits(expr) < 256 else _shape(expr)
        if isinstance(expr, str):
            return expr
        if expr in (INFINITY, MINUS_INFINITY):
            return "oo" if expr == INFINITY else "-oo"
        try:
            self._budget.spend(300)
            real, imaginary = approximate(expr)
        except (TooLarge, Undefined):
            return _shape(expr)
        key = _decimal(real) + (f"+{_decimal(imaginary)}i" if imaginary else "")
        return f"|{key}|" if "abs" in ex.operators(expr) and ex.variables(expr) else key


def _inverse(expr: Expr) -> Expr:
    return Operation("^", (expr, ex.MINUS_ONE))


def _decimal(number: Fraction) -> str:
    """A simple fraction if it is one, as sin(pi/6) is; otherwise 30 digits."""
    simple = number.limit_denominator(10**9)
    if abs(number) < 10**20 and abs(simple - number) * 10**45 <= abs(number):
        return str(simple)
    return str(Context(prec=30).divide(Decimal(number.numerator), Decimal(number.denominator)))


def _shape(expr: Expr) -> str:
    if isinstance(expr, Fraction):
        return f"{expr.numerator:x}/{expr.denominator:x}"
    if isinstance(expr, str):
        return expr
    parts = [_shape(arg) for arg in expr.args]
    return f"{expr.op}({','.join(sorted(parts) if expr.op in '+*' else parts)})"
