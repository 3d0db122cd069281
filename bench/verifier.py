"""How many calls a verifier needs on real samples, through the whole job."""

import tempfile

import replay
from api_server import ApiServer, count_tokens
from harness import publish
from winnow.config.job import Job
from winnow.pipeline.run import run_job
from winnow.records import Problem

SAMPLES = 32
SETTINGS = {"undecided answers": {}, "with --verifier-review": {"verifier_review": True}}


def measure(pool: dict[str, replay.Stored], name: str, settings: dict) -> dict:
    problems = [Problem(one.id, one.problem, one.answer) for one in pool.values()]

    def sample(key):
        return replay.as_candidate(key, *pool[key[0]].samples[key[1]])

    sampler = replay.plan(lambda _: replay.SlotSampler(sample, 1024, steps_a_call=256))
    with ApiServer(lambda _: "Equivalent: [[no]]") as server, tempfile.TemporaryDirectory() as out:
        flags = {"verifier_model": "stand-in", "verifier_base_url": server.url} | settings
        job = Job.from_values({"in_process": True, "n": SAMPLES, "max_tokens": 2048} | flags)
        summary = run_job(problems, out, job, sampler=sampler)
        prompts = server.prompts()
        run_job(problems, out, job, sampler=sampler)
        assert summary.complete and not summary.undecided
        return {
            "asked about": name,
            "samples": summary.candidates,
            "settled by the verifier": summary.decided_by["model"],
            "calls": len(prompts),
            "prompt tokens a call": sum(map(count_tokens, prompts)) / len(prompts),
            "calls when the job is repeated": len(server.prompts()) - len(prompts),
        }


def main() -> None:
    pool = {one.id: one for one in replay.stored()}
    publish(
        "check-verifier",
        "Calls to a verifier",
        f"""{SAMPLES} stored samples of Llama-3.1-8B for each of {len(pool)} MATH-500 problems,
        replayed through the job. The verifier is a stand-in on loopback that counts its calls, so
        this says nothing of how well a model rules. A token is taken as 4 bytes.""",
        [measure(pool, name, settings) for name, settings in SETTINGS.items()],
    )


if __name__ == "__main__":
    main()
