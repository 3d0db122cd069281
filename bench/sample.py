"""Sampling speed, from prompt text to sample text, with the prefill and the tail included.

On a card: the native sampler, stock vLLM, and vLLM as we tune it, with several replicas.
On a CPU: the native sampler against transformers' `generate`.
"""

import argparse
import multiprocessing
import time
from collections.abc import Callable
from multiprocessing.connection import Connection

import torch

import harness
import workloads
from winnow.config.models import Precision
from winnow.config.sampling import Decoding, EngineConfig
from winnow.model.checkpoint import weight_bytes
from winnow.sampling.choose import make_sampler
from winnow.sampling.vllm import set_environment
from winnow.sampling.vllm_tuning import replicas_per_gpu
from winnow.stages import Draw, Request

DECODING = Decoding(temperature=0.9)
ON_CARD = torch.cuda.is_available()
Generate = Callable[[list[Request]], int]  # returns the tokens that it drew


def ours(model: str, context: int, backend: str, replicas: int = 1, fp8: bool = False) -> Generate:
    engine = EngineConfig(model=model, max_model_len=context)
    precision = Precision(quantization="fp8" if fp8 else None)
    sampler = make_sampler(backend, engine, precision, memory=0.9 / replicas)

    def generate(requests: list[Request]) -> int:
        sampler.submit(requests)
        samples = []
        while len(samples) < sum(len(request.draws) for request in requests):
            samples += sampler.collect(0.5)
        return sum(sample.tokens for sample in samples)

    return generate


def stock_vllm(model: str, context: int) -> Generate:
    from vllm import LLM, SamplingParams

    llm = LLM(model, max_model_len=context)

    def generate(requests: list[Request]) -> int:
        prompts = [request.prompt for request in requests for _ in request.draws]
        options = [
            SamplingParams(
                temperature=DECODING.temperature, seed=d.seed, max_tokens=d.length, ignore_eos=True
            )
            for request in requests
            for d in request.draws
        ]
        return sum(
            len(o.outputs[0].token_ids) for o in llm.generate(prompts, options, use_tqdm=False)
        )

    return generate


def transformers_generate(model: str, context: int, batch: int) -> Generate:
    """Each batch is of one prompt, so it has no padding, and it computes that prompt once."""
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    llm = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    llm.generation_config.eos_token_id = None

    @torch.inference_mode()
    def one_batch(prompt: str, lengths: list[int]) -> int:
        ids = tokenizer(prompt, return_tensors="pt").input_ids
        cache = llm.model(ids[:, :-1]).past_key_values
        cache.batch_repeat_interleave(len(lengths))
        ids = ids.repeat(len(lengths), 1)
        out = llm.generate(
            ids,
            attention_mask=torch.ones_like(ids),
            past_key_values=cache,
            do_sample=True,
            temperature=DECODING.temperature,
            top_k=None,
            max_new_tokens=max(lengths),
        )
        samples = [row[ids.shape[1] :][:length] for row, length in zip(out, lengths, strict=True)]
        tokenizer.batch_decode(samples)
        return sum(map(len, samples))

    return lambda requests: sum(
        one_batch(request.prompt, [draw.length for draw in request.draws[start : start + batch]])
        for request in requests
        for start in range(0, len(request.draws), batch)
    )


def replica(pipe: Connection, load: Callable[..., Generate], options: dict) -> None:
    generate = load(**options)
    draws = [Draw(index, index, 4) for index in range(workloads.N if ON_CARD else 8)]
    for problems in (1, 64) if ON_CARD else (1,):  # a card picks its kernels by the batch's size
        generate([Request(str(p), f"{p} + 1 = " * 20, draws, DECODING) for p in range(problems)])
    pipe.send("ready")
    pipe.send(generate(pipe.recv()))
    for engine in multiprocessing.active_children():  # or this process would wait for it for ever
        engine.terminate()


def measure(requests: list[Request], load: Callable[..., Generate], **options) -> dict:
    """Each replica is a fresh process, so that no contender inherits another's memory."""
    spawn, pipes, processes = multiprocessing.get_context("spawn"), [], []
    began = time.perf_counter()
    for _ in range(options.get("replicas", 1)):  # one at a time: each looks at the free memory
        pipe, theirs = spawn.Pipe()
        processes.append(spawn.Process(target=replica, args=(theirs, load, options)))
        processes[-1].start()
        theirs.close()
        pipe.recv()
        pipes.append(pipe)
    ready = time.perf_counter()
    for number, pipe in enumerate(pipes):
        pipe.send(requests[number :: len(pipes)])
    tokens = sum(pipe.recv() for pipe in pipes)
    seconds = time.perf_counter() - ready
    for process in processes:
        process.join()
    assert tokens == sum(draw.length for request in requests for draw in request.draws)
    return {"tokens/s": tokens / seconds, "seconds": seconds, "start-up s": ready - began}


def contenders(model: str, arguments: argparse.Namespace) -> dict[str, tuple[Callable, dict]]:
    found: dict[str, tuple[Callable, dict]] = {"native": (ours, {"backend": "native"})}
    if not ON_CARD:
        return found | {
            f"transformers generate, batches of {batch}": (transformers_generate, {"batch": batch})
            for batch in arguments.batches
        }
    if arguments.fp8:
        found["native, FP8"] = (ours, {"backend": "native", "fp8": True})
    found["stock vLLM"] = (stock_vllm, {})
    default = replicas_per_gpu(weight_bytes(model, Precision()), torch.cuda.mem_get_info()[1])
    for count in arguments.replicas or sorted({1, default}):
        found[f"tuned vLLM, replicas: {count}"] = (ours, {"backend": "vllm", "replicas": count})
    return found


def run(workload: str, shape: str, arguments: argparse.Namespace) -> list[dict]:
    scale = (8 if workload == "long" else 1) * (1 if ON_CARD else workloads.CPU_SCALE)
    problems = arguments.problems or (2 if not ON_CARD else 8 if workload == "long" else 192)
    folder, replays = workloads.checkpoint(shape), workloads.replays(problems, scale)
    torch.cuda.empty_cache()
    requests = []
    for number, prompt in enumerate(workloads.prompts(folder, problems)):
        lengths = enumerate(replays[number].lengths)
        draws = [Draw(index, number * workloads.N + index, length) for index, length in lengths]
        requests.append(Request(str(number), prompt, draws, DECODING))
    shared = {"model": str(folder), "context": 256 + max(max(r.lengths) for r in replays)}
    rows = [
        {"workload": f"{workload}, {shape}, {problems} problems", "sampler": name}
        | measure(requests, load, **shared, **options)
        for name, (load, options) in contenders(str(folder), arguments).items()
    ]
    return [row | {"native's lead": rows[0]["tokens/s"] / row["tokens/s"]} for row in rows]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    runs = ["sample:1.5B", "sample:7B", "long:7B"] if ON_CARD else [f"sample:{workloads.SMALL}"]
    parser.add_argument("runs", nargs="*", default=runs, metavar="WORKLOAD:SHAPE")
    parser.add_argument("--problems", type=int)
    parser.add_argument("--replicas", type=int, nargs="+", help="counts to try for tuned vLLM")
    parser.add_argument("--batches", type=int, nargs="+", default=[16, 32], help="for generate")
    parser.add_argument("--fp8", action="store_true")
    arguments = parser.parse_args()
    set_environment()  # stock vLLM stays local too; none of it changes its speed
    rows = [row for name in arguments.runs for row in run(*name.split(":"), arguments)]
    lengths = "`long` takes 8 times those" if ON_CARD else "here a quarter of those, in float32"
    harness.publish(
        "sample-gpu" if ON_CARD else "sample-cpu",
        f"Sampling on a {'GPU' if ON_CARD else 'CPU'}",
        f"""Prompts of 130 tokens, {workloads.N} samples each, at temperature 0.9. Each sample has
        the length of a real one, of Llama-3.1-8B on MATH-500; {lengths}. The time runs from the
        prompts' text to the last sample's text, after a warm-up. One run each.""",
        rows,
        note=""
        if ON_CARD
        else """`generate` is given each prompt's cache, computed once. It cannot refill a batch, so
        each batch lasts as long as its longest sample.""",
    )


if __name__ == "__main__":
    main()
