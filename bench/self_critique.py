"""Does a model gain from its own critic? `winnow improve` on a model trained from scratch."""

import itertools
import shutil
import statistics
import tomllib
from importlib.resources import files
from pathlib import Path

import harness
from self_critique_model import (
    BATCH,
    LAUNCH,
    accuracy,
    blank_model,
    by_seed,
    each_seed,
    fresh,
    ordering,
    over_seeds,
    sft,
    take,
)
from winnow.config.job import Job
from winnow.config.training import CriticConfig, DpoConfig, ImproveConfig, TrainConfig
from winnow.evaluation.styles import template
from winnow.scoring.rubric import ANALYSIS_CUE
from winnow.training.folder import Record
from winnow.training.improve import improve
from winnow.training.settings import Loop

PROBLEMS, CRITIC_PROBLEMS, TEST, N, KEPT, PAIRS = 1600, 2400, 600, 4, 960, 480
SEEDS = (11, 12, 13, 14, 15)  # the settings were fixed on others
SAMPLING = {"backend": "native", "in_process": True, "max_tokens": 20, "max_num_seqs": 512}
SHOWN, WRITTEN, VOTE = "critic with reference", "written critic with reference", "critic and vote"
ARMS = ("random", "checker", SHOWN, WRITTEN, "critic", VOTE)
# The arms that use another's critic.
BORROWS = {WRITTEN: SHOWN, VOTE: "critic"}
STAGES = {"start": "start", "RFT": "round-1/rft", "RFT + DPO": "round-1/dpo"}
RUBRIC = "{problem}=\n{reference}\n{response}"
# The fixed parts of a written critique, each a token.
SENTENCES = tomllib.loads(files("winnow.training").joinpath("analyses.toml").read_text("utf-8"))
PHRASES = [ANALYSIS_CUE, ".", *(" " + one.removesuffix("{}.") for one in SENTENCES.values())]


def start_model(folder: Path, seed: int, rows) -> Path:
    """Trained a leg at a time, until 45% of its samples are right."""
    model, probe = (
        blank_model(folder / "blank", seed, PHRASES),
        take(rows, 400, folder / "probe.jsonl"),
    )
    for leg in range(50):
        steps, rate = (20, 3e-4) if leg else (120, 1e-3)
        data = take(rows, steps * BATCH, folder / f"leg-{leg}.jsonl")
        model = sft(model, data, folder / f"leg-{leg}", learning_rate=rate, seed=seed)
        if accuracy(model, probe, folder / f"probe-{leg}", temperature=1, **SAMPLING) >= 0.45:
            return model
    raise SystemExit(f"seed {seed} did not learn the task")


def trial(folder: Path, seed: int) -> dict:
    rows = fresh(ordering, seed)
    test = take(rows, TEST, folder / "test.jsonl")
    problems = take(rows, PROBLEMS, folder / "problems.jsonl")
    labelled = take(rows, CRITIC_PROBLEMS, folder / "critic-problems.jsonl")
    model = start_model(folder / "start", seed, rows)
    result = {}
    for arm in ARMS:
        settings = SAMPLING | {"model": model, "prompt": template("steps"), "seed": seed}
        # With no guard, each stage is reported as it was trained.
        choice = {"n": N, "keep": 1, "max_kept": KEPT, "max_pairs": PAIRS, "no_guard": True}
        choice |= {"rft_lr": 1e-4, "dpo_lr": 1e-5, "test_n": 2, "test_temperature": 1}
        critic = CriticConfig()
        if arm in ("random", "checker"):
            choice["select"] = arm
        elif arm in (SHOWN, WRITTEN):
            settings |= {"rubric": RUBRIC}
            choice |= {"select": "critic-alone", "critic_lr": 5e-4, "critic_epochs": 2}
            critic = CriticConfig(critic_references="shown", swap_references=True)
        else:
            settings |= {"rubric": RUBRIC, "hide_reference": True}
            choice |= {"select": "critic-alone" if arm == "critic" else "critic", "min_score": 5.5}
            choice |= {"critic_lr": 5e-4, "critic_epochs": 3}
            critic = CriticConfig(critic_forms="one-pass", critic_references="hidden")
        if arm == WRITTEN:
            settings |= {"critique": "written", "critique_tokens": 48}
        if arm in BORROWS:
            settings["critic"] = result[BORROWS[arm]]["round-1/critic"]["model"]
        elif "critic" in arm:
            choice["critic_problems"] = labelled
        job, config = Job.from_values(settings), ImproveConfig(**choice)
        train = TrainConfig(batch_size=BATCH)
        loop = Loop(problems, test, job, config, train, critic, DpoConfig(sft_weight=10), LAUNCH)
        if arm != ARMS[0] and not (folder / arm).exists():
            share_first_samples(folder, arm)
        result[arm] = stages = improve(loop, folder / arm)
        counts = [stages[stage]["trained_on"] for stage in ("round-1/rft", "round-1/dpo")]
        equal = counts == [KEPT, PAIRS] or (arm == VOTE and counts[0] == KEPT)
        assert equal, f"the {arm} arm kept {counts}, so the arms are not equal"
        for name in STAGES.values():
            greedy = folder / "greedy" / (name if name == "start" else f"{arm}/{name}")
            stages[name]["greedy"] = accuracy(stages[name]["model"], test, greedy, **SAMPLING)
    return result


def share_first_samples(folder: Path, arm: str) -> None:
    """Every arm would draw the same ones. A run samples only what its folder lacks."""
    runs = {"start/test": ARMS[0], "round-1/rft/samples": ARMS[0]}
    if arm == "critic":
        runs["round-1/critic/samples"] = SHOWN
    for run, owner in runs.items():
        shutil.copytree(folder / owner / run, folder / arm / run)
    Record(folder / arm / "improve.json", {}, {}).save()


def main() -> None:
    seeds = each_seed("self_critique", trial, SEEDS)

    def figures(arm: str, stage: str, decoding: str) -> list[float]:
        found = [seed[arm][STAGES[stage]] for seed in seeds]
        return [
            one["greedy"] if decoding == "greedy" else one["accuracy"]["value"] for one in found
        ]

    def mean_share(arm: str, stage: str, name: str) -> float:
        return round(100 * statistics.fmean(seed[arm][STAGES[stage]][name] for seed in seeds), 1)

    accuracies = [
        {"decoding": decoding, "chosen by": arm}
        | {f"{stage}, %": over_seeds(figures(arm, stage, decoding)) for stage in STAGES}
        for decoding in ("sampled", "greedy")
        for arm in ARMS
    ]
    gains = []
    for decoding, arm, stage in itertools.product(("sampled", "greedy"), ARMS[1:], [*STAGES][1:]):
        pairs = zip(figures(arm, stage, decoding), figures("random", stage, decoding), strict=True)
        lead = [ours - control for ours, control in pairs]
        pairs = zip(figures(arm, stage, decoding), figures(arm, "start", decoding), strict=True)
        gains.append(
            {
                "decoding": decoding,
                "chosen by": arm,
                "after": stage,
                "points over random": over_seeds(lead, "+"),
                "by seed": by_seed(lead, "+"),
                "points over the start": over_seeds([now - then for now, then in pairs], "+"),
            }
        )
    choices = [
        {
            "chosen by": arm,
            "RFT solutions right, %": mean_share(arm, "RFT", "chosen_correct"),
            "DPO chosen right, %": mean_share(arm, "RFT + DPO", "chosen_correct"),
            "DPO rejected right, %": mean_share(arm, "RFT + DPO", "rejected_correct"),
        }
        for arm in ARMS
    ]
    agreed = [seed[VOTE]["round-1/dpo"]["trained_on"] for seed in seeds]
    critics = [
        {
            "critic": arm,
            "critic's AUROC": quality["auroc"]["value"],
            "within a problem": quality["auroc_within"]["value"],
            f"vote of {N}": quality["choice"]["vote"],
            f"best of {N}": quality["choice"]["best_of_n"],
            "the seed's CPU seconds": round(seed["cpu_seconds"]),
        }
        for arm in BORROWS.values()
        for seed in seeds
        for quality in [seed[arm]["round-1/critic"]["quality"]]
    ]
    harness.publish(
        "self_critique",
        "The self-critique loop on a small model",
        f"""A Llama of 0.76 million parameters learns from scratch to put ten digits in order,
        until 45% of its samples are right. One round of `winnow improve --no-guard` follows, in
        arms that each train on {KEPT} solutions and then {PAIRS} pairs, from {N} samples of
        {PROBLEMS:,} problems. A critic is the model itself, trained on the verdicts of
        {CRITIC_PROBLEMS:,} other problems, and no checker helps it to choose. The one with the
        reference learns both forms, with `--swap-references`, and grades in one pass or in writing.
        The other never sees a reference, and chooses alone or with the vote. DPO has
        `--dpo-lr 1e-5 --sft-weight 10`. Accuracy is on {TEST} held-out problems: two samples each
        at temperature 1, and greedy. ± is Student's 95% interval over {len(seeds)} seeds, and the
        gains are paired by seed.""",
        accuracies,
        gains,
        choices,
        critics,
        note=f"""The critic and the vote agree on only {min(agreed)} to {max(agreed)} pairs, so
        that arm has fewer. The task and the settings were fixed in pilots on other seeds. The task
        was picked in the favour of a critic with no reference: on sums of five digits, where
        mistakes are off by one, it stayed close to chance. The script makes its own problems, which
        are shorter than those of `winnow generate`. A pair needs two different solutions, so a
        random one comes from the harder problems. The last table has a row for each critic and
        seed. None of this says how a larger model would do on real maths.""",
    )


if __name__ == "__main__":
    main()
