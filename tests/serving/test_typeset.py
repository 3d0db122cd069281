from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from winnow_serving.web.typeset import typeset


def parsed(text):
    return ElementTree.fromstring(f"<p>{typeset(text)}</p>")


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
    assert math.get("display") == display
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


PARTS = [
    *("{", "}", " ", "x", '"', "&#x3c;", "<img src=x onerror=f()>", "</math>", "$", "**"),
    *(r"\text{<img src=x>}", r"\href{javascript:f()}{x}", r"\style{color:red}{x}", r"\unicode{3c}"),
    *(r"\class{a}{x}", r"\color{red}", r'\hspace{1em" onclick="f()}', r"\unicode{D800}"),
]


@given(st.lists(st.sampled_from(PARTS), max_size=6).map("".join))
def test_no_formula_becomes_active_markup(latex):
    for element in parsed(rf"\({latex}\)").iter():
        assert element.tag in ("p", "span", "strong") or element.tag.startswith("m")
        assert not {"href", "style", "src", "onclick", "onerror"} & set(element.attrib)
        assert element.get("class") in (None, "inline", "block")
