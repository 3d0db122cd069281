import re
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from winnow_serving.web.markup import typeset, typeset_answer


def parsed(text):
    return ElementTree.fromstring(f"<p>{typeset(text)}</p>".replace("&ApplyFunction;", ""))


@pytest.mark.parametrize(
    ("text", "display", "tag"),
    [
        (r"So $\frac{1}{2}$.", "inline", "mfrac"),
        (r"So $ \frac{1}{2} $.", "inline", "mfrac"),
        (r"So $\sqrt{2} $.", "inline", "msqrt"),
        (r"\[ \begin{cases} 1 \\[2pt] 2 \end{cases} \]", "block", "mtable"),
        (r"So \( x^2 \).", "inline", "msup"),
        (r"The answer is \boxed{\sqrt{2^{3}}}", "inline", "menclose"),
        (r"**Step 1: $x_1$**", "inline", "msub"),
        ("$$\n\\sqrt{2}\n$$", "block", "msqrt"),
        (r"\[ \begin{aligned} a &= 1 \\ b &= 2 \end{aligned} \]", "block", "mtable"),
        (r"\begin{align*} a &= 1 \\ b &< 2 \end{align*}", "block", "mtable"),
    ],
)
def test_maths_is_typeset(text, display, tag):
    [math] = parsed(text).iter("math")
    assert math.get("display", "inline") == display
    assert math.find(f".//{tag}") is not None
    assert "&" not in "".join(math.itertext())


@pytest.mark.parametrize(
    "text",
    [
        "It costs $5 and then $6, or $7-$8.",
        "2**3 + 4**2 and 2*3*4",
        "48/2 = <<48/2=24>>24\n#### 24",
        r"$\left( x$ is not closed",
        "```python\nprint('$x$')\n```",
        r"$\def\a{\a\a}\a$",
        "<b>bold</b> &amp; <script>alert(1)</script>",
    ],
)
def test_other_text_is_shown_as_written(text):
    page = parsed(text)
    assert "".join(page.itertext()) == text
    assert {element.tag for element in page.iter()} <= {"p", "code"}


def shown(text):
    return "".join(parsed(text).itertext()).replace("\xa0", " ")


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        (r"$x = 40% \times 50 = 20$", "x=40%\N{MULTIPLICATION SIGN}50=20"),
        ("$$a = 5% + b\n= 7\\%$$", "a=5%+b=7%"),
        (r"$\text{50\% or 60% of it}$", "50% or 60% of it"),
        (r"\boxed{no real solution}.", "no real solution."),
        (r"$1 2$, $\sin x$", "1 2, sinx"),
        (r"$a \not\equiv b$", "a≢b"),
        (r"\[\begin{array}{c|c} 1 & 2 \\[2pt] 3 & 4 \end{array}\]", "1234"),
        (r"$\begin{matrix} 1 & 2 \\ \pi & \end{matrix}$", "12π"),
        (r"$\begin{pmatrix} {c} & 1 \end{pmatrix}$", "(c1)"),
        (r"$a \not= b$", "a≠b"),
        (r"An $n$\emph{-gon}", "An n-gon"),
    ],
)
def test_what_tex_would_drop_is_typeset(text, wanted):
    assert shown(text) == wanted


@pytest.mark.parametrize(
    "text",
    [
        r"$\boxed{\phantom{2}}$.",
        r"$\href{there}{x}$",
        r"$\mathchoice{1}{2}{3}{4}$",
        "It is $2*3=$<<2*3=6>>6, or $5 now and 6$ later",
        r"$2^101$, $4^(3/2)$, \boxed{10^-3}, \(2^0.5\) and $101_10$",
        r"$\sqrt16$, $\sqrt(2)$, $\sqrt[3] 27$, $\sqrt-1$ and $10^+3$",
        "# of apples = 5",
    ],
)
def test_what_would_lose_text_is_shown_as_written(text):
    assert shown(text) == text


@pytest.mark.parametrize(
    "text",
    [
        *("4^(3/2)", "2^101", "x^2 + 1", "a_1", r"\pi^(1/2)"),
        "She has 2^3 = 8 left.\n8 \\times 2 = 16\n#### 16",
        r"The area is 4\pi square units",
    ],
)
def test_an_answer_that_is_not_latex_stays_as_written(text):
    assert typeset_answer(text) == text


@pytest.mark.parametrize("text", ["2^{101}", r"\text{no real root}", r"\$5", r"2 \sin x \cos x"])
def test_an_answer_in_latex_is_typeset(text):
    assert "<math>" in typeset_answer(text)


SIGNS = [
    *("%", "&", "#", "{", "}", "^", "_", "~", " ", "\n", "[", "]", r"\\", r"\frac", r"\sqrt"),
    *(r"\text{", r"\left(", r"\right)", r"\over", r"\phantom", r"\hspace", r"\kern", r"\big"),
    *(r"\begin{cases}", r"\end{cases}", r"\root", r"\not", r"\rule", r"\limits", "7", "7", "7"),
]


@given(st.lists(st.sampled_from(SIGNS), max_size=8).map("".join))
def test_no_formula_loses_a_digit(latex):
    page = parsed(rf"\({latex}\)")
    for hidden in page.iter("mphantom"):
        hidden.clear()
    assert "".join(page.itertext()).count("7") == latex.count("7")


def test_a_long_formula_can_be_broken_between_lines():
    terms = " + ".join(f"x_{n}" for n in range(9))
    assert len(list(parsed(f"${terms} = 1$").iter("math"))) == 10


PARTS = [
    *("{", "}", " ", "x", '"', "&#x3c;", "<img src=x onerror=f()>", "</math>", "$", "**"),
    *(r"\text{<img src=x>}", r"\href{javascript:f()}{x}", r"\style{color:red}{x}", r"\unicode{3c}"),
    *(r"\class{a}{x}", r"\color{red}", r'\hspace{1em" onclick="f()}', r"\unicode{D800}"),
]


@given(st.lists(st.sampled_from(PARTS), max_size=6).map("".join))
def test_no_formula_becomes_active_markup(latex):
    for element in parsed(rf"\({latex}\)").iter():
        assert element.tag in ("p", "span", "strong") or element.tag.startswith("m")
        assert re.fullmatch(r"color:#\w+;|", element.get("style", ""))
        assert not {"href", "src", "onclick", "onerror"} & set(element.attrib)
        assert element.get("class") in (None, "inline", "block")
