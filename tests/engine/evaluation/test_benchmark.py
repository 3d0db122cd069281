import json
import math
import re
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from api_server import ApiServer
from winnow.config.evaluation import EvalConfig
from winnow.config.job import Job
from winnow.data import write_rows
from winnow.errors import InputError
from winnow.evaluation.benchmark import experiment_for
from winnow.evaluation.results import mean_share, result_of
from winnow.pipeline.run import run_job
from winnow.plan.models import with_sampling_defaults
from winnow.plan.resume import resumed
from winnow.records import Candidate, Check, Problem
from winnow.remote.ledger import read_spend
from winnow.store import Run, RunWriter

# Right on even numbers; it cannot answer 7 at all.
MODEL = """
import re
class Even:
    def generate(self, messages):
        number = int(re.findall(r"Double (\\d+)", messages[0]["content"])[-1])
        return None if number == 7 else f"\\\\boxed{{{2 * number + number % 2}}}"
"""


@pytest.fixture
def math_tree(tmp_path):
    for number in range(10):
        subject = "Algebra" if number % 2 == 0 or number == 1 else "Geometry"
        row = {
            "problem": f"Double {number}.",
            "level": f"Level {1 + number // 4}",
            "type": subject,
            "solution": f"We add it to itself and get $\\boxed{{{2 * number}}}$.",
        }
        split = "test" if number < 8 else "train"
        path = tmp_path / "MATH" / split / subject.lower() / f"{number}.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(row))
    return tmp_path / "MATH"


@pytest.fixture(autouse=True)
def some_model(tiny_model, tmp_path_factory, monkeypatch):
    """Planning reads the model's chat template, to see whether it thinks."""
    monkeypatch.chdir(home := tmp_path_factory.mktemp("models"))
    return shutil.copytree(tiny_model(), home / "some/model")


def planned(data, out=None, model="some/model", **values):
    config = EvalConfig.pick(values | {"data": data})
    job = {name: value for name, value in values.items() if not hasattr(config, name)}
    return experiment_for(
        "math", config, Job.from_values(job | {"model": model, "in_process": True}), out
    )


def test_command_reports_by_subject_and_level_and_plots_several_runs(cli, math_tree, tmp_path):
    (tmp_path / "even.py").write_text(MODEL)
    common = ["eval", "math", "--data", math_tree, "--model", "even.py:Even", "--in-process"]
    done = cli(*common, "--model-size", 1, "--json", cwd=tmp_path, code=3)
    report = json.loads(done.stdout)
    (run,) = report["runs"]
    assert (run["problems"], run["failures"]) == (7, 1)  # a failure is not a wrong answer
    low, high = stats.binomtest(4, 7).proportion_ci(method="wilson")
    assert run["accuracy"] == pytest.approx({"value": 4 / 7, "low": low, "high": high})
    shares = run["by_subject"] | run["by_level"]
    assert {name: (s["problems"], s["accuracy"]["value"]) for name, s in shares.items()} == {
        "Algebra": (5, 0.8),
        "Geometry": (2, 0),
        "1": (4, 0.5),
        "2": (3, 2 / 3),
    }
    assert report["quoted"] == [] and (run["n"], run["temperature"]) == (1, 0)

    more = ["--limit", 2, "-n", 2, "--model-size", 7, "--out", "big", "--compare", run["run"]]
    text = cli(*common, *more, "--plot", "size.svg", "--quoted", cwd=tmp_path).stdout
    assert re.search(r"big .* 2 +50\.0 ", text) and re.search(r"Geometry .* 2 +0\.0 ", text)
    assert "Quoted from" in text and "MATH has 5,000" in text
    assert "The N differs" in text and "The temperature differs" in text
    assert "(quoted)" in (tmp_path / "size.svg").read_text()
    assert "not of gsm8k" in cli("eval", "gsm8k", "--compare", tmp_path / "big", code=2).stderr


def test_a_model_that_is_never_right_still_gets_an_interval():
    assert mean_share(np.zeros(30)).high == pytest.approx(0.1135, abs=1e-4)
    assert mean_share(np.array([0, 0.25, 0.5])).value == 0.25


def test_only_the_test_split_is_taken_from_the_folder_or_the_archive(math_tree, tmp_path):
    with tarfile.open(tmp_path / "MATH.tar", "w") as archive:
        archive.add(math_tree, "MATH")
    problems = planned(math_tree).problems
    assert len(problems) == 8 and problems == planned(tmp_path / "MATH.tar").problems


def test_a_hint_starts_the_reply_or_else_stands_in_the_prompt(math_tree):
    local = planned(math_tree, hint=0.5)
    assert local.problems[0].extra["reply_prefix"] == "We add it to" and local.job.checking.strict
    (remote, *_) = planned(math_tree, hint=0.5, base_url="http://127.0.0.1:9/v1").problems
    assert remote.text.endswith("\nWe add it to") and "reply_prefix" not in remote.extra


def test_few_shot_examples_are_never_test_problems(math_tree):
    job = planned(math_tree, shots=2, shots_from=math_tree, raw_prompt=True, limit=1).job
    assert re.findall(r"Double (\d)", job.prompt.prompt) == ["8", "9"]
    assert "\nProblem:" in job.decoding.stop
    assert planned(math_tree, shots=8).job.prompt.prompt.count("Solution:") == 8


def test_decoding_is_greedy_unless_the_user_wants_samples(math_tree):
    asked = [{}, {"n": 4}, {"temperature": 0.6}]
    assert [planned(math_tree, **one).job.decoding.temperature for one in asked] == [0, None, 0.6]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"hint": 0.5}, "needs worked solutions"),
        ({"shots": 9}, "only 8 solved examples"),
        ({"shots": 1, "prompt": "Q: {problem}"}, "--shots writes the prompt"),
        ({"reference_column": "none"}, "no references"),
        ({"confidence": True, "model": "mine:Model"}, "log-probabilities"),
        ({"model": None}, "--model"),
    ],
)
def test_an_experiment_that_cannot_be_run_is_refused(tmp_path, values, message):
    write_rows(tmp_path / "bare.csv", [{"problem": "1+1?", "answer": 2}])
    with pytest.raises(InputError, match=message):
        planned(tmp_path / "bare.csv", **values)


def test_a_reasoning_model_gets_its_makers_settings(math_tree, some_model, tmp_path, caplog):
    def sampled(**values):
        job = resumed(planned(math_tree, tmp_path / "run", **values).job, "run", tmp_path / "run")
        decoding = with_sampling_defaults(job).decoding
        return decoding.temperature, decoding.top_k, decoding.max_tokens

    caplog.set_level("INFO")
    (some_model / "chat_template.jinja").write_text("{{ messages[0].content }}<think>")
    (some_model / "generation_config.json").write_text('{"temperature": 0.7, "top_k": 20}')
    assert sampled() == sampled(style="answer") == (0.7, 20, 4096)
    assert "--temperature 0.7 --top-k 20 (from its generation_config.json)" in caplog.text
    assert (sampled(top_k=5), sampled(temperature=0)) == ((0.7, 5, 4096), (0, None, 4096))
    served = {"base_url": "http://127.0.0.1:1/v1"}  # planning calls nothing
    assert sampled(model="Qwen/Qwen3-8B", **served) == (None, None, None)
    assert sampled(model="gpt-4o", **served) == (0, None, None)
    with RunWriter(tmp_path / "run") as writer:  # begun greedily
        writer.manifest.sampling = {"temperature": 0.0}
        writer.save_manifest()
        writer.add_problems([Problem("p", "?")])
        writer.add_candidates([Candidate("p", 0, "4")])
    assert sampled() == (0, None, 4096)


@pytest.mark.parametrize(
    ("model", "reply", "temperature"),
    [("own-name", {"content": "4", "reasoning": "Hm."}, None), ("Qwen/Qwen3-8B", "4", 0)],
)
def test_a_served_model_is_greedy_unless_its_replies_think(
    math_tree, tmp_path, model, reply, temperature
):
    with ApiServer(lambda _: reply) as server:
        settings = {"base_url": server.url, "limit": 2, "in_process": True}
        for _ in range(2):  # the second has samples, and asks nothing
            experiment = planned(math_tree, tmp_path / "run", model, **settings)
            run_job(experiment.problems, experiment.out, experiment.job_to_run())
    sent = [arrival.body.get("temperature") for arrival in server.arrivals]
    assert sent == [None, temperature, temperature]
    assert read_spend(tmp_path / "run")["sampling"].calls == 3


def test_answer_only_on_a_real_model_with_its_confidence(smollm, tmp_path):
    sums = [
        {"problem": "What is 1 * 1?", "answer": 1},
        {"problem": "8347 * 659?", "answer": 5500673},
    ]
    write_rows(tmp_path / "sums.jsonl", sums)
    values = {"style": "answer", "confidence": True, "max_tokens": 12, "raw_prompt": True}
    experiment = planned(tmp_path / "sums.jsonl", tmp_path / "run", smollm, shots=1, **values)
    run_job(experiment.problems, experiment.out, experiment.job)
    experiment.record()
    texts = Run(experiment.out).table("candidates")["text"].to_pylist()
    assert all(text.startswith("{") for text in texts)  # it went on from "\boxed"
    result = result_of(experiment.out, "math", confidence=True)
    assert (result.setup, result.accuracy.value) == ("answer only, 1-shot", 0.5)
    assert round(result.parameters / 1e6) == 135
    assert result.confidence.auroc and 0 < result.confidence.mean < 1
    assert (result.confidence.answers, result.confidence.tokens_of) == (2, "answer")
    with pytest.raises(InputError, match=r"another experiment.*shots"):
        planned(tmp_path / "sums.jsonl", tmp_path / "run", smollm, shots=2, **values)


def test_confidence_runs_a_tokenizers_own_code_only_when_it_is_trusted(tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "c"))
    (model := tmp_path / "model").mkdir()
    (model / "own.py").write_text("raise RuntimeError('the code ran')")
    config = {"auto_map": {"AutoTokenizer": ["own.Own", None]}, "tokenizer_class": "Own"}
    (model / "tokenizer_config.json").write_text(json.dumps(config))
    monkeypatch.setattr("winnow.evaluation.confidence.locate", Path)  # it has no weights
    with RunWriter(run := tmp_path / "run") as writer:
        about = {"name": str(model), "fingerprint": "f"}
        writer.manifest.sampling = {"model": about, "logprobs": True}
        writer.save_manifest()
    with pytest.raises(InputError, match="--trust-remote-code"):
        result_of(run, "math", confidence=True)
    with pytest.raises(Exception, match="the code ran"):
        result_of(run, "math", confidence=True, trust_remote_code=True)


def test_auroc_of_an_api_model_is_over_whole_replies(tmp_path):
    chances = {"correct": [0.9, 0.4], "incorrect": [0.5, 0.3, 0.1], "no_answer": [1.0]}
    with RunWriter(tmp_path) as writer:
        writer.manifest.sampling = {"model": {"name": "api"}, "logprobs": True}
        writer.manifest.checker = "c"
        writer.save_manifest()
        for verdict, chance in [(v, c) for v, some in chances.items() for c in some]:
            candidate = Candidate(str(chance), 0, "1", logprobs=[math.log(chance)])
            writer.add_problems([Problem(str(chance), "q", "1")])
            writer.add_candidates([candidate])
            writer.add_labels("check", "c", [(candidate.subject, Check(verdict, "1"))])
    confidence = result_of(tmp_path, "math", confidence=True).confidence
    assert (confidence.auroc.value, confidence.answers) == (pytest.approx(5 / 6), 5)
    assert confidence.tokens_of == "reply"
