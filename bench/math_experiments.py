"""The MATH paper's three comparisons, on a small model trained from scratch to add digits."""

import itertools
from functools import partial
from pathlib import Path

import harness
from self_critique_model import (
    BATCH,
    accuracy,
    blank_model,
    by_seed,
    each_seed,
    fresh,
    over_seeds,
    sft,
    summing,
    take,
)
from winnow.data import read_problems
from winnow.evaluation.styles import hint

TEST, TRAIN, EPOCHS, PRETRAINING = 500, 1600, 4, 8000
HINTS = (0.0, 0.25, 0.5, 0.75, 0.99)


def trial(folder: Path, seed: int) -> dict:
    rows = fresh(summing, seed)
    test = take(rows, TEST, folder / "test.jsonl")
    train = take(rows, TRAIN, folder / "train.jsonl")
    # Other lengths, so that no problem of the task itself is among them.
    shorter, longer = (fresh(partial(summing, terms=terms), seed) for terms in (4, 6))
    others = itertools.chain.from_iterable(zip(shorter, longer, strict=False))
    generated = take(others, PRETRAINING, folder / "generated.jsonl")

    models = {"from scratch": blank_model(folder / "blank", seed)}
    models["pretrained"] = sft(folder / "blank", generated, folder / "pretrained", 0.5, seed=seed)
    result, tuned = {}, {}
    for name, model in models.items():
        tuned[name] = sft(model, train, folder / f"{name}, tuned", 0.5, epochs=EPOCHS, seed=seed)
        for style in ("steps", "answer"):
            out = folder / f"{name}, {style}"
            result[out.name] = accuracy(tuned[name], test, out, style)
        for share in HINTS[1:]:
            problems = list(read_problems(test))
            hinted = [
                {"problem": p.text, "answer": p.reference, "reply_prefix": hint(p, share)}
                for p in problems
            ]
            out = folder / f"{name}, hint {share}"
            result[out.name] = accuracy(tuned[name], hinted, out)
        result[f"{name}, hint 0.0"] = result[f"{name}, steps"]
    return result


def main() -> None:
    seeds = each_seed("math_experiments", trial)
    starts = ("from scratch", "pretrained")

    def figure(name: str) -> str:
        return over_seeds([seed[name] for seed in seeds])

    def gain(what: str, ours: str, other: str) -> dict:
        lead = [seed[ours] - seed[other] for seed in seeds]
        return {"comparison": what, "points": over_seeds(lead, "+"), "by seed": by_seed(lead, "+")}

    styles = [
        {"model": s, "steps, %": figure(f"{s}, steps"), "answer only, %": figure(f"{s}, answer")}
        for s in starts
    ]
    gains = [gain(f"steps over answer only, {s}", f"{s}, steps", f"{s}, answer") for s in starts]
    gains += [
        gain(f"pretrained over from scratch, {name}", f"pretrained, {s}", f"from scratch, {s}")
        for s, name in (("steps", "steps"), ("answer", "answer only"))
    ]
    hints = [
        {"hint": f"{share:.0%}"} | {f"{s}, %": figure(f"{s}, hint {share}") for s in starts}
        for share in HINTS
    ]
    cost = sum(seed["cpu_seconds"] for seed in seeds) / len(seeds)
    harness.publish(
        "math_experiments",
        "The MATH paper's comparisons on a small model",
        f"""The model of the self-critique experiment learns sums of five digits from {TRAIN:,}
        problems, for {EPOCHS} epochs at batch size {BATCH}, with half of the targets the answer
        alone and half running totals (`winnow train sft`). The pretrained one first has one epoch
        of {PRETRAINING:,} generated sums of four and six digits, in the same mix. Accuracy is
        greedy, on {TEST} held-out problems. A hint starts the reply with that share of the
        running totals; the last total is the answer, so at 99% only copying is left. ± is
        Student's 95% interval over {len(seeds)} seeds, and differences are paired by seed. A seed
        took {cost:.0f} CPU seconds.""",
        styles,
        gains,
        hints,
        note="As in the paper, the pretrained model has had more training in all.",
    )


if __name__ == "__main__":
    main()
