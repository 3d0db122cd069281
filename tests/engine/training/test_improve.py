import json
from dataclasses import replace

import pytest

from winnow.config.job import Job
from winnow.config.training import CriticConfig, ImproveConfig, LaunchConfig, SftConfig, TrainConfig
from winnow.data import read_rows, write_rows
from winnow.errors import InputError, WinnowError
from winnow.records import Candidate, Check, Problem, Score
from winnow.reports.summary import summarise
from winnow.selection.against_chance import AgainstChance
from winnow.selection.keeping import Outcome
from winnow.store import Run, RunWriter
from winnow.training import improve as loop_module
from winnow.training.choice import StageData
from winnow.training.improve import improve
from winnow.training.preflight import wording
from winnow.training.settings import Loop
from winnow.training.train import Training, train_sft
from winnow.training.validation import validation_problems

RUBRIC = "{problem}\n={reference}\n{response}"
SETTINGS = {"backend": "transformers", "in_process": True, "max_tokens": 8, "rubric": RUBRIC}
RATES = {"critic_lr": 3e-3, "rft_lr": 1e-3, "dpo_lr": 1e-3, "critic_epochs": 12}


@pytest.fixture(scope="module")
def loop(tiny_model, tmp_path_factory):
    """A loop on a model that answers 1 or 2 at random, where the answer is always 1."""
    folder = tmp_path_factory.mktemp("improve")
    guesses = [
        {"prompt": [{"role": "user", "content": f"{i}/{i}"}], "completion": f"\\boxed{{{guess}}}"}
        for i in range(10, 58)
        for guess in (1, 2)
    ]
    write_rows(folder / "guesses.jsonl", guesses)
    fast = LaunchConfig(micro_batch_size=16)
    config = TrainConfig(learning_rate=1e-2, batch_size=16, max_steps=36)
    start = Training(tiny_model(), folder / "model", config, fast)
    train_sft(start, [(str(folder / "guesses.jsonl"), 1.0)], SftConfig())
    for name, numbers in (("train", range(10, 43)), ("test", range(42, 58))):
        write_rows(
            folder / f"{name}.jsonl", ({"problem": f"{i}/{i}", "answer": 1} for i in numbers)
        )
    return Loop(
        str(folder / "train.jsonl"),
        str(folder / "test.jsonl"),
        Job.from_values(SETTINGS | {"model": start.out, "hide_reference": True}),
        ImproveConfig(
            select="critic-alone", n=4, min_score=5.5, test_n=4, test_temperature=1, **RATES
        ),
        TrainConfig(batch_size=16),
        CriticConfig(critic_forms="one-pass", critic_references="hidden"),
        launch=fast,
    )


def test_every_stage_runs_resumes_and_the_model_gains(loop, tmp_path, monkeypatch):
    held = tmp_path / ".held.jsonl"
    write_rows(held, ({"problem": f"{i}/{i}", "answer": 1} for i in range(58, 62)))
    loop, trained = replace(loop, config=replace(loop.config, validation=str(held))), []

    def watch(name):
        train = getattr(loop_module, name)

        def watched(training, *arguments):
            trained.append((name, training.model))
            if len(trained) == 3:
                raise KeyboardInterrupt
            return train(training, *arguments)

        monkeypatch.setattr(loop_module, name, watched)

    for name in ("train_critic", "train_sft", "train_dpo"):
        watch(name)
    with pytest.raises(KeyboardInterrupt):
        improve(loop, tmp_path)
    stages = improve(loop, tmp_path)

    assert list(stages) == ["start", "round-1/critic", "round-1/rft", "round-1/dpo"]
    start, critic, rft, dpo = stages.values()
    assert trained == [
        ("train_critic", start["model"]),
        ("train_sft", start["model"]),
        *[("train_dpo", rft["model"])] * 2,
    ]
    assert Run(tmp_path / "round-1/dpo/samples").manifest.sampling["model"]["name"] == rft["model"]
    assert "42/42" not in [
        problem.text for problem in Run(tmp_path / "round-1/rft/samples").problems()
    ]
    assert critic["quality"]["auroc"]["value"] > 0.9
    assert (dpo["chosen_correct"], dpo["rejected_correct"]) == (1, 0)
    assert rft["gain"]["low"] > 0 and rft["gain"]["value"] < dpo["gain"]["value"]
    assert dpo["gain"]["value"] == pytest.approx(
        dpo["accuracy"]["value"] - start["accuracy"]["value"]
    )

    assert improve(loop, tmp_path) == stages and len(trained) == 4
    with pytest.raises(InputError, match="keep: 4 in the run, 2 now"):
        improve(replace(loop, config=replace(loop.config, keep=2)), tmp_path)


def test_a_further_round_starts_from_the_last_model(loop, tmp_path):
    job = Job.from_values(SETTINGS | {"model": loop.job.engine.model, "rubric": None, "limit": 8})
    config = ImproveConfig(select="random", n=3, max_kept=5, max_pairs=2)
    first = improve(replace(loop, job=job, config=config), tmp_path)
    stages = improve(replace(loop, job=job, config=replace(config, rounds=2)), tmp_path)
    assert list(stages) == [*first, "round-2/rft", "round-2/dpo"]
    assert [stage.get("trained_on") for stage in stages.values()] == [None, 5, 2, 5, 2]
    assert {stage["tested_on"] for stage in stages.values()} == {16}  # whatever the limit
    record = json.loads((tmp_path / "round-2/rft/model/training.json").read_text())
    assert record["settings"]["model"]["name"] == first["round-1/dpo"]["model"]


def test_a_stage_keeps_its_data_once_training_and_its_rate_may_change_until_then(
    loop, tmp_path, monkeypatch
):
    job = Job.from_values(SETTINGS | {"model": loop.job.engine.model, "rubric": None, "limit": 8})

    def run(**changes):
        config = ImproveConfig(**{"select": "checker", "n": 3} | changes)
        return improve(replace(loop, job=job, config=config), tmp_path)

    def stop_after_training(*arguments):
        train_sft(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop_module, "train_sft", stop_after_training)
        run()
    with pytest.raises(WinnowError, match="lower the learning rate"):
        run(n=5, dpo_lr=1e30, dpo_epochs=4)
    with pytest.raises(InputError, match="rft_lr"):
        run(n=5, rft_lr=1e-3)
    assert run(n=5)["round-1/rft"]["chosen_correct"] == 1
    drawn = [Run(tmp_path / "round-1" / stage / "samples").outcomes() for stage in ("rft", "dpo")]
    assert list(map(len, drawn)) == [6 * 3, 6 * 5]


def test_a_stage_that_loses_on_validation_is_not_built_upon(loop, command, tmp_path):
    write_rows(
        tmp_path / "held.jsonl", ({"problem": f"{i}/{i}", "answer": 1} for i in range(18, 42))
    )
    table = command(
        *("improve", loop.problems, "--test", loop.test, "--out", tmp_path / "out"),
        *("--validation", tmp_path / "held.jsonl", "--select", "checker"),
        *("--rft-lr", 1, "--rft-epochs", 3),
        *("--model", loop.job.engine.model, "--backend", "transformers", "--max-tokens", 8),
        *("--test-temperature", 1, "-n", 4, "--batch-size", 8, "--in-process"),
    )
    stages = json.loads((tmp_path / "out/improve.json").read_text())["results"]
    assert [stage.get("set_aside") for stage in stages.values()] == [None, True, False]
    assert ["not built upon" in line for line in table.splitlines()[2:5]] == [False, True, False]
    pairs = Run(tmp_path / "out/round-1/dpo/samples")
    assert pairs.manifest.sampling["model"]["name"] == str(loop.job.engine.model)
    assert [problem.text for problem in pairs.problems()] == [f"{i}/{i}" for i in range(10, 18)]


def test_validation_is_a_tenth_of_the_problems_and_never_a_test_problem(loop, tmp_path):
    write_rows(tmp_path / "many.jsonl", ({"problem": f"{i}?", "answer": i} for i in range(400)))
    tested = {wording(Problem("", f"{i}?")) for i in range(100)}
    held = validation_problems(replace(loop, problems=str(tmp_path / "many.jsonl")), tested)
    assert len(held) == 30 and not tested & set(map(wording, held))


@pytest.mark.parametrize(("problems", "held"), [(2, 1), (33, 9), (80, 20), (199, 20), (210, 21)])
def test_few_problems_are_validated_too(loop, tmp_path, problems, held):
    write_rows(tmp_path / "few.jsonl", ({"problem": f"{i}?", "answer": i} for i in range(problems)))
    few = replace(loop, problems=str(tmp_path / "few.jsonl"))
    assert len(validation_problems(few, set())) == held


@pytest.mark.parametrize("ready", [False, True])
def test_a_critic_at_chance_stops_the_loop_before_it_trains(loop, tiny_model, tmp_path, ready):
    """Through a window of two tokens, a critic never sees the solution."""
    blind = tiny_model("mistral", sliding_window=2)
    if ready:
        loop = replace(loop, job=loop.job.updated(critic=blind))
    with pytest.MonkeyPatch.context() as patch, pytest.raises(WinnowError, match="than chance"):
        trained = loop_module.train_critic
        patch.setattr(
            loop_module,
            "train_critic",
            lambda one, *rest: trained(replace(one, model=blind), *rest),
        )
        improve(replace(loop, config=replace(loop.config, critic_epochs=0.1, test_n=1)), tmp_path)
    assert not (tmp_path / "round-1/rft/model").exists()


def test_the_command_prints_a_row_a_stage(loop, command, tmp_path):
    table = command(
        *("improve", loop.problems, "--test", loop.test, "--out", tmp_path, "--select", "checker"),
        *("--model", loop.job.engine.model, "--backend", "transformers", "--max-tokens", 8),
        *("--limit", 4, "-n", 4, "--batch-size", 8, "--in-process"),
    )
    rows = [line.split() for line in table.splitlines()]
    assert [row[0] for row in rows[2:5]] == ["start", "round-1/rft", "round-1/dpo"]
    assert rows[3][2] == "100%"
    stages = json.loads((tmp_path / "improve.json").read_text())["results"].values()
    assert [stage["validated_on"] for stage in stages] == [1, 1, 1]  # the guard is on
    assert rows[-1][-1] == str(tmp_path / "round-1/dpo/model")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda loop, _: replace(loop, test=loop.problems), "every problem is also in"),
        (lambda loop, bare: replace(loop, test=bare), "need references"),
        (lambda loop, bare: replace(loop, problems=bare), "no references to train a critic"),
        (lambda loop, _: replace(loop, config=ImproveConfig(select="checker")), "takes no critic"),
        (
            lambda loop, _: replace(loop, critic=replace(loop.critic, critic_forms="written")),
            "other --critic-forms",
        ),
    ],
)
def test_a_loop_that_would_fail_later_is_refused_at_once(loop, tmp_path, change, cause):
    write_rows(tmp_path / "bare.jsonl", [{"problem": "Why?"}])
    with pytest.raises(InputError, match=cause):
        improve(change(loop, str(tmp_path / "bare.jsonl")), tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.fixture(scope="module")
def fooled(tmp_path_factory):
    """A run whose critic prefers the wrong solution of every problem."""
    with RunWriter(path := tmp_path_factory.mktemp("fooled")) as writer:
        writer.manifest.checker = "exact"
        critic = writer.register("scorers", "critic", {"readout": "critic"})
        labels = [("correct", 7.5), ("incorrect", 9.0), ("correct", 1.0), ("incorrect", 2.0)]
        for name in map(str, range(200)):
            drawn = [Candidate(name, index, f"text {index}") for index in range(4)]
            writer.add_problems([Problem(name, name, "1")])
            writer.add_candidates(drawn)
            both = [(c.subject, *label) for c, label in zip(drawn, labels, strict=True)]
            writer.add_labels("check", "exact", [(s, Check(verdict)) for s, verdict, _ in both])
            writer.add_labels("score", critic, [(s, Score(score)) for s, _, score in both])
    return Run(path)


@pytest.mark.parametrize(
    ("select", "hidden", "chosen", "rejected"),
    [
        ("critic-alone", True, 1, 2),
        ("critic-alone", False, 1, 2),
        ("critic", False, 0, 3),
        ("checker", False, 0, 1),
    ],
)
def test_a_selector_sees_only_its_own_evidence(fooled, tmp_path, select, hidden, chosen, rejected):
    chooser = StageData(fooled, ImproveConfig(select=select, max_pairs=7), hide_reference=hidden)
    assert chooser.write_pairs(tmp_path / "pairs.jsonl").count == 7
    for row in read_rows(tmp_path / "pairs.jsonl"):
        texts = [row.values[side][0]["content"] for side in ("chosen", "rejected")]
        assert texts == [f"text {chosen}", f"text {rejected}"]


def test_the_random_control_favours_neither_right_nor_wrong(fooled, tmp_path):
    chooser = StageData(fooled, ImproveConfig(select="random", keep=1), hide_reference=False)
    kept, pairs = (
        chooser.write_solutions(tmp_path / "a.jsonl"),
        chooser.write_pairs(tmp_path / "b.jsonl"),
    )
    assert (kept.count, pairs.count) == (200, 200)
    assert (kept.correct, pairs.correct, pairs.rejected_correct) == pytest.approx(
        [0.5] * 3, abs=0.1
    )


def test_a_summary_says_when_the_scorer_is_no_better_than_chance(fooled):
    assert summarise(fooled).scorer_doubt.endswith("best was right in 0% and a random one in 50%")
    doubts = []
    for problems in (1, 2, 3):
        chance = AgainstChance()
        for _ in range(problems):
            chance.add(
                Outcome(0, "stop", 1, "", verdict, score=score, check=verdict)
                for verdict, score in (("correct", 9), ("incorrect", 2))
            )
        doubts.append(chance.doubt)
    assert ["within the noise" in doubt for doubt in doubts[:2]] == [True, True]
    assert doubts[2] is None


def test_with_no_references_the_critic_and_the_vote_choose_together(tmp_path):
    ballots = {
        "agreed": [("a", 9), ("a", 8), ("a", 1), ("b", 2)],
        "critic's favourite is outvoted": [("b", 10), ("a", 8), ("a", 8), ("c", 1)],
        "critic overturns the vote": [("a", 2), ("a", 2), ("b", 9), ("c", 1)],
        "tied vote": [("a", 9), ("a", 9), ("b", 1), ("b", 1)],
        "narrow gap": [("a", 7.5), ("a", 7), ("a", 7), ("b", 6.5)],
    }
    with RunWriter(tmp_path / "run") as writer:
        writer.manifest.checker = "exact"
        critic = writer.register("scorers", "critic", {"readout": "critic"})
        for name, cast in ballots.items():
            writer.add_problems([Problem(name, name)])
            for index, (answer, score) in enumerate(cast):
                writer.add_candidates([one := Candidate(name, index, f"{answer}{index}")])
                check = Check(None, answer, answer_key=answer)
                writer.add_labels("check", "exact", [(one.subject, check)])
                writer.add_labels("score", critic, [(one.subject, Score(score))])
    chooser = StageData(Run(tmp_path / "run"), ImproveConfig(keep=1), hide_reference=False)
    chooser.write_solutions(tmp_path / "sft.jsonl")
    kept = [row.values["completion"][0]["content"] for row in read_rows(tmp_path / "sft.jsonl")]
    assert kept == ["a0", "a1", "b2", "a0", "a0"]
    chooser.write_pairs(tmp_path / "dpo.jsonl")
    (pair,) = (row.values for row in read_rows(tmp_path / "dpo.jsonl"))
    texts = [pair[side][0]["content"] for side in ("chosen", "rejected")]
    assert (pair["problem_id"], texts) == ("agreed", ["a0", "b3"])


def test_a_problem_whose_twins_disagree_is_not_trained_on(tmp_path):
    with RunWriter(tmp_path / "run") as writer:
        writer.manifest.checker = "exact"
        writer.save_manifest()
        for name, extra in {"sure": {}, "disputed": {"disputed_references": ["5"]}}.items():
            writer.add_problems([Problem(name, name, "4", extra)])
            writer.add_candidates([one := Candidate(name, 0, "4")])
            writer.add_labels("check", "exact", [(one.subject, Check("correct", "4"))])
    data = StageData(Run(tmp_path / "run"), ImproveConfig(select="checker"), hide_reference=False)
    data.write_solutions(tmp_path / "sft.jsonl")
    assert [row.values["problem_id"] for row in read_rows(tmp_path / "sft.jsonl")] == ["sure"]
