"""Number theory."""

from math import gcd, prod
from random import Random

from winnow.data.generate.base import Worked, between, size, times, total

_PRIMES = (2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37, 41, 43, 47, 53, 59, 61, 67, 71, 73, 79)


def _euclid(a: int, b: int) -> list[str]:
    steps, (b, a) = [], sorted((a, b))
    while b:
        steps.append(f"${a} = {a // b} \\cdot {b} + {a % b}$")
        a, b = b, a % b
    return ["Use Euclid's algorithm.", *steps]


def _with_common_factor(random: Random, level: int) -> tuple[int, int]:
    common, most = between(random, 1, size(level)), 2 * size(level) * level
    return common * between(random, 2, most), common * between(random, 2, most)


def _coprime_below(random: Random, modulus: int) -> int:
    while gcd(number := between(random, 2, modulus - 1), modulus) > 1:
        pass
    return number


def _factored(random: Random, level: int) -> tuple[int, list[tuple[int, int]], str]:
    """A number, its primes with their exponents, and the step that shows them."""
    drawn = [_PRIMES[int(random.random() ** 2 * (4 * level + 2))] for _ in range(level + 2)]
    drawn += [between(random, 2, 3) for _ in range(between(random, 0, 2))]
    powers = [(prime, drawn.count(prime)) for prime in sorted(set(drawn))]
    written = " \\cdot ".join(f"{p}^{e}" if e > 1 else str(p) for p, e in powers)
    return prod(drawn), powers, f"Factor it: ${prod(drawn)} = {written}$."


def greatest_common_divisor(random: Random, level: int) -> Worked:
    a, b = _with_common_factor(random, level)
    steps = [*_euclid(a, b), f"The last divisor is ${gcd(a, b)}$."]
    return Worked(f"Find the greatest common divisor of ${a}$ and ${b}$.", steps, gcd(a, b))


def least_common_multiple(random: Random, level: int) -> Worked:
    a, b = _with_common_factor(random, level)
    answer = a * b // gcd(a, b)
    last = f"Divide the product by the last divisor: ${times(a, b)} \\div {gcd(a, b)} = {answer}$."
    problem = f"Find the least common multiple of ${a}$ and ${b}$."
    return Worked(problem, [*_euclid(a, b), last], answer)


def modular_power(random: Random, level: int) -> Worked:
    base, modulus = between(random, 2, size(level)), between(random, 3, 2 * size(level))
    exponent = between(random, 2**level, 2 ** (level + 3))
    value, reached = base % modulus, 1
    steps = [f"Square and multiply, starting from ${base} \\equiv {value} \\pmod{{{modulus}}}$."]
    for bit in map(int, f"{exponent:b}"[1:]):
        squared = f"{value}^2" + f" \\cdot {base}" * bit
        value, reached = value * value * base**bit % modulus, 2 * reached + bit
        steps.append(
            f"${base}^{{{reached}}} \\equiv {squared} \\equiv {value} \\pmod{{{modulus}}}$"
        )
    problem = f"Find the remainder when ${base}^{{{exponent}}}$ is divided by ${modulus}$."
    return Worked(problem, steps, value)


def modular_inverse(random: Random, level: int) -> Worked:
    modulus = between(random, 5, 4 * size(level) * level)
    number = _coprime_below(random, modulus)
    answer = pow(number, -1, modulus)
    identity = f"1 = {times(answer, number)} - {times(answer * number // modulus, modulus)}"
    steps = [*_euclid(modulus, number), f"Working back through these gives ${identity}$."]
    problem = f"Find the least positive $x$ with ${number}x \\equiv 1 \\pmod{{{modulus}}}$."
    return Worked(problem, steps, answer)


def chinese_remainder(random: Random, level: int) -> Worked:
    m = between(random, 4, size(level) + 5)
    n = _coprime_below(random, m)
    a, b = between(random, 1, m - 1), between(random, 0, n - 1)
    inverse = pow(m, -1, n)
    k = (b - a) * inverse % n
    steps = [
        f"Write $x = {a} + {m}k$. Then ${m}k \\equiv {b - a} \\pmod{{{n}}}$.",
        f"As ${times(m, inverse)} \\equiv 1 \\pmod{{{n}}}$, the least $k$ is the remainder "
        f"in ${times(b - a, inverse)} \\equiv {k} \\pmod{{{n}}}$.",
        f"So $x$ is ${a} + {times(m, k)} = {a + m * k}$.",
    ]
    problem = (
        f"Find the least positive $x$ with $x \\equiv {a} \\pmod{{{m}}}$ "
        f"and $x \\equiv {b} \\pmod{{{n}}}$."
    )
    return Worked(problem, steps, a + m * k)


def divisor_count(random: Random, level: int) -> Worked:
    number, powers, factoring = _factored(random, level)
    choices = [exponent + 1 for _, exponent in powers]
    last = f"Add one to each exponent, and multiply: ${times(*choices)} = {prod(choices)}$."
    problem = f"How many positive divisors does ${number}$ have?"
    return Worked(problem, [factoring, last], prod(choices))


def totient(random: Random, level: int) -> Worked:
    number, powers, factoring = _factored(random, level)
    parts = [prime**exponent - prime ** (exponent - 1) for prime, exponent in powers]
    last = f"Each prime power $p^k$ gives $p^k - p^{{k-1}}$: ${times(*parts)} = {prod(parts)}$."
    problem = f"How many integers from $1$ to ${number}$ are relatively prime to ${number}$?"
    return Worked(problem, [factoring, last], prod(parts))


def base_conversion(random: Random, level: int) -> Worked:
    base = between(random, 2, 9)
    places = [between(random, 1, base - 1)] + [
        between(random, 0, base - 1) for _ in range(level + 2)
    ]
    terms = [(digit, power) for power, digit in enumerate(reversed(places)) if digit][::-1]
    answer = sum(digit * base**power for digit, power in terms)
    expanded = total(f"{digit} \\cdot {base}^{power}" for digit, power in terms)
    steps = ["Each place is worth a power of the base.", f"${expanded} = {answer}$"]
    return Worked(f"Write ${''.join(map(str, places))}_{base}$ in base ten.", steps, answer)


KINDS = (
    greatest_common_divisor,
    least_common_multiple,
    modular_power,
    modular_inverse,
    chinese_remainder,
    divisor_count,
    totient,
    base_conversion,
)
