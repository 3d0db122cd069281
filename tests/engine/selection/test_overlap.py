"""What counts as the same problem: against a test set, and between twins."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

import overlap
from overlap_disguises import DISGUISES, in_template, sibling, with_instruction
from winnow.records import Message, Problem
from winnow.selection.overlap import copies
from winnow.selection.overlap.review import Review
from winnow.selection.overlap.spelling import squeezed
from winnow.selection.overlap.twins import twin_keys

STOCK = "where $m$ and $n$ are relatively prime positive integers. Find $m + n$."
TESTS = [
    r"Simplify $\sqrt{578}$.",
    r"Compute $\frac{3}{8} + \frac12 \cdot 4^2$.",
    r"If $x^2 - 7x \le 1,200$ and $x > \pi$, what is the largest integer $x$?",
    "A baker gives Nora 14 rolls and Omar 9. Then Nora eats 3 of hers. How many do they have now?",
    f"Five fair coins are thrown, and the chance of exactly two heads is $m/n$, {STOCK}",
    "Find the area of the shaded ring.\n[asy]draw(circle((0,0),5)); draw(circle((0,0),3));[/asy]",
    "一个长方形的长是 12 厘米，宽是 7 厘米，它的面积是多少？",
]


def found(texts, tests=TESTS, **settings):
    pairs = overlap.matched(texts, tests, **settings)
    return [(int(pair.problem_id), int(pair.other_id), pair.same) for pair in pairs]


@pytest.mark.parametrize("name", DISGUISES)
def test_a_copy_in_a_disguise_is_left_out(name):
    rng = random.Random(0)
    texts = [DISGUISES[name](test, rng) for test in TESTS]
    assert found(texts) == [(at, at, True) for at in range(len(TESTS))]


@pytest.mark.parametrize("count", [1, 2, len(TESTS)])
def test_the_test_file_may_have_an_instruction_of_its_own(count):
    tests = TESTS[:count]
    expected = [(at, at, True) for at in range(count)]
    assert found(tests, list(map(in_template, tests))) == expected
    assert found(list(map(in_template, tests)), list(map(with_instruction, tests))) == expected


def test_a_test_problem_in_an_earlier_turn_is_found():
    finder = copies.CopyFinder(TESTS, [0.5] * len(TESTS))
    turns = Message("user", TESTS[0]), Message("assistant", "17 root 2")
    [alike] = finder.search([(Problem("p", "And 1 + 1?", history=turns), copies.Instructions())])
    assert (alike.test, alike.likeness) == (0, "copy")


@pytest.mark.parametrize("wrap", [str, in_template, with_instruction])
def test_other_problems_stay_whatever_both_files_share(wrap):
    others = [
        r"Simplify $\sqrt{578} + \sqrt{2}$.",
        r"Simplify $\sqrt{5780}$.",
        r"Compute $\frac{3}{8} - \frac12 \cdot 4^2$.",
        TESTS[3].replace("14 rolls and Omar 9", "9 rolls and Omar 14"),
        f"A circle is drawn in a square of side 7, and its area over pi is $m/n$, {STOCK}",
        TESTS[5].replace("5", "6"),
        "Name the least prime above ninety.",
    ]
    assert not any(same for *_, same in found(list(map(wrap, others)), list(map(wrap, TESTS))))


@pytest.mark.parametrize("every", [False, True])
def test_a_sibling_is_kept_and_listed(every):
    texts = [sibling(test, random.Random(1), every=every) for test in TESTS[:4]]
    assert found(texts) == [(at, at, False) for at in range(4)]


def test_a_threshold_of_1_leaves_out_only_copies():
    texts = [TESTS[3].replace("gives", "hands"), "Hello. " + TESTS[3]]
    assert [same for *_, same in found(texts)] == [True, True]
    assert [same for *_, same in found(texts, exclude_threshold=1)] == [False, True]


def test_among_problems_of_one_shape_each_is_compared_with_few(monkeypatch):
    sums = [in_template(f"What is {a} + {b}?") for a in range(40) for b in range(40)]
    compared, compare = [], copies.compare
    monkeypatch.setattr(copies, "compare", lambda *some: compared.append(1) or compare(*some))
    same = [(at, test) for at, test, same in found(sums, sums[::2]) if same]
    assert same == [(2 * at, at) for at in range(800)]
    assert len(compared) < 10 * len(sums)


def keys(*files):
    problems = [
        Problem(str(at), text, extra={"data_source": str(number)})
        for number, texts in enumerate(files)
        for at, text in enumerate(texts)
    ]
    return [key for _, key in twin_keys(problems, Review([], None))]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (r"Compute $\frac12 + x^2$.", "12. Compute \\(\\dfrac{1}{2}+x^{2}\\)\n"),
        (r"Is $3 \times \pi \le 1{,}000^\circ$?", "Problem 4: Is 3 × π ≤ 1000°?"),
        (r"Find $\left(\sqrt2\right)^3 \text{ cm}$.", r"**Question:** Find $(\sqrt{2})³$ cm."),
        (r"What is $6 \div 2$?", "What is 6÷2."),
        (r"Add $10,\!000$, 2,500,000 and $(1\,000)$.", "Add 10,000, 2500000 and (1000)."),
        ("Find max(5, 100).", "Find max(5,100)."),
        (r"What is $6 \div 2$?", r"What is $6 \\div 2$?"),
        (r"Find $\log_2512$.", r"- Find $\\log_{2} 512$."),
        (r"Find $\binom{5}{2}$", with_instruction(r"Find ${5 \choose 2}$.")),
    ],
)
def test_twins(one, other):
    assert len(set(keys([one], [other]))) == 1


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (r"$\frac{a+b}{c}$", r"$a+\frac{b}{c}$"),
        (r"$\sqrt{x+1}$", r"$\sqrt{x}+1$"),
        (r"$x^{2}y$", r"$x^{2y}$"),
        (r"$2\frac{1}{2}$", r"$\frac{21}{2}$"),
        ("$[0, 1)$", "$(0, 1)$"),
        (r"$\{1\}$", "$1$"),
        (r"$\lfloor x \rfloor$", r"$\lceil x \rceil$"),
        ("$5!$", "$5$"),
        ("max(5, 100)", "max(5100)"),
        (r"$\{5,100\}$", r"$\{5100\}$"),
        ("Add 5, 100, 7.", "Add 5100, 7."),
        (r"$\begin{pmatrix}5 & 100\end{pmatrix}$", r"$\begin{pmatrix}5100\end{pmatrix}$"),
        (r"$12 \div \frac{2}{3}$", r"$12 \div 2 \div 3$"),
        ("35? is a multiple of 4.", "?35 is a multiple of 4."),
        ("Fill in: 2, 8, ?, 16", "Fill in: 2, 8, , 16?"),
        ("1.5 + 1", "2.5 + 1"),
        ("Find $a$.", "Find $A$."),
        ("Pick.\n(A) 1\n(B) 2", "Pick.\n(A) 2\n(B) 1"),
        ("Add 2 and 3.", "Add 2 and 3. Then double it."),
    ],
)
def test_not_twins(one, other):
    assert len(set(keys([one], [other]))) == 2


def test_a_shared_instruction_is_set_aside_and_a_shared_task_is_not():
    bodies = [f"$f(x) = x^{power}$" for power in range(2, 8)]

    def count(*leads):
        return len(set(keys(*([f"{lead}\n{body}" for body in bodies] for lead in leads))))

    assert count("", "Be brief and tidy.", "Antworte auf Deutsch.", "You are a tutor.") == 6
    assert count("", 'End your reply as follows: $Answer (no quotes), after "Answer:".\n---') == 6
    assert count("Differentiate.", "Find the integral.", "Give your answer in radians.", "") == 24


def test_turns_and_pictures_are_part_of_a_twin():
    problems = [
        Problem("a", "How many?"),
        Problem("b", "How many?", history=(Message("system", "Be brief."),)),
        Problem("c", "How many?", extra={"image": "1.png"}),
        Problem("d", "How many?", extra={"image": "2.png"}),
        Problem("e", "How many?", extra={"image": None, "level": 3}),
    ]
    *distinct, last = (key for _, key in twin_keys(problems, Review([], None)))
    assert len(set(distinct)) == 4 and last == distinct[0]


PIECES = [*"{}$^_.,!?:\n 12xA²½中", "\\frac", "\\", "\\text{", "[asy]", "(A) ", "Please ", "1. "]


@given(
    st.lists(st.lists(st.sampled_from(PIECES), max_size=25).map("".join), min_size=1, max_size=4)
)
def test_any_text_is_its_own_copy(texts):
    tests = [f"Take 7 of {text}" for text in texts]
    assert {at for at, _, same in found(tests, tests) if same} == set(range(len(tests)))
    assert all(squeezed(text) == squeezed(f" {text}\n") or "\\" in text for text in texts)


def test_math_500_in_every_disguise(shared_data):
    tests, rng = overlap.texts_of(overlap.MATH500), random.Random(1)
    texts = [rng.choice(list(DISGUISES.values()))(test, rng) for test in tests]
    assert len(overlap.left_out(overlap.matched(texts, tests))) == 500
    others = overlap.texts_of(overlap.MATH_TRAIN)
    assert len(overlap.left_out(overlap.matched(others, tests))) < 0.005 * len(others)


def test_copies_are_found_among_problems_in_memory():
    tests = [Problem(str(at), text) for at, text in enumerate(TESTS)]
    problems = [Problem("copy", with_instruction(TESTS[0])), Problem("other", "What is 1 + 1?")]
    assert [problem.id for problem in copies.copies_among(problems, tests)] == ["copy"]
