"""The manual's commands and Python blocks run as they are written, and its tables are current.

Each page runs from top to bottom in a folder of its own, which holds the files that the pages
name. Every model's name leads to a tiny checkpoint, and `ADDRESS` to a stand-in server.
"""

import re
import runpy
import shlex
import shutil
import subprocess
from collections import Counter
from contextlib import ExitStack, chdir
from functools import partial
from pathlib import Path

import click
import pytest
import uvicorn
from starlette.testclient import TestClient

import tables
import winnow
from api_server import ApiServer, prompt_of
from endpoint import serving
from manual import PAGES, ROOT, blocks, command_of, with_flag_tables
from students import seen_and_learnt
from winnow.data import write_rows
from winnow_serving.cli.main import cli

ADDRESS = "http://127.0.0.1:8000"
MARKS = ("# needs a GPU", "# needs a paid API")
RUN_ELSEWHERE = {
    "make demo": "test_project.py",
    "make test": ".ci/run",
    "pip install --no-deps . mpmath": ".ci/light_install.sh",
}
CHAT_MODELS = (
    "Qwen/Qwen3-0.6B",
    "Qwen/Qwen3-8B",
    "Qwen/Qwen2.5-Math-7B-Instruct",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
)
STEP_SCORER = "Qwen/Qwen2.5-Math-PRM-7B"
TRACE = "Hmm." + " Is it so?" * 300  # longer than any of TRL's default limits
WHOLE_REPLY = rf"<think>\n{re.escape(TRACE)}.*\\boxed{{\d+}}<\|im_end\|>\n?"

# Defaults that keep a command small. A flag on the page wins over them.
JOB = {"in_process": True, "max_tokens": 12}
TRAINING = {"max_steps": 1, "batch_size": 2}
LOOP = {
    "no_guard": True,
    "min_score": 1,
    "critic_forms": "one-pass",
    "rubric": "{problem}{response}",
}
SMALL = {
    "run": JOB,
    "generate": JOB,
    "score": {"in_process": True},
    "eval": dict.fromkeys(["math500", "table", "mathusereval", "critic"], JOB),
    "train": dict.fromkeys(["sft", "dpo", "critic"], TRAINING),
    "improve": JOB | LOOP,
}


def problem(number):
    answer = 1 + number % 2
    text = f"What is {answer * (number + 10)} / {number + 10}?"
    return {"id": f"p{number}", "problem": text, "answer": str(answer), "level": answer}


@pytest.fixture(scope="module")
def server():
    """It grades, verifies, and solves problems with long thinking, right half of the time."""
    asked = Counter()

    def reply(body):
        if body["model"] == "my-judge":
            labels = re.findall(r"<solution (\w+)>", prompt_of(body))
            return f"Best: [[{labels[0]}]]" if labels else "Grade: [[8]]"
        if body["model"] == "my-verifier":
            return "[[no]]"
        asked[body["model"], prompt_of(body)] += 1
        count = asked[body["model"], prompt_of(body)]
        lead = "It cannot be" if count % 8 == 7 else "Well. " * count + "The answer is"
        return {"content": f"{lead} \\boxed{{{1 + count % 2}}}", "reasoning_content": TRACE}

    with ApiServer(reply) as started:
        yield started


@pytest.fixture(scope="module")
def files(tmp_path_factory, tiny_model, server):
    """What the pages take for granted: data files, two runs, and a model that guesses 1 or 2."""
    folder = tmp_path_factory.mktemp("manual")
    problems = [problem(number) for number in range(8)]
    tests = [problem(number) for number in range(20, 22)]
    guesses = [
        {"prompt": [{"role": "user", "content": row["problem"]}], "completion": f"\\boxed{{{n}}}"}
        for row in problems
        for n in (1, 2)
    ]
    question = {"question_id": 1, "source": "a", "question": "1 / 1?", "reference": "1"}
    question |= {"category": "Elementary", "subcategory": "Calculate"}
    with chdir(folder):
        write_rows("problems.jsonl", problems)
        write_rows("textbook.parquet", [problem(8), tests[0]])
        write_rows("forum.csv", [problem(9), problems[0]])
        write_rows("test.jsonl", tests)
        write_rows("benchmarks/math500.jsonl", tests)
        write_rows("responses.jsonl", [row | {"response": r"\boxed{2}"} for row in problems])
        write_rows("math-user-eval.jsonl", [question])
        write_rows("guesses.jsonl", guesses)
        teach = f"train sft guesses.jsonl --model {tiny_model()} --out guesser --lr 1e-2"
        cli.main(f"{teach} --max-steps 40 --batch-size 16".split(), standalone_mode=False)
        scorer = {"auto_class": "AutoModelForTokenClassification", "special": ("<extra_0>",)}
        models = dict.fromkeys(CHAT_MODELS, folder / "guesser")
        for name, model in (models | {STEP_SCORER: tiny_model("qwen2", **scorer)}).items():
            shutil.copytree(model, name)
        for out, model in ("runs/first", "my-teacher"), ("runs/second", "my-other-teacher"):
            winnow.run("problems.jsonl", model=model, base_url=server.url, n=8, out=out)
    return folder


@pytest.fixture
def small_trainers(tmp_path, monkeypatch):
    """TRL's trainers take one step on a CPU, and must not have cut a trace short."""
    import datasets
    import trl

    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    small = {"use_cpu": True, "bf16": False, "save_strategy": "no", "report_to": []}
    small |= {"per_device_train_batch_size": 2, "max_steps": 1, "logging_steps": 1}
    rollouts = {"num_generations": 2, "generation_kwargs": {"max_new_tokens": 8}}
    monkeypatch.setattr(trl, "SFTConfig", partial(trl.SFTConfig, **small))
    monkeypatch.setattr(trl, "DPOConfig", partial(trl.DPOConfig, **small))
    monkeypatch.setattr(trl, "GRPOConfig", partial(trl.GRPOConfig, **rollouts, **small))
    train = trl.SFTTrainer.train

    def train_on_whole_traces(trainer):
        for _, learnt in seen_and_learnt(trainer):
            assert len(learnt) > 1024
            assert re.fullmatch(WHOLE_REPLY, trainer.processing_class.decode(learnt), re.DOTALL)
        train(trainer)
        assert trainer.state.log_history[0]["grad_norm"] > 0

    def train_on_rewards(trainer):
        assert trainer.max_completion_length > len(trainer.processing_class.encode(TRACE))
        before = sum(winnow.rewards.counts().values())
        train(trainer)
        assert sum(winnow.rewards.counts().values()) == before + 2

    monkeypatch.setattr(trl.SFTTrainer, "train", train_on_whole_traces)
    monkeypatch.setattr(trl.DPOTrainer, "train", train_on_whole_traces)
    monkeypatch.setattr(trl.GRPOTrainer, "train", train_on_rewards)


def open_the_overview(viewer, _sockets):
    """Stands in for serving until Ctrl-C."""
    assert TestClient(viewer.config.app, "http://127.0.0.1").get("/").status_code == 200


class Reader(ExitStack):
    """Follows a page. Once the page has started `winnow serve`, `ADDRESS` leads there."""

    def __init__(self, address):
        super().__init__()
        self.address = address

    def follow(self, language, code):
        if named := re.match(r"# (\w+\.\w+)\n", code):
            Path(named[1]).write_text(code.replace(ADDRESS, self.address))
        elif language == "python":
            Path("block.py").write_text(code.replace(ADDRESS, self.address))
            runpy.run_path("block.py")
        elif language == "sh":
            for line in code.splitlines():
                self.run(line)
        else:
            assert language in ("text", "json"), "a block to run must be marked sh or python"

    def run(self, line):
        expanded = line.replace(ADDRESS, self.address).replace("$PWD", str(Path.cwd()))
        words = shlex.split(expanded, comments=True)
        if not words or line.endswith(MARKS) or " ".join(words) in RUN_ELSEWHERE:
            return
        print("$", line)
        if words[:2] == ["winnow", "serve"]:
            assert words[-1] == "&"
            flags = [*words[2:-1], "--port=0", "--in-process"]
            self.address = self.enter_context(serving(*flags, wait=False)).url
        elif words[0] == "winnow":
            assert not cli.main(words[1:], standalone_mode=False, default_map=SMALL)
        elif words[0] == "curl":
            subprocess.run([*words, "--fail", "--silent", "--noproxy", "*"], check=True)
        else:
            subprocess.run(line, shell=True, check=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_commands_run(page, files, server, tmp_path, monkeypatch, request):
    text = page.read_text()
    code = "".join(code for _, code in blocks(page))
    shutil.copytree(files, tmp_path, dirs_exist_ok=True)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WINNOW_BENCHMARKS", "benchmarks")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(uvicorn.Server, "run", open_the_overview)
    if "--out runs/first" in code:
        shutil.rmtree("runs/first")
    if "trl." in code:
        request.getfixturevalue("small_trainers")
    if "--tools" in code:
        request.getfixturevalue("isolation")

    assert "\n```" in text.partition("\n## ")[0], "a page starts with a command"
    assert not re.search(r"^    +winnow ", re.sub(r"(?s)```.*?```", "", text), re.MULTILINE)
    with Reader(server.url.removesuffix("/v1")) as reader:
        for block in blocks(page):
            reader.follow(*block)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_flag_tables_are_current(page):
    assert page.read_text() == with_flag_tables(page.read_text()), "run python tests/manual.py"


def test_the_checker_agrees_with_its_table_of_examples():
    table = (ROOT / "docs/checking.md").read_text().partition("| kind | equal | not accepted |")[2]
    rows = [line.split(" | ") for line in table.partition("\n\n")[0].splitlines()[2:]]
    assert rows
    for _, equal, refused in rows:
        first, *others = re.findall(r"`(.+?)`", equal)
        for other in others:
            assert winnow.verify(first, rf"\boxed{{{other}}}").correct, (first, other)
        answer, reference = re.findall(r"`(.+?)`", refused)
        assert not winnow.verify(reference, rf"\boxed{{{answer}}}").correct, (reference, answer)


def test_the_benchmark_tables_are_current():
    assert tables.PAGE.read_text() == tables.page(), "run python bench/tables.py"


def test_the_headline_figures_are_the_published_ones():
    page = (ROOT / "docs/performance.md").read_text()
    table = page.partition("## Headline figures")[2].partition("\n## ")[0]
    figures = re.findall(r"[\d.]+x \([\d.]+ to [\d.]+\)|\d+\.\d(?=%)|\d+,\d{3}", table)
    assert figures and [one for one in figures if one not in tables.page()] == []


def test_the_manual_stays_short():
    assert sum(len(page.read_text().split()) for page in PAGES) <= 22_000


def _flags_of(command):
    if isinstance(command, click.Group):
        commands = (command.get_command(None, name) for name in command.list_commands(None))
        return {"--help"}.union(*map(_flags_of, commands))
    return {"--help", *(flag for one in command.params for flag in one.opts + one.secondary_opts)}


@pytest.mark.parametrize(
    "path", [*PAGES, *sorted(ROOT.glob("examples/cluster/*"))], ids=lambda path: path.name
)
def test_commands_that_are_not_run_have_only_flags_that_exist(path):
    text = path.read_text().replace("\\\n", " ")
    for line in re.findall(r"(?:^ *|`)winnow ([a-z][^`|#\n]*)", text, re.MULTILINE):
        used = set(re.findall(r"(?<= )--?[a-z][a-z-]*", line))
        assert used <= _flags_of(command_of(line.split())), line


def test_flags_in_the_text_exist():
    of_other_programs = {"--enable-auto-tool-choice", "--tool-call-parser", "--security-opt"}
    of_other_programs |= {"--parallel", "--repredict"}
    text = "".join(page.read_text() for page in PAGES)
    named = set(re.findall(r"`(--[a-z-]+)[` ]", text))
    assert named - _flags_of(cli) == of_other_programs


@pytest.mark.parametrize(
    "page",
    [*PAGES, tables.PAGE, ROOT / "CHANGELOG.md"],
    ids=lambda page: str(page.relative_to(ROOT)),
)
def test_links_lead_to_files_and_headings(page):
    for name, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", one).replace(" ", "-") for one in headings]
