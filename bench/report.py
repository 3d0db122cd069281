"""How long a report and the viewer's pages take on a large run: `report.py [CANDIDATES]`."""

import random
import subprocess
import sys
import tempfile
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import harness
from winnow.records import Candidate, Check, Problem, Score
from winnow.store import RunWriter

N = 32
WINNOW = [sys.executable, "-m", "winnow_serving.cli"]
PAGES = {
    "first page, reading the run": "runs/0",
    "a page of the problem list": "runs/0?page=200",
    "a filter": "runs/0?show=disagree",
    "a search of all problems": "runs/0?q=area+triangle",
    "a problem's candidates": "runs/0/{middle}",
    "the findings": "summary",
    "the plots, after the findings": "report",
}


def write_run(path: Path, problems: int) -> None:
    rows, draw = harness.read_rows("candidates/math500_llama31_8b_n32.jsonl.gz"), random.Random(0)
    with RunWriter(path) as writer:
        writer.manifest.checker = "checker"
        writer.register("scorers", "critic", {"readout": "outcome"})
        for start in range(0, problems, len(rows)):
            batch, candidates, answers = [], [], []
            for number, row in zip(range(start, problems), rows, strict=False):
                batch.append(Problem(str(number), row["problem"], "0", {"level": row["level"]}))
                samples = enumerate(zip(row["completions"], row["completion_tokens"], strict=True))
                candidates += [Candidate(str(number), i, t, tokens=n) for i, (t, n) in samples]
                chance = draw.random()
                answers += [0 if draw.random() < chance else draw.randint(1, 5) for _ in range(N)]
            writer.add_problems(batch)
            writer.add_candidates(candidates)
            keys = [candidate.subject for candidate in candidates]
            checks = [Check("incorrect" if a else "correct", str(a), "", str(a)) for a in answers]
            scores = [Score(draw.gauss(-1 if answer else 1, 1)) for answer in answers]
            writer.add_labels("check", "checker", zip(keys, checks, strict=True))
            writer.add_labels("score", "critic", zip(keys, scores, strict=True))


def measure(path: Path, problems: int) -> list[harness.Row]:
    report = [*WINNOW, "report", str(path), "--by", "level"]
    seconds, _ = harness.timed(lambda: subprocess.run(report, check=True, capture_output=True))
    rows = [{"what": "winnow report --by level", "seconds": seconds}]
    with subprocess.Popen([*WINNOW, "view", path, "--port=0"], stdout=subprocess.PIPE) as viewer:
        try:
            address, client = (
                viewer.stdout.readline().decode().strip(),
                build_opener(ProxyHandler({})),
            )
            for what, page in PAGES.items():
                url = address + page.format(middle=problems // 2)
                seconds, _ = harness.timed(lambda url=url: client.open(url).read())
                rows.append({"what": f"viewer: {what}", "seconds": seconds})
        finally:
            viewer.terminate()
    return rows


if __name__ == "__main__":
    problems = int(sys.argv[1] if sys.argv[1:] else 1_000_000) // N
    with tempfile.TemporaryDirectory() as folder:
        write_run(Path(folder), problems)
        harness.publish(
            "report",
            "Reports and the viewer on a large run",
            f"""{problems * N:,} candidates, {N} a problem, with one scorer. The texts are real
            samples, repeated; verdicts and scores are random. Each figure is one first request,
            as the server answers it, with the files in the system's cache.""",
            measure(Path(folder), problems),
        )
