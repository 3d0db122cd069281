"""Sampling speed, from prompt text to sample text, with the prefill and the tail included.

On a GPU: the native sampler, stock vLLM, and vLLM as we tune it, with several replicas.
On a CPU: the native sampler and vLLM's CPU build; if asked, llama.cpp and transformers too.
"""

import argparse
import json
import multiprocessing
import os
import subprocess
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from multiprocessing.connection import Connection
from pathlib import Path

import torch

import gpu_profile
import harness
import workloads
from winnow.config.models import Precision
from winnow.config.sampling import Decoding, EngineConfig
from winnow.sampling.choose import choose, make_sampler
from winnow.stages import Draw, Request, Sampler

DECODING = Decoding(temperature=0.9)
ON_GPU = torch.cuda.is_available()
SCALE = 1.0 if ON_GPU else workloads.CPU_SCALE
_PROFILED_TOKENS = 64 if ON_GPU else 2
Generate = Callable[[list[Request]], int]  # returns the tokens that it drew


class Ours:
    def __init__(
        self, model: str, context: int, backend: str, replicas: int = 1, fp8: bool = False
    ) -> None:
        # Random weights accept no draft. Ours finds that out and stops; vLLM would go on paying.
        draft = "auto" if backend == "native" else "off"
        engine = EngineConfig(model=model, max_model_len=context, backend=backend, draft=draft)
        precision = Precision(quantization="fp8" if fp8 else None)
        self.sampler = make_sampler(
            backend, engine, precision, memory=0.9 / replicas, decoding=Decoding(max_tokens=context)
        )

    def __call__(self, requests: list[Request]) -> int:
        return drain(self.sampler, requests)


def drain(sampler: Sampler, requests: list[Request]) -> int:
    sampler.submit(requests)
    samples = []
    while len(samples) < sum(len(request.draws) for request in requests):
        samples += sampler.collect(0.5)
    return sum(sample.tokens for sample in samples)


def decoding_kernels(sampler: Sampler, model: str, problems: int, context: int) -> dict:
    """Of a short run on other prompts, which are as long as a sample in flight usually is."""
    prompts = workloads.prompts(Path(model), problems, context, seed=1)
    draws = [Draw(index, 1 << 32 | index, _PROFILED_TOKENS) for index in range(workloads.N)]
    requests = [Request(f"profiled {n}", text, draws, DECODING) for n, text in enumerate(prompts)]
    return gpu_profile.costliest_kernels(lambda: drain(sampler, requests))


def stock_vllm(model: str, context: int) -> Generate:
    from job_peer import Vllm

    engine = Vllm.started(model, context)

    def generate(requests: list[Request]) -> int:
        lengths = [[draw.length for draw in request.draws] for request in requests]
        prompts = [request.prompt for request in requests]
        return engine.generate(prompts, lengths, temperature=DECODING.temperature)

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


def warmed_up(load: Callable[..., Generate], options: dict) -> Generate:
    generate = load(**options)
    draws = [Draw(index, index, 4) for index in range(workloads.N if ON_GPU else 8)]
    for problems in (1, 64) if ON_GPU else (1,):  # a GPU picks its kernels by the batch's size
        generate([Request(str(p), f"{p} + 1 = " * 20, draws, DECODING) for p in range(problems)])
    return generate


def replica(pipe: Connection, load: Callable[..., Generate], options: dict) -> None:
    generate = warmed_up(load, options)
    pipe.send("ready")
    pipe.send(generate(pipe.recv()))
    workloads.stop_engines()


def on_replicas(load: Callable[..., Generate], options: dict) -> Generate:
    spawn, pipes = multiprocessing.get_context("spawn"), []
    for _ in range(options["replicas"]):
        pipe, theirs = spawn.Pipe()
        spawn.Process(target=replica, args=(theirs, load, options)).start()
        theirs.close()
        pipes.append(pipe)
    for pipe in pipes:
        pipe.recv()

    def generate(requests: list[Request]) -> int:
        for number, pipe in enumerate(pipes):
            pipe.send(requests[number :: len(pipes)])
        return sum(pipe.recv() for pipe in pipes)

    return generate


def tuned_replicas(model: str, context: int) -> int:
    engine = EngineConfig(model=model, max_model_len=context, backend="vllm")
    gpu_bytes = torch.cuda.get_device_properties(0).total_memory if ON_GPU else None
    settings = (Decoding(max_tokens=context), Precision())
    return choose(engine, *settings, gpu_bytes=gpu_bytes).replicas_per_gpu


def workload_of(workload: str, shape: str, problems: int, scale: float) -> list[Request]:
    replays = workloads.replays(problems, scale * (8 if workload == "long" else 1))
    requests = []
    for number, prompt in enumerate(workloads.prompts(workloads.checkpoint(shape), problems)):
        lengths = enumerate(replays[number].lengths)
        draws = [Draw(index, number * workloads.N + index, length) for index, length in lengths]
        requests.append(Request(str(number), prompt, draws, DECODING))
    return requests


def one(workload: str, shape: str, problems: int, sampler: str, scale: float = SCALE) -> dict:
    """One sampler's figures. It leaves its memory in this process."""
    requests = workload_of(workload, shape, problems, scale)
    lengths = [draw.length for request in requests for draw in request.draws]
    options = {"model": str(workloads.checkpoint(shape)), "context": 256 + max(lengths)}
    load, own = {
        "native": (Ours, {"backend": "native"}),
        "native in FP8": (Ours, {"backend": "native", "fp8": True}),
        "stock vLLM": (stock_vllm, {}),
        "tuned vLLM": (Ours, {"backend": "vllm"}),
        "transformers, batches of 16": (transformers_generate, {"batch": 16}),
        "transformers, batches of 32": (transformers_generate, {"batch": 32}),
    }[sampler]
    if sampler == "tuned vLLM":
        own["replicas"] = tuned_replicas(**options)
    start = on_replicas if own.get("replicas", 1) > 1 else warmed_up
    loading, generate = harness.timed(lambda: start(load, options | own))
    with gpu_profile.busy_share() as profile:
        seconds, tokens = harness.timed(lambda: generate(requests))
    assert tokens == sum(lengths)
    if own.get("backend") == "native":
        usual = 130 + sum(lengths) // len(lengths) // 2
        profile |= decoding_kernels(generate.sampler, options["model"], problems, usual)
    workloads.stop_engines()
    result = {"tokens/s": tokens / seconds, "seconds": seconds, "start-up, s": loading}
    return result | {"problems": problems, "replicas": own.get("replicas")} | profile


def llama_cpp(gguf: str, requests: list[Request]) -> dict:
    """Its own benchmark, at its best: a shared prompt, a batch that stays full, and no sampling."""
    lengths = [draw.length for request in requests for draw in request.draws]
    mean, best = round(sum(lengths) / len(lengths)), 0.0
    command = ["llama-batched-bench", "-m", gguf, "-t", os.cpu_count(), "-pps", "-npp", 130]
    command += ["-ntg", mean, "-npl", workloads.N, "-c", workloads.N * (130 + mean + 16)]
    for flash in ("off", "on"):
        options = [*map(str, command), "-fa", flash, "--output-format", "jsonl"]
        lines = subprocess.run(options, capture_output=True, text=True, check=True).stdout
        (found,) = [json.loads(line) for line in lines.splitlines() if line.startswith("{")]
        best = max(best, mean * workloads.N / found["t"])
    return {"tokens/s": best}


def run(workload: str, shape: str, arguments: argparse.Namespace) -> list[dict]:
    problems = arguments.problems or (2 if not ON_GPU else 8 if workload == "long" else 192)
    samplers = ["native", *["native in FP8"] * arguments.fp8]
    if find_spec("vllm"):
        samplers += ["stock vLLM", *["tuned vLLM"] * ON_GPU]
    if not ON_GPU:
        samplers += [f"transformers, batches of {batch}" for batch in arguments.batches]

    def measure(sampler: str, run: int) -> dict:
        if sampler == "llama.cpp":
            return llama_cpp(arguments.gguf, workload_of(workload, shape, problems, SCALE))
        if sampler == "stock vLLM":
            return harness.resident(sampler, one, workload, shape, problems, sampler)
        return harness.apart(one, workload, shape, problems, sampler)

    if arguments.gguf:
        samplers.append("llama.cpp")
    title = f"{workload}, {shape}, {problems} problems"
    found = harness.in_turns(title, {name: partial(measure, name) for name in samplers}, arguments)
    rates = {name: [result["tokens/s"] for result in results] for name, results in found.items()}
    return [
        {"workload": title, "sampler": name}
        | harness.medians(results, "tokens/s")
        | {"first start-up, s": results[0].get("start-up, s")}
        | {
            "native against it": None
            if name == "native"
            else harness.ratio(rates["native"], rates[name])
        }
        for name, results in found.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    usual = ["sample:1.5B", "sample:7B", "long:7B"] if ON_GPU else [f"sample:{workloads.SMALL}"]
    parser.add_argument("workloads", nargs="*", default=usual, metavar="WORKLOAD:SHAPE")
    parser.add_argument("--problems", type=int)
    parser.add_argument(
        "--batches", type=int, nargs="*", choices=[16, 32], default=[], help="of transformers"
    )
    parser.add_argument("--gguf", help="the same model in float32 for llama.cpp, which is on PATH")
    parser.add_argument("--fp8", action="store_true")
    harness.add_run_options(parser)
    arguments = parser.parse_args()
    rows = [row for name in arguments.workloads for row in run(*name.split(":"), arguments)]
    lengths = "`long` takes 8 times those" if ON_GPU else "here a quarter of those, in float32"
    harness.publish(
        "sample-gpu" if ON_GPU else "sample-cpu",
        f"Sampling on a {'GPU' if ON_GPU else 'CPU'}",
        f"""Prompts of 130 tokens, {workloads.N} samples each, at temperature 0.9. Each sample has
        the length of a real one, of Llama-3.1-8B on MATH-500; {lengths}. The time runs from the
        prompts' text to the last sample's text, after a warm-up.
        {harness.how_often(arguments.runs)} Stock vLLM is compiled, unseeded and on its own
        sampler.""",
        rows,
        note=""
        if ON_GPU
        else f"""{harness.CPU_WEIGHTS} vLLM's CPU build runs in the caller's process, which was its
        fastest set-up.""",
    )


if __name__ == "__main__":
    main()
