import csv
import sys
from pathlib import Path
from types import ModuleType

import pytest
from markdown_it import MarkdownIt
from scipy import stats

from winnow.config.data import DataConfig
from winnow.config.evaluation import BENCHMARKS, EvalConfig, TableConfig
from winnow.config.job import Job
from winnow.data import hub, write_rows
from winnow.errors import InputError
from winnow.evaluation.benchmark import read_benchmark
from winnow.evaluation.comparison import mean_of
from winnow.evaluation.results import result_of
from winnow.evaluation.suite import evaluate_all
from winnow.reports.statistics import Interval


@pytest.fixture
def events(monkeypatch, tmp_path):
    """Each load and call of the models Weak, right below 2, and Strong, right below 5."""
    seen = []

    class Weak:
        limit = 2

        def __init__(self):
            seen.append(type(self).__name__)

        def generate(self, messages):
            seen.append(number := int(messages[0]["content"].split()[1]))
            return f"\\boxed{{{number if number % 10 < self.limit else -1}}}"

    module = ModuleType("models")
    module.Weak, module.Strong = Weak, type("Strong", (Weak,), {"limit": 5})
    monkeypatch.setitem(sys.modules, "models", module)
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "mine.csv", range(10))
    write(tmp_path / "aime.jsonl", range(10, 15))
    return seen


def write(path, numbers, wrong=()):
    write_rows(path, [{"problem": f"Say {n} now", "answer": n + (n in wrong)} for n in numbers])


def table(tmp_path, model=("weak=models:Weak", "strong=models:Strong"), **values):
    chosen = {"model": model, "benchmark": ["mine.csv", "aime25=aime.jsonl"] if model else []}
    config = TableConfig.pick(chosen | values)
    job = {name: value for name, value in values.items() if not hasattr(config, name)}
    job = Job.from_values(job | {"in_process": True})
    return evaluate_all(tmp_path / "paper", config, EvalConfig(), job)


def test_each_model_loads_once_and_nothing_is_drawn_twice(tmp_path, events):
    table(tmp_path, limit=3)
    events.clear()
    done = table(tmp_path)
    rest = [*range(3, 10), 13, 14]
    assert sorted(map(str, events)) == sorted(map(str, ["Weak", "Strong", *rest, *rest]))
    events.clear()
    assert table(tmp_path) == table(tmp_path, model=()) == done and not events

    weak, strong = done.rows
    low, high = stats.binomtest(2, 10).proportion_ci(method="wilson")
    accuracy = weak.entries["mine"].result.accuracy
    assert (accuracy.value, accuracy.low, accuracy.high) == pytest.approx((0.2, low, high))
    assert [entry.difference.value for entry in strong.entries.values()] == pytest.approx(
        [0.3, 0.6]
    )
    assert (strong.accuracy.value, strong.difference.value) == pytest.approx((0.75, 0.45))
    assert not done.warnings and "AIME 2025 has 30" in done.notes[0]
    for name in "table.md", "table.tex":
        assert "covers 5 problems; AIME 2025 has 30" in (tmp_path / "paper" / name).read_text()
    assert result_of(tmp_path / "paper/weak", "aime25").problems == 5
    assert table(tmp_path, model=(), baseline="strong").rows[0].difference.value == pytest.approx(
        -0.45
    )

    row = next(iter(csv.DictReader((tmp_path / "paper/table.csv").read_text().splitlines())))
    assert (row["model"], row["mine"], row["aime25_difference"]) == ("weak", "20.0", "-60.0")
    assert (
        "| strong | 1 | 0 | 2,048 | 50.0 (23.7, 76.3) |"
        in (tmp_path / "paper/table.md").read_text()
    )
    assert (
        r"strong & 1 & 0 & 2,048 & $50.0$ {\scriptsize $(23.7, 76.3)$} &"
        in (tmp_path / "paper/table.tex").read_text()
    )


def test_unlike_settings_and_references_are_warned_of(tmp_path, events):
    table(tmp_path, model="models:Weak")
    write(tmp_path / "mine.csv", range(10), wrong=[0])
    odd = "a_b|<i>&50%"
    done = table(tmp_path, model=f"{odd}=models:Strong", benchmark="mine.csv", n=2, max_tokens=9)
    told = "\n".join(done.warnings)
    assert all(
        f"The {one} differ" in told for one in ("N", "temperature", "token limit", "references")
    )
    assert done.rows[1].accuracy is None  # it lacks a benchmark
    page = MarkdownIt().enable("table").render((tmp_path / "paper/table.md").read_text())
    assert "<td>a_b|&lt;i&gt;&amp;50%</td>" in page and "Warning" in page
    assert (
        r"a\_b\textbar{}\textless{}i\textgreater{}\&50\% &"
        in (tmp_path / "paper/table.tex").read_text()
    )
    events.clear()
    mended = table(tmp_path, model="models:Weak", benchmark="mine.csv")
    assert "references" not in "".join(mended.warnings) and not events


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"benchmark": ["mine.csv", "aime2025"]}, "did you mean aime25"),
        ({"benchmark": ["mine.csv", "mine=aime.jsonl"]}, "gives mine twice"),
        ({"model": ["models:Weak", "models:Weak"]}, "NAME=MODEL"),
        ({"model": ()}, "no results yet"),
    ],
)
def test_a_bad_request_loads_no_model(tmp_path, events, values, message):
    with pytest.raises(InputError, match=message):
        table(tmp_path, **values)
    assert not events


def test_the_mean_of_independent_figures_is_surer_than_each():
    mean = mean_of([Interval(0.5, 0.2, 0.9), Interval(0.7, 0.3, 1.0)])
    assert (mean.value, mean.low, mean.high) == pytest.approx((0.6, 0.35, 0.85))


def test_every_benchmark_names_a_split_on_the_hub_or_a_pinned_file():
    assert all(
        one.sha256 or hub._SOURCE.fullmatch(one.source)["split"] for one in BENCHMARKS.values()
    )


@pytest.mark.parametrize(
    ("name", "file", "off"),
    [
        ("aime25", "aime25.jsonl", 0),
        ("minerva", "minerva.json", 0),
        ("olympiadbench", "olympiadbench.jsonl", 1),  # Qwen's copy has one more than the Hub's
        ("imo-answerbench", "imo_answerbench.csv", 0),  # one row lacks a closing quote
    ],
)
def test_the_published_files_have_their_sizes(shared_data, name, file, off):
    problems = read_benchmark(name, str(shared_data / f"benchmarks/{file}.gz"), DataConfig())
    assert len(problems) == BENCHMARKS[name].size + off


def test_a_column_of_a_subset_says_so_in_its_heading(tmp_path, events):
    part = table(tmp_path, limit=5)
    assert part.benchmarks["mine"] == "mine (5 of 10 problems)"
    assert "problems" not in part.benchmarks["aime25"]
    assert "| mine (5 of 10 problems) |" in Path(part.out, "table.md").read_text()
    assert table(tmp_path).benchmarks["mine"] == "mine"


def test_a_table_that_the_user_edited_stays(tmp_path, events):
    out = Path(table(tmp_path, limit=2).out)
    (out / "table.tex").write_text("mine")
    table(tmp_path)
    assert (out / "table.tex").read_text() == "mine"
    assert "toprule" in (out / "table.new.tex").read_text()
