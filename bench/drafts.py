"""What drafts gain: on recorded samples through the native sampler's own proposer, and for real.

python bench/drafts.py [replay] [real]
"""

import argparse
import time
from functools import partial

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
from winnow.sampling.native.drafter import Drafter, scopes_of
from winnow.stages import Draw, Request
from winnow_kernels.ngrams import CONTEXT


@torch.inference_mode()
def replayed(problems: list[traces.Traces], least_chance: float) -> dict:
    """All samples advance together, and the recorded tokens stand in for the drawn ones."""
    drafter = Drafter(MOST_ENTRIES, torch.device("cpu"))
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
        rows = drafter.rows(state | {"end": state["end"] + CONTEXT}, padded=False)
        places = state["position"][rows.owners] + rows.offsets + 1
        drawn = script[places.clamp(max=len(script) - 1)]
        kept = rows.reached(drawn, places >= state["end"][rows.owners])
        drafter.learn(rows, scopes_of(state)[rows.owners], drawn, kept)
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


def real_table() -> list[dict]:
    """Each sampler works for a second in turn, so that a busy machine slows both alike."""
    found = []
    for name, slots, asked in (
        ("1 in flight", 1, requests(range(2), 4, Decoding(temperature=0.6, max_tokens=256))),
        ("4 in flight", 4, requests(range(4), 8, Decoding(temperature=0.6, max_tokens=256))),
        (
            "a full batch of 128",
            128,
            requests(range(8), 32, Decoding(temperature=0.6, max_tokens=64)),
        ),
    ):
        engine = {"model": harness.SMOLLM, "max_num_seqs": slots, "max_model_len": 1024}
        samplers = {
            d: NativeSampler(EngineConfig(draft=d, **engine), Precision()) for d in ("off", "auto")
        }
        seconds, texts = dict.fromkeys(samplers, 0.0), {draft: {} for draft in samplers}
        for sampler in samplers.values():
            sampler.submit(asked)
        total = sum(len(request.draws) for request in asked)
        while going := [draft for draft in samplers if len(texts[draft]) < total]:
            for draft in going:
                taken, done = harness.timed(partial(samplers[draft].collect, 1))
                seconds[draft] += taken
                texts[draft] |= {(c.problem_id, c.index): (c.text, c.tokens) for c in done}
        row = {"samples": f"{total}, {name}"}
        row |= {
            f"--draft {d}, tokens/s": sum(n for _, n in texts[d].values()) / seconds[d]
            for d in samplers
        }
        same = sum(texts["auto"][key] == one for key, one in texts["off"].items())
        gain = row["--draft auto, tokens/s"] / row["--draft off, tokens/s"]
        found.append(row | {"gain": f"{gain:.2f}x", "same text": f"{same} of {total}"})
    return found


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
            """SmolLM2-135M in float32 samples GSM8K problems at temperature 0.6, up to 256 tokens
            (64 in the full batch), with the prefill and the tail included. One run.""",
            real_table(),
        )


if __name__ == "__main__":
    main()
