"""The API pool against a loopback server with quotas, beside a thread pool on the same client."""

import argparse
import asyncio
import contextlib
import itertools
import multiprocessing
import random
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path

import openai
import uvloop

import harness
from api_server import ApiServer
from winnow.config.remote import RemoteConfig
from winnow.config.sampling import Decoding
from winnow.judging.rubric import Rubric
from winnow.records import Message, Problem
from winnow.remote.calls import ApiCall, make_call
from winnow.remote.client import ApiClient
from winnow.remote.ledger import Account

QUOTAS = {"requests": {"rpm": 1500, "tpm": 6e6}, "tokens": {"rpm": 5000, "tpm": 2e6}}
REPLY = "回答与参考答案一致。" * 30 + "{'事实正确性': 9, '综合得分': 8}"
Client = Callable[[str, float], None]  # calls this address for so many seconds


def calls() -> list[ApiCall]:
    rubric, made = Rubric.load("mathusereval"), []
    for row in harness.read_rows("mathusereval/model_answer/gpt-4-1106-preview.jsonl.gz"):
        prompt = rubric.prompt(Problem("", row["question"], row["reference"]), row["answer"])
        made.append(make_call("judge", [Message("user", prompt)], Decoding(max_tokens=1024)))
    return made


def pool_client(url: str, seconds: float, **limits: float) -> None:
    async def work(ledger: Account) -> None:
        pool = ApiClient(RemoteConfig.pick({"base_url": url, "api_key": "none", **limits}), ledger)
        supply = itertools.cycle(calls())

        async def worker() -> None:
            for call in supply:
                await pool.ask(call)

        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds + 1), asyncio.TaskGroup() as workers:
                for _ in range(1024):
                    workers.create_task(worker())
        await pool.close()

    with tempfile.TemporaryDirectory() as folder:
        uvloop.run(work(Account(Path(folder) / "ledger.jsonl")))


def thread_client(url: str, seconds: float, threads: int) -> None:
    client = openai.OpenAI(base_url=url, api_key="none", max_retries=5)
    create, supply = client.chat.completions.create, itertools.cycle(calls())
    end = time.monotonic() + seconds + 1

    def worker() -> None:
        while time.monotonic() < end:
            with contextlib.suppress(openai.APIError):
                create(**next(supply).body)

    with ThreadPoolExecutor(threads) as executor:
        for future in [executor.submit(worker) for _ in range(threads)]:
            future.result()


def trial(client: Client, seconds: float, latency: float, **limits: float) -> dict[str, float]:
    """What the server saw in the first `seconds`, from the first call on."""
    delay = partial(random.Random(0).lognormvariate, 0, 0.4)
    with ApiServer(lambda _: REPLY, lambda: latency * delay(), **limits) as server:
        process = multiprocessing.get_context("spawn").Process(
            None, client, args=(server.url, seconds)
        )
        process.start()
        process.join()
        assert process.exitcode == 0
    seen = [one for one in server.arrivals if one.at < server.arrivals[0].at + seconds]
    answered = [one for one in seen if one.outcome == "answered"]
    return {
        "requests": 60 * len(answered) / seconds,
        "tokens": 60 * sum(one.tokens for one in answered) / seconds,
        "refused": 1 - len(answered) / len(seen),
    }


def under_quota(binding: str, seconds: float) -> list[harness.Row]:
    limits = QUOTAS[binding]
    clients: dict[str, Client] = {
        "winnow, limits given": partial(pool_client, **limits),
        "winnow, limits learnt": pool_client,
        **{f"{n} threads": partial(thread_client, threads=n) for n in (32, 48, 64)},
    }
    # They mostly wait, so they run side by side, each with a server of its own.
    with ProcessPoolExecutor(len(clients)) as executor:
        trials = [executor.submit(trial, c, seconds, 2.0, **limits) for c in clients.values()]
    quota = limits["rpm" if binding == "requests" else "tpm"]
    return [
        {
            "binding quota": f"{quota:,.0f} {binding} a minute",
            "client": name,
            "quota used": f"{done.result()[binding] / quota:.1%}",
            "calls refused": f"{done.result()['refused']:.1%}",
        }
        for name, done in zip(clients, trials, strict=True)
    ]


def without_quota(seconds: float) -> list[harness.Row]:
    clients: dict[str, Client] = {
        "winnow": pool_client,
        **{f"{n} threads": partial(thread_client, threads=n) for n in (16, 32, 128)},
    }
    return [
        {"client": name, "calls/s, no quota": trial(client, seconds, 0.02)["requests"] / 60}
        for name, client in clients.items()
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60, help="of each trial under a quota")
    seconds = parser.parse_args().seconds
    harness.publish(
        "judge",
        "The API pool",
        f"""MathUserEval judge prompts go to a loopback server that enforces both quotas over one
        second and counts tokens its own way. Latency is lognormal with a median of 2 s. Each figure
        covers the first {seconds:g} s from the first call, so learning the limits is in it.
        The peer is a thread pool on the same `openai` client with its own retries, at three sizes
        around the best. With no quota the latency is 20 ms, and a trial lasts {seconds / 10:g} s.
        winnow writes its ledger throughout.""",
        [row for binding in QUOTAS for row in under_quota(binding, seconds)],
        without_quota(seconds / 10),
        note="""The server starts with a second's quota in hand, so a client that bursts can pass
        100%.""",
    )
