"""What drafts gain: on recorded samples through the native sampler's own proposer, and for real.

python bench/drafts.py [replay] [real]
"""

import argparse
import time
from functools import partial
from statistics import median

import numpy as np
import torch

import harness
import replay
import traces
from winnow.config.models import Precision
from winnow.config.sampling import Decoding, EngineConfig
from winnow.records import Message
from winnow.sampling.native import NativeSampler
from winnow.sampling.native.capacity import MOST_ENTRIES
from winnow.sampling.native.draft_policy import CHANCES, FIXED_CHANCE
from winnow.sampling.native.ngram_drafter import NgramDrafter
from winnow.sampling.native.rows import Rows
from winnow.stages import Draw, Request
from winnow_kernels.ngrams import CONTEXT


@torch.inference_mode()
def replayed(problems: list[traces.Traces], least_chance: float) -> dict:
    """All samples advance together, and the recorded tokens stand in for the drawn ones."""
    drafter = NgramDrafter(MOST_ENTRIES, torch.device("cpu"))
    drafter.require(least_chance)
    text, spans = [], []
    for number, problem in enumerate(problems):
        drafter.read(problem.prompt, 0, len(spans) << 32, number + 1)
        for sample in filter(None, problem.samples):
            text += [0] * CONTEXT + problem.prompt + sample
            spans.append((len(text) - len(sample) - 1, len(text) - 1, len(spans) << 32, number + 1))
    script = torch.tensor(text)
    state = dict(
        zip(("position", "end", "seed", "prompt"), torch.tensor(spans).T.clone(), strict=True)
    )
    tokens = int((state["end"] - state["position"]).sum())
    reads = rows_in_all = 0
    seconds = []
    while count := len(state["end"]):
        state["context"] = script[state["position"][:, None] - torch.arange(CONTEXT)]
        state["alive"] = torch.ones(count, dtype=torch.bool)
        began = time.process_time()
        # A real sampler does not know where a sample will end, so it drafts past there.
        rows = Rows.drafted(state, drafter.propose(state | {"end": state["end"] + CONTEXT}))
        places = state["position"][rows.owners] + rows.offsets + 1
        drawn = script[places.clamp(max=len(script) - 1)]
        kept = rows.reached(drawn, places >= state["end"][rows.owners])
        drafter.learn(state, rows, drawn, kept)
        seconds.append((count, time.process_time() - began))
        reads, rows_in_all = reads + count, rows_in_all + len(places)
        state["position"].index_add_(0, rows.owners, kept.long())
        going = state["position"] < state["end"]
        state = {name: values[going] for name, values in state.items()}
    about_30 = [taken for count, taken in seconds if 24 <= count <= 40]
    return {
        "tokens a read": tokens / reads,
        "rows a token": rows_in_all / tokens,
        "host's ms a step of about 30 samples": 1000 * float(np.median(about_30)),
    }


def replay_table() -> list[dict]:
    short = [(one.problem, [text for text, _ in one.samples]) for one in replay.stored()[:25]]
    sets = {
        "Llama-3.1-8B, first 25 problems x 32": short,
        "gpt-oss-120b, 10 problems x 8": [(p, t[:8]) for p, t in traces.long_texts(traces.GPT_OSS)],
        "deepseek-reasoner, first 4 problems x 8": traces.long_texts(traces.DEEPSEEK)[:4],
    }
    return [
        {"samples": name, "least chance": least} | replayed(problems, least)
        for name, texts in sets.items()
        for problems in [traces.tokenised(texts)]
        for least in (FIXED_CHANCE, float(CHANCES[-1]))
    ]


def requests(problems: range, n: int, decoding: Decoding) -> list[Request]:
    rows = harness.read_rows("gsm8k/test.jsonl")
    return [
        Request(
            str(p),
            (Message("user", rows[p]["question"]),),
            [Draw(i, p * n + i) for i in range(n)],
            decoding,
        )
        for p in problems
    ]


def real_table(runs: int) -> list[dict]:
    """Each sampler works for a quarter of a second in turn, so that a busy machine slows both."""
    found = []
    for name, slots, problems, n, tokens in (
        ("1 in flight", 1, 1, 4, 256),
        ("4 in flight", 4, 2, 8, 256),
        ("a full batch of 128", 128, 4, 32, 64),
    ):
        decoding = Decoding(temperature=0.6, max_tokens=tokens)
        rates, same = {"off": [], "auto": []}, 0
        for run in range(runs):
            asked = requests(range(run * problems, (run + 1) * problems), n, decoding)
            seconds, texts = _side_by_side(slots, asked)
            for draft, own in rates.items():
                own.append(sum(count for _, count in texts[draft].values()) / seconds[draft])
            same += sum(texts["auto"][key] == one for key, one in texts["off"].items())
        row = {"samples": f"{problems * n} a run, {name}"}
        row |= {f"--draft {draft}, tokens/s": median(own) for draft, own in rates.items()}
        row["gain"] = harness.ratio(rates["auto"], rates["off"])
        found.append(row | {"same text": f"{same} of {runs * problems * n}"})
    return found


def _side_by_side(slots: int, asked: list[Request]) -> tuple[dict, dict]:
    """By `--draft`, the seconds taken and each sample's text and length."""
    engine = {"model": harness.SMOLLM, "max_num_seqs": slots, "max_model_len": 1024}
    samplers = {
        d: NativeSampler(
            EngineConfig(draft=d, **engine), Precision(), decoding=Decoding(max_tokens=2048)
        )
        for d in ("off", "auto")
    }
    seconds, texts = dict.fromkeys(samplers, 0.0), {draft: {} for draft in samplers}
    for sampler in samplers.values():
        sampler.submit(asked)
    total = sum(len(request.draws) for request in asked)
    while going := [draft for draft in samplers if len(texts[draft]) < total]:
        for draft in going:
            taken, done = harness.timed(partial(samplers[draft].collect, 0.25))
            seconds[draft] += taken
            texts[draft] |= {(c.problem_id, c.index): (c.text, c.tokens) for c in done}
    return seconds, texts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=["replay", "real", []], default=[])
    parts = parser.parse_args().parts or ["replay", "real"]
    if "replay" in parts:
        harness.publish(
            "drafts",
            "Drafts, replayed",
            f"""Recorded samples in {traces.TOKENIZER} go through the native sampler's proposer, all
            advancing together from an empty table. A read is one sample's step. The first chance
            is that of `--draft on`; the second is as bold as `auto` gets where rows are free.""",
            replay_table(),
            note="""The host's time is CPU time, for proposing and learning in torch. On a GPU both
            run inside the step's CUDA graph, and the host does nothing for them.""",
        )
    if "real" in parts:
        harness.publish(
            "drafts-cpu",
            "Drafts on a CPU",
            f"""SmolLM2-135M in float32 samples GSM8K problems at temperature 0.6, up to 256 tokens
            (64 in the full batch), with the prefill and the tail included. Each of
            {harness.LEAST_RUNS} runs has problems of its own, and the two samplers take turns
            within it. On a CPU `auto` drafts from n-grams alone.""",
            real_table(harness.LEAST_RUNS),
        )


if __name__ == "__main__":
    main()
