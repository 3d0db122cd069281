"""How far an FP8 KV cache moves a real model's distribution of the next token."""

import argparse

import torch

import harness
import replay
import traces
from winnow.config.models import Precision
from winnow.model.backbone import Backbone
from winnow.model.chat import Chat
from winnow.model.checkpoint import locate
from winnow.model.fp8_cache import hidden_states
from winnow.model.weights import default_device
from winnow.records import Message


@torch.inference_mode()
def moved(model: Backbone, chat: Chat, samples: list[tuple[str, str]], most: int) -> dict:
    parts = []
    for problem, text in samples:
        prompt, reply = chat.encode([chat.render((Message("user", problem),)), chat.escape(text)])
        ids = torch.tensor(prompt + reply[:most], device=model.device)
        states = (hidden_states(model, ids[:-1], fp8)[len(prompt) - 1 :] for fp8 in (False, True))
        for *pair, targets in zip(
            *(x.split(256) for x in (*states, ids[len(prompt) :])), strict=True
        ):
            exact, rough = ((x @ model.lm_head.T).log_softmax(-1) for x in pair)
            kl = (exact.exp() * (exact - rough)).sum(-1)
            distance = (exact.exp() - rough.exp()).abs().sum(-1) / 2
            losses = (-x.gather(1, targets[:, None])[:, 0] for x in (exact, rough))
            parts.append(torch.stack([kl, distance, exact.argmax(1) == rough.argmax(1), *losses]))
    every = torch.cat(parts, 1)
    kl, distance, same, loss, rough_loss = every.mean(1).tolist()
    return {
        "tokens": every.shape[1],
        "mean KL, nats": kl,
        "its 99th percentile": float(every[0].quantile(0.99)),
        "mean total variation": distance,
        "same likeliest token": f"{same:.1%}",
        "perplexity": f"{torch.e**loss:.3f} to {torch.e**rough_loss:.3f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    name = parser.parse_args().model
    model, chat = (
        Backbone(locate(name), Precision(dtype="float32"), default_device()),
        Chat(locate(name)),
    )
    short = [(one.problem, one.samples[0][0]) for one in replay.stored()[:8]]
    long = [(problem, texts[0]) for problem, texts in traces.long_texts(traces.DEEPSEEK)[:1]]
    rows = [
        {"text": "8 solutions of Llama-3.1-8B"} | moved(model, chat, short, 512),
        {"text": "the start of a trace of deepseek-reasoner"} | moved(model, chat, long, 4096),
    ]
    harness.publish(
        "drafts-kv-cache",
        "What an FP8 cache changes",
        f"""{name} in float32 reads recorded samples twice: as it is, and with every key and value
        rounded to e4m3 as the native sampler's cache rounds them.""",
        rows,
        note="""Other models may move more: measure yours with `--model`. FlashAttention 3 also
        rounds the queries to FP8, which this does not.""",
    )


if __name__ == "__main__":
    main()
