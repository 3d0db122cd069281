"""The whole job, as kept solutions a second, beside the script that people write.

Random weights never stop or answer. So each sample is drawn to the length of a stored one, and then
takes that one's text. All the model work is real.
"""

import argparse
import dataclasses
import json
import tempfile
import time
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import gpu_profile
import harness
import job_peer
import replay
import sample
import workloads
from winnow.config.job import Job
from winnow.pipeline.run import run_job
from winnow.plan.build import build_plan
from winnow.records import Candidate, Failure, Key
from winnow.runtime.gpus import gpu_bytes
from winnow.runtime.worker import Recipe
from winnow.stages import Draw, Request, Sampler, SamplerInfo
from winnow.store import Status

KEEP, TEMPERATURE = 4, 0.9
ON_GPU = gpu_bytes() is not None
SCALE = 1.0 if ON_GPU else workloads.CPU_SCALE
_USUAL_TOKENS = 250  # that a sample in flight has drawn
_KERNELS = "kernels.json"  # the sampler's; the `critic` step gives the scorer's
WAYS = {"fixed N": {}, f"--until-correct {KEEP}": {"until_correct": KEEP}}


class Replayed:
    """The real sampler. It starts when the `go` file is there: once every worker has loaded."""

    def __init__(
        self, recipe: Recipe[Sampler], work: job_peer.Work, go: Path, memory: float
    ) -> None:
        self._sampler, self._work, self._go = recipe(memory), work, go
        sample.drain(self._sampler, [Request("warm", "1 + 1", [Draw(0, 0, 8)], sample.DECODING)])
        if self.info.backend == "native":
            usual = 130 + int(_USUAL_TOKENS * work.scale)
            kernels = sample.decoding_kernels(self._sampler, work.model, len(work.prompts), usual)
            go.with_name(_KERNELS).write_text(json.dumps(kernels))

    @property
    def info(self) -> SamplerInfo:
        return self._sampler.info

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


def ours(work: job_peer.Work, **settings: Any) -> dict:
    job = Job.from_values(
        {"model": work.model, "critic": work.model, "rubric": work.rubric, "n": workloads.N}
        | {"temperature": TEMPERATURE, "max_tokens": replay.LONGEST, "max_model_len": 4096}
        | {"score_only": "correct", "min_score": 1}  # the grades of random weights mean nothing
        | settings
    )
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as timing:
        out, go, times = Path(scratch) / "run", Path(scratch) / "go", [time.perf_counter()]
        last: list[Status] = []
        profiles: list[dict] = []

        def start_when_loaded(status: Status) -> None:
            last[:] = [status]
            if len(status.rates) == 3 and not go.exists():
                profiles.append(timing.enter_context(gpu_profile.busy_share()))
                times.append(time.perf_counter())
                go.touch()

        plan = build_plan("run", job, out, gpu_bytes()).sampler
        plan = dataclasses.replace(
            plan, recipe=partial(Replayed, plan.recipe, work, go), fallback=None
        )
        summary = run_job([one.problem for one in work.replays], out, job, start_when_loaded, plan)
        seconds = time.perf_counter() - times[1]
        assert summary.complete and not summary.failures, summary.failures
        (session,) = json.loads((out / "manifest.json").read_text())["sessions"]
        print(json.dumps(session))
        if (kernels := go.with_name(_KERNELS)).exists():
            profiles[0] |= json.loads(kernels.read_text())
    result = {"kept/s": summary.kept / seconds, "kept": summary.kept, "seconds": seconds}
    return (
        result
        | profiles[0]
        | {
            "tokens": last[0].tokens,
            "loading, s": times[1] - times[0],
            "backend": plan.backend,
        }
    )


def one(shape: str, problems: int, way: str, scale: float = SCALE, backend: str = "auto") -> dict:
    """One way's figures. It may leave its memory in this process."""
    work = job_peer.Work.of(workloads.checkpoint(shape), problems, scale)
    if way == "the script":
        return job_peer.script(work, KEEP, TEMPERATURE) | {"problems": problems}
    return ours(work, backend=backend, **WAYS[way]) | {"problems": problems}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", default="1.5B" if ON_GPU else workloads.SMALL)
    parser.add_argument("--problems", type=int, default=192 if ON_GPU else 4)
    harness.add_run_options(parser)
    parser.add_argument("--backend", default="auto", help="winnow's")
    options = parser.parse_args()

    def measure(way: str, run: int) -> dict:
        arguments = (options.shape, options.problems, way, SCALE, options.backend)
        return (
            harness.apart(one, *arguments)
            if way in WAYS
            else harness.resident(way, one, *arguments)
        )

    sides = {way: partial(measure, way) for way in (*WAYS, "the script")}
    runs = harness.in_turns("job", sides, options)
    rates = {way: [result["kept/s"] for result in results] for way, results in runs.items()}
    rows = [
        {"way": f"winnow, {way}" if way in WAYS else way}
        | harness.medians(results, "kept", "tokens", "seconds", "kept/s", "loading, s")
        | {
            "against the script": harness.ratio(rates[way], rates["the script"])
            if way in WAYS
            else None
        }
        for way, results in runs.items()
    ]
    harness.publish(
        f"job-gpu-{options.shape}" if ON_GPU else "job-cpu",
        f"The whole job, {options.shape} on {'a GPU' if ON_GPU else 'a CPU'}",
        f"""{options.problems} MATH-500 problems with 130-token prompts, N={workloads.N}, keeping
        {KEEP} a problem. The model draws each sample to {SCALE:g} of the length of a real
        Llama-3.1-8B sample, whose text (or that share of it, from the end) is then checked. The
        same model grades the correct ones under a 300-token rubric. winnow runs through Ray, on
        {runs["fixed N"][0]["backend"]}. The script generates all N on stock vLLM (compiled and
        unseeded), runs Math-Verify on all cores, and then asks vLLM for a one-token grade. Loading
        is timed apart. {harness.how_often(options.runs)}""",
        rows,
        note="" if ON_GPU else harness.CPU_WEIGHTS,
    )


if __name__ == "__main__":
    import job  # Ray's workers can import `Replayed` under this name, but not from `__main__`.

    job.main()
