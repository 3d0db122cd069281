"""A run with one of everything that the viewer shows. Its solutions and scores are made up.

`python tests/showcase.py` draws docs/images/viewer.png from it.
"""

import tempfile
from pathlib import Path

from browsing import HOSTILE, chromium, serving, tab
from report_runs import subject
from winnow.records import Candidate, Check, Failure, Judgment, Problem, Score
from winnow.store import RunWriter
from winnow_serving.web.viewer import make_viewer

PROBLEMS = [
    Problem(
        "roots-17",
        r"If $r$, $s$ are the roots of $2x^2 - 6x + 3 = 0$, find $\frac{1}{r^2} + \frac{1}{s^2}$.",
        r"\frac{8}{3}",
        {"subject": "algebra", "level": 3},
    ),
    Problem("apples", "小明有 $3$ 个苹果，又买了 $4$ 个。一共有几个？", "7"),
    Problem("<b>hostile</b>", HOSTILE, HOSTILE, {"<i>": "<img src=x>"}),
]
VIETA = r"By Vieta's formulas, $r + s = 3$ and $rs = \frac{3}{2}$."
# (problem, steps with their scores, answer, critic's grade, critique)
SOLUTIONS = [
    (
        0,
        {
            VIETA: 0.99,
            r"So $r^2 + s^2 = 3^2 - 2 \cdot \frac{3}{2} = 6$.": 0.98,
            r"Over a common denominator, $$\frac{r^2 + s^2}{(rs)^2} = \frac{6}{9/4}.$$": 0.97,
            r"The answer is $\boxed{\frac{8}{3}}$.": 0.98,
        },
        r"\frac{8}{3}",
        9.7,
        r"Each step follows, and $6 \div \frac{9}{4} = \frac{8}{3}$.",
    ),
    (
        0,
        {
            r"The roots are $\frac{3 \pm \sqrt{3}}{2}$.": 0.96,
            r"Their reciprocals are $1 \mp \frac{1}{\sqrt{3}}$.": 0.74,
            r"The cross terms of the squares cancel: $$2\left(1 + \frac{1}{3}\right).$$": 0.86,
            r"That is $\boxed{\frac{8}{3}}$.": 0.95,
        },
        r"\frac{8}{3}",
        8.4,
        "Right, though it does not show how the reciprocals were found.",
    ),
    (
        0,
        {
            VIETA: 0.99,
            r"So $\frac{1}{r} + \frac{1}{s} = \frac{r + s}{rs} = 2$.": 0.93,
            r"Squaring both sides, $$\frac{1}{r^2} + \frac{1}{s^2} = 2^2.$$": 0.08,
            r"The answer is $\boxed{4}$.": 0.27,
        },
        "4",
        3.2,
        r"Squaring the sum loses the term $\frac{2}{rs} = \frac{4}{3}$.",
    ),
    (1, {"$3 + 4 = 8$": 0.9}, "8", 8.0, "看起来正确。"),
    (2, {HOSTILE: 0.9}, HOSTILE, 9.0, HOSTILE),
]


def write_showcase(path):
    with RunWriter(path) as writer:
        writer.manifest.checker = "checker"
        writer.register("judges", "judge", {"rubric": "mathusereval"})
        writer.register("scorers", "step scorer", {"readout": "steps"})
        writer.register("scorers", "critic", {"readout": "critic"})
        writer.add_problems(PROBLEMS)
        for number, (place, steps, answer, grade, critique) in enumerate(SOLUTIONS):
            problem, text = PROBLEMS[place], "\n\n".join(steps)
            index = sum(earlier[0] == place for earlier in SOLUTIONS[:number])
            thought = HOSTILE if place == 2 else None
            candidate = Candidate(problem.id, index, text, "stop", len(text) // 2, thought)
            writer.add_candidates([candidate])
            verdict = "correct" if answer == problem.reference else "incorrect"
            chances = tuple(max(0, 1 - abs(grade - g)) for g in range(1, 11))
            labels = {
                ("check", "checker"): Check(verdict, answer, "", answer),
                ("score", "step scorer"): Score(min(steps.values()), steps=tuple(steps.values())),
                ("score", "critic"): Score(grade, chances, critique=critique),
            }
            if place == 1:
                labels["judge", "judge"] = Judgment(2, "计算有误。", {"事实正确性": 1})
            if place == 2:
                labels["judge", "judge"] = Failure("unreadable", HOSTILE, reply=HOSTILE)
            for (stage, maker), label in labels.items():
                writer.add_labels(stage, maker, [(subject(candidate), label)])
        writer.add_sample_failures([Failure("too_long", "no room to answer", PROBLEMS[2].id, 1)])
    return path


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        app = make_viewer([write_showcase(Path(folder) / "example")])
        with serving(app) as address, tab(browser, viewport={"width": 1280, "height": 790}) as page:
            page.goto(f"{address}/runs/0/problem?id=roots-17")
            page.screenshot(path=Path(__file__).parents[1] / "docs/images/viewer.png")
