"""A real reasoning model, from GSM8K problems to an export, beside stock vLLM on the same work."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import harness
import job_peer
import winnow
import workloads
from winnow.model.checkpoint import locate

MODEL = "HuggingFaceTB/SmolLM3-3B"
MAX_TOKENS = 2048
PROBLEMS = "gsm8k/test.jsonl"
_COLUMNS = ("tokens", "seconds", "tokens/s", "loading, s")


def command(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "winnow_serving.cli", *map(str, arguments)], check=True)


def ours(out: Path, problems: int) -> dict:
    """The commands that a user would type. Checking and storing are in the time."""
    source, export = harness.data_file(PROBLEMS), out.with_suffix(".jsonl")
    settings = ("--limit", problems, "--model", MODEL, "--max-tokens", MAX_TOKENS)
    command("run", source, *settings, "--out", out)
    command("export", out, "--format", "sft", "--out", export)
    (session,) = json.loads((out / "manifest.json").read_text())["sessions"]
    assert session["sampler"]["backend"] == "native"
    samples = winnow.candidates(out).read_all().to_pylist()
    tokens, loading = sum(one["tokens"] for one in samples), session["seconds"]["start-up"]
    seconds = session["seconds"]["all"] - loading
    thought = [one for one in samples if one["kept"] and one["reasoning"] and one["text"]]
    figures = {"tokens": tokens, "seconds": seconds, "tokens/s": tokens / seconds}
    return figures | {
        "loading, s": loading,
        "exported": len(export.read_text().splitlines()),
        "kept after thinking": len(thought),
    }


def stock_vllm(out: Path) -> dict:
    """The same prompts and decoding, and each sample as long as winnow's."""
    samples = winnow.candidates(out).read_all().to_pylist()
    used = json.loads((out / "manifest.json").read_text())["sampling"]
    decoding = {name: used[name] for name in ("temperature", "top_p") if used.get(name)}
    engine = job_peer.Vllm.started(str(locate(MODEL)), dtype="auto")
    prompts = [engine.rendered(sample["problem"]) for sample in samples]
    lengths = [[sample["tokens"]] for sample in samples]
    seconds, tokens = harness.timed(lambda: engine.generate(prompts, lengths, **decoding))
    workloads.stop_engines()
    figures = {"tokens": tokens, "seconds": seconds, "tokens/s": tokens / seconds}
    return figures | {"loading, s": engine.loading_seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", type=int, default=4)
    harness.add_run_options(parser)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep.parent if options.keep else Path(scratch)
        sides = {
            "winnow": lambda run: ours(folder / f"reasoning-{run}", options.problems),
            "stock vLLM": lambda run: harness.resident(
                "vLLM", stock_vllm, folder / f"reasoning-{run}"
            ),
        }
        runs = harness.in_turns("reasoning", sides, options)
    own, theirs = ([result["tokens/s"] for result in results] for results in runs.values())
    outcome = harness.medians(runs["winnow"], "exported", "kept after thinking")
    harness.publish(
        "job-reasoning-cpu",
        "The whole job, SmolLM3-3B on a CPU",
        f"""`winnow run` takes GSM8K's first {options.problems} problems through Ray on the native
        backend, with its default settings but for `--max-tokens {MAX_TOKENS}`, and `winnow export`
        writes what it keeps. Stock vLLM (compiled, unseeded, and with no drafts, as by default)
        draws as many tokens for the same prompts, and checks and stores nothing. Loading is timed
        apart. {harness.how_often(options.runs)}""",
        [
            {"sampler": "winnow"}
            | harness.medians(runs["winnow"], *_COLUMNS)
            | outcome
            | {"against vLLM": harness.ratio(own, theirs)},
            {"sampler": "stock vLLM"} | harness.medians(runs["stock vLLM"], *_COLUMNS),
        ],
        note="""Here both sides read 16-bit weights. vLLM multiplies in bfloat16, its default for
        this model, and winnow in float32.""",
    )


if __name__ == "__main__":
    main()
