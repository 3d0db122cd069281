"""The files and runs that scale.py times commands on. Runs are written straight to the store."""

import random
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import made_up
import replay
import traces
from harness import has, read_rows
from winnow.answers import checker_name
from winnow.config.checking import CheckConfig
from winnow.config.job import Job
from winnow.data import write_rows
from winnow.data.batching import batched
from winnow.pipeline.run import run_job
from winnow.records import Candidate, Check, Key, Problem
from winnow.store import RunWriter, Status

SHORT = "candidates/math500_llama31_8b_n32.jsonl.gz"
TRACE_CHARACTERS = 70_000


@cache
def _short() -> list[dict]:
    return read_rows(SHORT) if has(SHORT) else made_up.short_samples()


@cache
def _thinking() -> str:
    return "\n\n".join(text for _, texts in traces.long_texts(traces.GPT_OSS) for text in texts)


def _row(number: int, n: int, long: bool) -> dict:
    """A stored problem, with its digits permuted so that no cache has seen its answers."""
    draw, one = random.Random(number), _short()[number % len(_short())]
    digits = str.maketrans("123456789", "".join(draw.sample("123456789", 9)))
    texts = [text.removeprefix(replay.HEADER) for text in draw.choices(one["completions"], k=n)]
    texts = [text.translate(digits) for text in texts]
    if long:
        starts = draw.choices(range(len(_thinking()) - TRACE_CHARACTERS), k=n)
        thoughts = (_thinking()[start : start + TRACE_CHARACTERS] for start in starts)
        texts = [f"<think>{a}</think>{b}" for a, b in zip(thoughts, texts, strict=True)]
    problem, answer = one["problem"].translate(digits), one["answer"].translate(digits)
    return {"id": number, "problem": f"{number}. {problem}", "answer": answer, "responses": texts}


def candidates_file(path: Path, problems: int, n: int, long: bool) -> None:
    write_rows(path, (_row(number, n, long) for number in range(problems)))


def shards(folder: Path, count: int, problems: int) -> None:
    """Finished runs with one short sample a problem. Each is right, so an export writes all."""
    checker = checker_name(CheckConfig())
    for shard in range(count):
        with RunWriter(folder / str(shard)) as writer:
            writer.manifest.checker = checker
            writer.save_manifest()
            for batch in batched(_solved(range(shard, problems, count)), len, 1 << 20, 2048):
                writer.add_problems([problem for problem, _ in batch])
                writer.add_candidates([candidate for _, candidate in batch])
                checks = ((c.subject, Check("correct", p.reference, "", p.id)) for p, c in batch)
                writer.add_labels("check", checker, checks)
            writer.save_status(Status("complete"))


def _solved(numbers: range) -> Iterator[tuple[Problem, Candidate]]:
    for number in numbers:
        one = _short()[number % len(_short())]
        index = number // len(_short()) % len(one["completions"])
        text, tokens = one["completions"][index], one["completion_tokens"][index]
        problem = Problem(str(number), f"{number}. {one['problem']}", one["answer"])
        yield problem, Candidate(problem.id, 0, text.removeprefix(replay.HEADER), "stop", tokens)


def crowded_line(path: Path, characters: int) -> None:
    """A row of nothing but commas in a CSV file, or of empty lists in a JSON one."""
    if path.suffix == ".csv":
        path.write_text("problem,response\n" + "," * characters)
    else:
        path.write_text('{"problem": "a", "responses": [' + "[]," * (characters // 3) + "[]]}")


def vote_job(out: Path, problems: int, n: int, sureness: float | None) -> None:
    """A job whose samples cost nothing. Two answers are about as likely, so a rule waits long."""

    def sample(key: Key) -> Candidate:
        return Candidate(*key, f"\\boxed{{{random.Random(repr(key)).randrange(2)}}}", "stop", 20)

    job = Job.from_values({"n": n, "until_agree": sureness, "in_process": True})
    asked = [Problem(str(number), f"Problem {number}", "1") for number in range(problems)]
    run_job(asked, out, job, sampler=replay.plan(lambda _: replay.SlotSampler(sample, 64)))
