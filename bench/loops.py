"""What --stop-loops saves, and what it loses, on real samples.

python bench/loops.py
"""

import harness
import winnow
from winnow.model.chat import Chat
from winnow.model.checkpoint import locate
from winnow.sampling.loops import first_loop

FILES = {
    "Llama-3.1-8B": "math500_llama31_8b_n32",
    "Llama-3.2-3B": "math500_llama32_3b_n16",
    "Llama-3.2-3B, 10 problems": "math500_llama32_3b_n256",
    "Llama-3.2-1B, 3 problems": "math500_llama32_1b_n256_prm",
}


def measure(chat: Chat, name: str) -> dict:
    rows = harness.read_rows(f"candidates/{name}.jsonl.gz")
    samples = [(row["answer"], text) for row in rows for text in row["completions"]]
    encoded = chat.encode([text for _, text in samples])
    stopped = [
        (len(ids) - at, winnow.verify(*sample).correct)
        for sample, ids in zip(samples, encoded, strict=True)
        if (at := first_loop(ids))
    ]
    return {
        "samples": len(samples),
        "stopped": len(stopped),
        "would have been correct": sum(correct for _, correct in stopped),
        "tokens saved": f"{sum(saved for saved, _ in stopped) / sum(map(len, encoded)):.1%}",
    }


if __name__ == "__main__":
    chat = Chat(locate(harness.SMOLLM))
    harness.publish(
        "loops",
        "Stopping samples that loop",
        """Recorded MATH-500 samples of at most 2,048 tokens, replayed through the detector on
        SmolLM2's tokenizer. Its threshold was chosen on these same samples.""",
        [{"model": model} | measure(chat, name) for model, name in FILES.items()],
    )
