"""A real critic on real text: SmolLM2-135M learns to grade GSM8K solutions.

It runs the commands that a user would, and resumes from its folder.
"""

import argparse
import json
import random
import subprocess
import sys
from pathlib import Path

import harness
from winnow.data import write_rows

SOURCE = "candidates/gsm8k_gpt3_4_systems.jsonl.gz"
SYSTEMS = ("6b_finetuning", "6b_verification", "175b_finetuning", "175b_verification")
TEST = 150  # problems
# The default rubric would nearly double each example, and a trained critic needs no instructions.
RUBRIC = "Problem: {problem}\n\nSolution: {response}\n\nReference: {reference}"
TRAINING = (
    "--critic-forms one-pass --critic-references shown --swap-references --max-length 160 "
    "--lr 3e-4 --batch-size 8 --micro-batch-size 8 --max-steps 100 --mixed-precision bf16"
)


def labelled():
    problems = harness.read_rows(SOURCE)
    random.Random(0).shuffle(problems)
    for place, row in enumerate(problems):
        for system in SYSTEMS:
            yield {
                "problem": row["question"],
                "reference": row["ground_truth"].rpartition("A:")[2].strip(),
                "response": row[system]["solution"],
                "correct": row[system]["is_correct"],
                "split": "test" if place < TEST else "train",
            }


def winnow(*arguments) -> str:
    command = [Path(sys.executable).with_name("winnow"), *arguments, "--rubric", RUBRIC]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def measure(name: str, critic, data: Path) -> dict:
    how = "--no-hide-reference", "--in-process", "--json", "--out", data.with_name(f"test-{name}")
    found = json.loads(winnow("eval", "critic", data, "--critic", critic, *how))
    return {
        "critic": name,
        "AUROC": "{value:.3f} ({low:.3f} to {high:.3f})".format(**found["auroc"]),
        "within a problem": f"{found['auroc_within']['value']:.3f}",
        "accuracy": f"{found['accuracy']['value']:.1%}",
        "one at random": f"{found['choice']['random']:.1%}",
        "best of 4": f"{found['choice']['best_of_n']:.1%}",
        "any right": f"{found['choice']['oracle']:.1%}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, default=Path("runs/critic"))
    work = parser.parse_args().work
    data, model, took = work / "labelled.jsonl", work / "model", work / "seconds.txt"
    write_rows(data, labelled())
    if not took.exists():
        flags = "--model", harness.SMOLLM, "--out", model, *TRAINING.split()
        took.write_text(str(harness.timed(lambda: winnow("train", "critic", data, *flags))[0]))
    rows = [measure("trained", model, data), measure("untrained", harness.SMOLLM, data)]
    harness.publish(
        "critic",
        "A trained critic on real text",
        f"""SmolLM2-135M-Instruct has {float(took.read_text()) / 60:.0f} minutes of
        `winnow train critic {TRAINING}`, on solutions to GSM8K problems by OpenAI's 6B and 175B
        models, with OpenAI's labels. The rubric holds only the problem, the solution and the
        reference's final answer. `winnow eval critic` then grades all four solutions, of any
        length, to {TEST} other problems, with the reference. The interval is 95%, over
        problems.""",
        rows[::-1],
        note="""The labels go by the final answer, so this critic has learnt to compare results. It
        was not measured without the reference.""",
    )


if __name__ == "__main__":
    main()
