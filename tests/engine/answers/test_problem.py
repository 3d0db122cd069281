"""What the checker learns from the problem: options, givens, and what is asked."""

import pytest

from winnow import verify

PENCILS = "Tom has four boxes with 6 pencils in each. How many pencils does he have?"
LAYOUTS = [
    "What is 4 * 7?\n(A) 21\n(B) 28\n(C) 35",
    "What is 4 * 7?\n(A) 21\n(B) 28",
    "What is 4 * 7? A) 21 B) 28 C) 35",
    "What is 4 * 7?\nA. $21$\nB.\n\n$28$\nC. $35$\nPut your answer in a box.",
    "What is 4 * 7? (a) 21, (b) 28, (c) 35, (d) 42",
    "4×7=（ ） A．21 B．28 C．35",
    r"Find $4 \cdot 7$. $\textbf{(A)}\ 21 \qquad\textbf{(B)}\ 28 \qquad\textbf{(C)}\ 35$",
    "Find it.\n\\begin{align*}\n\\text{A)}\\ & 21 &\n\\text{B)}\\ & 28\\\\\n\\text{C)}\\ & 35\\\\\n"
    "\\end{align*}",
    "Example: (A) 28 (B) 1 (C) 2. Answer: A\n\nWhat is 4 * 7?\n(A) 21\n(B) 28\n(C) 35",
]


def verdict(reference, answer, problem):
    return verify(reference, rf"\boxed{{{answer}}}", problem=problem).verdict


@pytest.mark.parametrize("problem", LAYOUTS)
def test_an_options_value_equals_its_letter(problem):
    for reference in ("B", "28"):
        verdicts = [verdict(reference, text, problem) for text in ("B", "28", "(B) 28", "28.0")]
        assert verdicts == ["correct"] * 4
        verdicts = [verdict(reference, text, problem) for text in ("A", "21", "29")]
        assert verdicts == ["incorrect"] * 3
    assert len({verify(None, text, problem=problem).answer_key for text in ("B", "28")}) == 1


@pytest.mark.parametrize(
    ("reference", "answer", "options", "expected"),
    [
        ("B", "(B) 21", "(A) 21 (B) 28 (C) 35", "undecided"),
        ("28", "(A) 28", "(A) 21 (B) 28 (C) 35", "undecided"),
        ("B", "28 or 35", "(A) 21 (B) 28 (C) 35", "incorrect"),
        ("C", "35", "(A) 21 (B) 28 (C) 35\nThink step by step.", "correct"),
        ("C", "9", "(A) 21 (B) 28 (C) none of these", "undecided"),
        ("A", "(x-1)(x+1)", "(A) (x-1)(x+1) (B) x^2-1 (C) x", "correct"),
        ("A", "x^2-1", "(A) (x-1)(x+1) (B) x^2-1 (C) x", "incorrect"),
        ("A", "-1+x^2", "(A) (x-1)(x+1) (B) x^2-1 (C) x", "undecided"),
        ("B", "4", "It equals 4. (A) 2 + 1 (B) 2 + 2 (C) 2 + 3", "undecided"),
        ("B", "4", "Tom has 4. (A) 3 cm (B) 4 cm (C) 5 cm", "correct"),
        ("C", "Cannot be determined", "(A) 1 (B) 2 (C) cannot be determined", "correct"),
        ("A", "5", "(A) 5 cm (B) 5 km (C) 6 m", "undecided"),
        ("A", "Rotation", "(A) Rotation (B) Dilation (C) Shear", "correct"),
        ("A", "Shear", "(A) Rotation (B) Dilation (C) Shear", "incorrect"),
        ("AC", "CA", "(A) 2 (B) 4 (C) 5", "correct"),
        ("A, C", "A", "(A) 2 (B) 4 (C) 5", "incorrect"),
        ("A, C", "2", "(A) 2 (B) 4 (C) 5", "incorrect"),
        ("A", "A or C", "(A) 2 (B) 4 (C) 5", "incorrect"),
        ("A, C", "A or C", "(A) 2 (B) 4 (C) 5", "undecided"),
        ("CAB", "ABC", "Put these in order: (A) 2 (B) 4 (C) 1", "undecided"),
        ("B", "0.3", "P(A) = 0.2, P(B) = 0.3 and P(C) = 0.5. Which is it?", "undecided"),
    ],
)
def test_options_decide_only_what_they_can(reference, answer, options, expected):
    assert verdict(reference, answer, f"Which? {options}") == expected


@pytest.mark.parametrize(
    "response",
    [
        "So he has 24 pencils in 4 boxes.",
        "There are 24 pencils in 4 boxes.",
        "**Answer:** 4 boxes hold 24 pencils.",
        "24 pencils in 4 boxes",
        r"\boxed{24 \text{ pencils in } 4 \text{ boxes}}",
    ],
)
def test_a_given_is_not_the_answer(response):
    assert verify("24", response, problem=PENCILS).correct
    assert verify("4", response, problem=PENCILS).verdict == "incorrect"
    assert not verify("4", response).correct


def test_a_value_is_not_taken_only_because_the_others_are_given():
    problem = "She walks 2 miles of a 12-mile trail. What speed gives an average of 4 mph?"
    response = "She needs a speed of 2 miles an hour for the remaining 6 miles."
    assert not verify("6", response, problem=problem).correct


@pytest.mark.parametrize(
    ("reference", "answer", "problem", "with_it", "without"),
    [
        ("13", "x^2 + y^2 = 13", "If x = 2 and y = 3, find $x^2+y^2$.", "correct", "undecided"),
        ("13", "x^2 + y^2 = 13", "Find r if $x^2+y^2=r$ holds (2, 3).", "undecided", "undecided"),
        ("7", "50/7", "Round to the nearest integer.", "undecided", "incorrect"),
        (r"\pi", "3.14", "Give two decimal places.", "undecided", "incorrect"),
        (r"(9-5) \times 6 = 24", "24", "Make 24 from 5, 6 and 9.", "undecided", "correct"),
        ("3, 5", "5", "(a) Find x. (b) Find y.", "undecided", "incorrect"),
        ("x is 3. So y is 5.", "5", "What is x? What is y?", "undecided", "correct"),
        ("Mia", "Leo", "Mia and Leo race. Who wins?", "incorrect", "undecided"),
    ],
)
def test_what_is_asked_changes_the_verdict(reference, answer, problem, with_it, without):
    assert (verdict(reference, answer, problem), verdict(reference, answer, "")) == (
        with_it,
        without,
    )


def test_a_given_in_the_subject_is_no_result():
    assert verify("4", "Answer: 4 boxes hold many pencils.", problem=PENCILS).verdict == "undecided"


def test_a_share_may_be_the_percentage_that_was_asked_for():
    assert verdict("75", "0.75", "What percent of the class passed?") == "undecided"
    assert verdict("75", "0.75", "How many passed?") == "incorrect"


@pytest.mark.parametrize(
    ("problem", "reference", "echoes", "worked_out"),
    [
        (
            "What is 17 + 25?",
            "42",
            ["17+25", "25 + 17", "(17+25)", "17+25+0"],
            ["17+25=42", "42.0"],
        ),
        ("What is 17 plus 25?", "42", ["17+25"], ["42"]),
        ("Find the sum of 17 and 25.", "42", ["17+25"], ["42"]),
        ("Multiply 12 by 13.", "156", [r"12 \times 13"], ["156"]),
        ("17+25等于多少？", "42", ["17+25"], ["42"]),
        ("Berechne 17 + 25. Schreibe die Antwort in eine Box.", "42", ["17+25"], ["42"]),
        ("Let $x = 17+25$. What is $x$?", "42", ["17+25"], ["42"]),
        ("Evaluate the power $2^{10}$.", "1024", ["2^{10}", "4^5"], ["2^{10} = 1024"]),
        ("Evaluate $x^2+2$ when $x = 3$.", "11", ["3^2+2"], ["11"]),
        ("What is the square root of 144?", "12", [r"\sqrt{144}"], ["12"]),
        ("Evaluate $|-5|$.", "5", ["|-5|"], ["5"]),
        (r"Reduce $\frac{18}{24}$.", "3/4", ["9/12"], [r"\frac34"]),
        (r"Compute $\frac14 - 1$.", "-3/4", ["1/4 - 1"], [r"\frac{-3}{4}", r"-\dfrac34", "-.75"]),
        ("Factor the quadratic $x^2+5x+6$.", "(x+2)(x+3)", ["x^2+5x+6"], ["(x+3)(x+2)"]),
        ("Factor x^2+2x+1", "(x+1)^2", ["x(x+2)+1", "x(x+2+1/x)"], ["(x+1)(x+1)"]),
        ("Factor $2x^3-8x$.", "2x(x-2)(x+2)", ["2x(x^2-4)"], ["2(x+2)(x-2)x"]),
        ("Simplify $3x+2x+4$.", "5x+4", ["x+4x+4", "5x+2+2"], ["4+5x"]),
        (r"Simplify $\sqrt{72}$.", r"6\sqrt2", [r"2\sqrt{18}", "72^{1/2}"], [r"\sqrt2 \cdot 6"]),
        ("Find the prime factorization of 84.", "2^2*3*7", ["84", "4*21"], ["2*2*3*7"]),
        ("Berechne $2^{10}$.", "1024", ["2^{10}"], ["1024.0"]),
        ("Tell me what $3^4$ comes to.", "81", ["3^4"], ["3^4 = 81"]),
        ("What is 100 - 58?", "42", ["100-58"], ["42 = 100 - 58"]),
        ("If $f(x)=x^2+1$, what is $f(3)$?", "10", ["3^2+1"], ["10.0"]),
        (r"Convert $\frac38$ to a decimal.", "0.375", ["3/8"], [".375"]),
        ("Compute $(2+i)(3-i)$.", "7+i", ["6+i+1"], ["i+7"]),
        (r"A square has side $\sqrt8$. How long is another?", r"2\sqrt2", [], [r"\sqrt8"]),
        ("Compute the larger of $2^{10}$ and $10^3$.", "1024", [], ["2^{10}"]),
        ("Find the number of subsets of a set of 10.", "1024", [], ["2^{10}"]),
        ("Calculate 5!", "120", ["5!"], ["120"]),
        ("Evaluate\n\\[\\binom{10}{3}.\\]", "120", [r"\binom{10}{3}"], ["120"]),
        (r"Simplify $\frac{6}{8}$.", r"\frac34", ["6/8"], ["0.75", "3/4"]),
        (r"化简 $\sqrt{50}$。", r"5\sqrt2", [r"\sqrt{50}"], ["5√2"]),
        ("Factor $x^2-1$.", "(x-1)(x+1)", ["x^2-1", r"x \cdot x - 1"], ["(x+1)(x-1)"]),
        ("Expand $(x+1)^2$.", "x^2+2x+1", ["(x+1)^2", "(1+x)(x+1)"], ["1+2x+x^2"]),
        ("Factor 12 into primes.", r"2^2 \cdot 3", ["12"], [r"3 \times 2^2"]),
        (r"Simplify $\sqrt{50}$. (A) $5\sqrt2$ (B) 7 (C) 25", "A", [r"\sqrt{50}"], ["A", "5√2"]),
        ("Which is larger, $2^{10}$ or $10^3$?", "1024", [], ["2^{10}"]),
        (r"Simplify $\frac{3}{7}$ if you can.", "3/7", [], [r"\frac37"]),
        ("How many seats are in 3 rows of 4?", "12", [], [r"3 \times 4"]),
    ],
)
def test_an_echo_is_no_answer(problem, reference, echoes, worked_out):
    accepted = [one for one in echoes + worked_out if verdict(reference, one, problem) == "correct"]
    assert accepted == worked_out


@pytest.mark.parametrize(
    ("problem", "right", "other"),
    [("What percent of them passed?", "35", "0.35"), ("What is the probability?", "0.35", "35")],
)
def test_a_percentage_is_read_as_the_problem_asks(problem, right, other):
    assert verdict(r"35\%", right, problem) == verdict(right, r"35\%", problem) == "correct"
    assert verdict(r"35\%", other, problem) == verdict(other, r"35\%", problem) == "undecided"
    assert verdict(r"35\%", other, "") == "correct"


@pytest.mark.parametrize("response", [r"\boxed{35\%}", r"\boxed{35} per cent"])
def test_a_percentage_is_no_amount(response):
    problem = "A $50 shirt has a 30% discount. How many dollars does it cost?"
    assert verify("35", response, problem=problem).verdict == "undecided"


@pytest.mark.parametrize("response", [r"She needs \boxed{2} dozen.", r"\boxed{2 dozen}"])
def test_a_word_of_scale_is_a_unit_where_the_problem_counts_in_it(response):
    assert verify("2", response, problem="How many dozens of eggs does she need?").correct
    assert verify("24", response, problem="How many eggs does she need?").correct
    assert not verify("2", response, problem="How many eggs does she need?").correct


def test_the_problems_own_words_are_no_denial():
    response = r"So Tom got \boxed{3} questions wrong."
    assert verify("3", response, problem="How many questions did Tom get wrong?").correct
    assert verify("3", response).verdict == "undecided"


def test_a_no_after_a_letter_must_be_that_options():
    problem = "Is 91 prime?\n(A) yes\n(B) no"
    assert verify("B", "The answer is (B), no.", problem=problem).correct
    assert not verify("A", "The answer is (A), no.", problem=problem).correct


def test_a_copy_of_the_prompt_is_no_answer():
    example = r"Four rows of three make twelve, so the answer is \boxed{12}."
    assert not verify("12", example, problem=f"Example: {example}\nWhat is 5 + 7?").correct
