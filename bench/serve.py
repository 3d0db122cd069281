"""The endpoint against the offline scorer on the `critic` workload, and under overload.

python bench/serve.py [--shape 135M] [--waves 1] [--overload-seconds 30]
"""

import argparse
import asyncio
import itertools
import json
import resource
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import get_context
from statistics import median, quantiles

import psutil
import uvloop

import harness
import workloads
from endpoint import serving
from winnow.runtime.gpus import gpu_bytes

PROBLEMS_AT_ONCE = 8
# Small enough that the overload fills it within seconds, and large enough for 256 clients.
QUEUE = 256


def request(problem, response) -> bytes:
    values = {"problem": problem.text, "reference": problem.reference, "responses": [response]}
    body = json.dumps(values).encode()
    head = "POST /v1/score HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    return f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body


async def exchange(connection, message: bytes) -> tuple[int, bytes]:
    """A bare client: a library's would take a share of the server's cores."""
    reader, writer = connection
    writer.write(message)
    head = (await reader.readuntil(b"\r\n\r\n")).lower()
    length = int(head.partition(b"content-length: ")[2].partition(b"\r\n")[0])
    return int(head[9:12]), await reader.readexactly(length)


async def closed_loop(port: int, scripts: list[list[bytes]]):
    """Each client sends its next request when the last is answered."""
    latencies = []

    async def client(connection, script):
        scores = []
        for message in script:
            began = time.perf_counter()
            _, body = await exchange(connection, message)
            latencies.append(time.perf_counter() - began)
            scores.append(json.loads(body)["data"][0]["score"])
        connection[1].close()
        return scores

    connections = [await asyncio.open_connection("127.0.0.1", port) for _ in scripts]
    began = time.perf_counter()
    scores = await asyncio.gather(*map(client, connections, scripts))
    return time.perf_counter() - began, latencies, scores


async def open_loop(port: int, messages: list[bytes], rate: float, seconds: float) -> Counter:
    """Requests arrive at a fixed rate, whatever the server does."""
    outcomes, idle = Counter(), []

    async def one(message):
        try:
            connection = idle.pop() if idle else await asyncio.open_connection("127.0.0.1", port)
            outcomes[(await exchange(connection, message))[0]] += 1
            idle.append(connection)
        except (OSError, asyncio.IncompleteReadError):
            outcomes["lost"] += 1

    began = time.perf_counter()
    async with asyncio.TaskGroup() as tasks:
        for sent, message in zip(range(int(rate * seconds)), itertools.cycle(messages)):
            await asyncio.sleep(max(0, began + sent / rate - time.perf_counter()))
            tasks.create_task(one(message))
        outcomes["rate"] = rate * seconds / (time.perf_counter() - began)
    return outcomes


def watch(port: int, pid: int, seconds: float) -> list[tuple[float, int]]:
    """The time that /health takes, and the server's memory. In a process of its own."""

    async def probe():
        connection, readings = await asyncio.open_connection("127.0.0.1", port), []
        deadline = time.monotonic() + seconds
        while (began := time.monotonic()) < deadline:
            status, _ = await exchange(
                connection, b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"
            )
            assert status == 200
            readings.append((time.monotonic() - began, psutil.Process(pid).memory_info().rss))
            await asyncio.sleep(0.05)
        return readings

    return asyncio.run(probe())


def offline(folder, rubric, warm_up, groups):
    from winnow import Scorer

    with Scorer(folder, rubric=rubric) as scorer:
        scorer.score(warm_up.problem.text, warm_up.responses[:2])
        seconds, scores = harness.timed(lambda: scorer.score_groups(groups))
    return seconds, [[score.value for score in group] for group in scores]


def measure(server, calls, expected, waves: int, ceiling: float) -> list[dict]:
    port, rows, everyone = int(server.url.rpartition(":")[2]), [], range(workloads.N)
    # A client's script is a list of (problem, candidate).
    for scripts in (
        [[(0, c) for c in everyone[: 16 * waves]]],
        [[(p, c) for p in range(waves)] for c in everyone],
        [
            [(p, c) for p in range(first, len(calls), PROBLEMS_AT_ONCE)]
            for first in range(PROBLEMS_AT_ONCE)
            for c in everyone
        ],
    ):
        sent = [[calls[p][c] for p, c in script] for script in scripts]
        seconds, latencies, scores = uvloop.run(closed_loop(port, sent))
        pairs = zip(itertools.chain(*scripts), itertools.chain(*scores), strict=True)
        rows.append(
            {
                "clients": len(scripts),
                "calls": len(latencies),
                "candidates/s": len(latencies) / seconds,
                "of offline": f"{len(latencies) / seconds / ceiling:.0%}",
                "p50, ms": 1e3 * median(latencies),
                "p99, ms": 1e3 * quantiles(latencies, n=100, method="inclusive")[98],
                "largest score difference": max(abs(s - expected[p][c]) for (p, c), s in pairs),
            }
        )
    return rows


def overload(server, calls, rate: float, seconds: float) -> dict:
    port = int(server.url.rpartition(":")[2])
    with get_context("spawn").Pool(1) as watcher, ThreadPoolExecutor(1) as thread:
        watcher.apply(time.monotonic)  # wait for it to start
        watching = thread.submit(watcher.apply, watch, (port, server.process.pid, seconds))
        outcomes = uvloop.run(open_loop(port, list(itertools.chain(*calls)), rate, seconds))
        delays, memory = zip(*watching.result(), strict=True)
    return {
        "offered/s": outcomes.pop("rate"),
        "answered": outcomes.pop(200, 0),
        "refused (503)": outcomes.pop(503, 0),
        "anything else": outcomes.total(),
        "MB at 1/3": memory[len(memory) // 3] / 1e6,
        "MB at the end": memory[-1] / 1e6,
        "/health p50, ms": 1e3 * median(delays),
        "/health slowest, ms": 1e3 * max(delays),
    }


def main() -> None:
    on_gpu = gpu_bytes() is not None
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", default="1.5B" if on_gpu else workloads.SMALL)
    parser.add_argument("--waves", type=int, default=8 if on_gpu else 1, help="calls a client")
    parser.add_argument("--overload-seconds", type=float, default=30)
    options = parser.parse_args()
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    folder, scale = workloads.checkpoint(options.shape), 1 if on_gpu else workloads.CPU_SCALE
    problems = PROBLEMS_AT_ONCE * options.waves
    rubric, (warm_up, *groups) = workloads.scoring_inputs(folder, "critic", 1 + problems, scale)
    calls = [[request(group.problem, one) for one in group.responses] for group in groups]
    with get_context("spawn").Pool(1) as process:  # which gives the GPU back when it ends
        seconds, expected = process.apply(offline, (folder, rubric, warm_up, groups))
    ceiling = problems * workloads.N / seconds

    flags = ("--no-chat", "--replicas=1", f"--max-queue={QUEUE}", f"--rubric={rubric}")
    with serving("--critic", folder, *flags) as server:
        server.call(
            "/v1/score", {"problem": warm_up.problem.text, "responses": warm_up.responses[:2]}
        )
        rows = measure(server, calls, expected, options.waves, ceiling)
        stressed = overload(server, calls, 10 * rows[-1]["candidates/s"], options.overload_seconds)
    harness.publish(
        f"serve-{options.shape}-{'gpu' if on_gpu else 'cpu'}",
        f"The endpoint, with a {options.shape} critic",
        f"""The `critic` workload (candidates of {400 * scale:.0f} tokens on average) through
        /v1/score, one candidate a call. Each 32 clients ask about one problem. The offline scorer
        gets the same candidates in one call. Then requests arrive at ten times the measured rate
        for {options.overload_seconds:.0f} s, with --max-queue {QUEUE}; memory is the server
        process's. The clients share the server's cores.""",
        [{"clients": "offline", "candidates/s": ceiling}, *rows],
        [stressed],
    )


if __name__ == "__main__":
    main()
