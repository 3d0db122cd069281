"""The whole job, as kept solutions a second, beside the script that people write.

Random weights never stop or answer. So each sample is drawn to the length of a stored one, and then
takes that one's text. All the model work is real.
"""

import argparse
import dataclasses
import sys
import tempfile
import time
from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import job_peer
import replay
import workloads
from harness import publish
from winnow.config.job import Job
from winnow.jobs.recipes import plan_sampler
from winnow.jobs.run import run_job
from winnow.records import Candidate, Failure, Key
from winnow.runtime.gpus import gpu_bytes
from winnow.runtime.worker import Recipe
from winnow.stages import Draw, Request
from winnow.store import Status

KEEP, TEMPERATURE = 4, 0.9


class Replayed:
    """The real sampler. It starts when the `go` file is there: once every worker has loaded."""

    def __init__(self, recipe: Recipe, work: job_peer.Work, go: Path, memory: float) -> None:
        self._sampler, self._work, self._go = recipe(memory), work, go
        self.info = self._sampler.info
        self._sampler.submit([Request("warm", "1 + 1", [Draw(0, 0, 8)], Job().decoding)])
        while not self._sampler.collect(1):
            pass

    def submit(self, requests: Sequence[Request]) -> None:
        while not self._go.exists():
            time.sleep(0.01)
        self._sampler.submit([self._with_lengths(request) for request in requests])

    def _with_lengths(self, request: Request) -> Request:
        number = int(request.problem_id)
        lengths = self._work.replays[number].lengths
        draws = [Draw(draw.index, draw.seed, lengths[draw.index]) for draw in request.draws]
        return dataclasses.replace(request, prompt=self._work.prompts[number], draws=draws)

    def collect(self, timeout: float) -> list[Candidate | Failure]:
        return [self._with_text(one) for one in self._sampler.collect(timeout)]

    def _with_text(self, one: Candidate | Failure) -> Candidate | Failure:
        if isinstance(one, Failure) or one.finish_reason == "cancelled":
            return one
        text, whole = self._work.sample(int(one.problem_id), one.index)
        return dataclasses.replace(one, text=text, finish_reason="stop" if whole else "length")

    def cancel(self, keys: Collection[Key]) -> None:
        self._sampler.cancel(keys)

    def close(self) -> None:
        self._sampler.close()


def ours(work: job_peer.Work, **settings: Any) -> job_peer.Result:
    job = Job.from_values(
        {"model": work.model, "critic": work.model, "rubric": work.rubric, "n": workloads.N}
        | {"temperature": TEMPERATURE, "max_tokens": replay.LONGEST, "max_model_len": 4096}
        | {"score_only": "correct", "min_score": 1}  # the grades of random weights mean nothing
        | settings
    )
    with tempfile.TemporaryDirectory() as scratch:
        out, go, times = Path(scratch) / "run", Path(scratch) / "go", [time.perf_counter()]

        def start_when_loaded(status: Status) -> None:
            if len(status.rates) == 3 and not go.exists():
                times.append(time.perf_counter())
                go.touch()

        plan = plan_sampler(job, out, gpu_bytes())
        plan = dataclasses.replace(plan, recipe=partial(Replayed, plan.recipe, work, go))
        summary = run_job([one.problem for one in work.replays], out, job, start_when_loaded, plan)
        seconds = time.perf_counter() - times[1]
    return job_peer.Result(plan.backend, summary.kept, seconds, times[1] - times[0])


if __name__ == "__main__":
    on_gpu = gpu_bytes() is not None
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", default="1.5B" if on_gpu else workloads.SMALL)
    parser.add_argument("--problems", type=int, default=192 if on_gpu else 4)
    parser.add_argument("--backend", default="auto", help="winnow's; try native on a GPU")
    options = parser.parse_args()
    scale = 1.0 if on_gpu else workloads.CPU_SCALE
    work = job_peer.Work.of(workloads.checkpoint(options.shape), options.problems, scale)
    if "torch" in sys.modules:  # it has just made the checkpoint, on the card
        sys.modules["torch"].cuda.empty_cache()
    results = {
        "winnow, fixed N": ours(work, backend=options.backend),
        f"winnow, --until-correct {KEEP}": ours(work, backend=options.backend, until_correct=KEEP),
        # Last, as its engine keeps the card.
        "the script": (peer := job_peer.script(work, KEEP, TEMPERATURE)),
    }
    publish(
        f"job-gpu-{options.shape}" if on_gpu else "job-cpu",
        f"The whole job, {options.shape} on {'a GPU' if on_gpu else 'a CPU'}",
        f"""{options.problems} MATH-500 problems with 130-token prompts, N={workloads.N}, keeping
        {KEEP} a problem. The model draws each sample to {scale:g} of the length of a real
        Llama-3.1-8B sample, whose text (or that share of it, from the end) is then checked. The
        same model grades the correct ones under a 300-token rubric. The script generates all N,
        runs Math-Verify on all cores, and then asks for a one-token grade. Loading is timed
        apart.""",
        [
            {
                "way": name,
                "engine": one.engine,
                "kept": one.kept,
                "seconds": one.seconds,
                "kept a second": one.kept / one.seconds,
                "against the script": f"{one.kept / one.seconds * peer.seconds / peer.kept:.2f}x",
                "loading, s": one.loading,
            }
            for name, one in results.items()
        ],
    )
