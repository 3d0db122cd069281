"""Drivers for the cluster tests. Their stages say where they run."""

import dataclasses
import json
import os
import sys
import time
from functools import partial
from pathlib import Path

import replay
import scripted
from pool_clients import Collector
from winnow.config.hosting import HostConfig
from winnow.config.job import Job
from winnow.pipeline.run import run_job
from winnow.records import Candidate
from winnow.runtime.adapters import BatchWorker
from winnow.runtime.machines import open_machines
from winnow.runtime.placement import Memory, Needs
from winnow.runtime.pool import WorkerPool
from winnow.runtime.supervisor import Supervisor
from winnow.runtime.worker import Backend
from winnow.stages import SamplerInfo


def node_id():
    import ray

    return ray.get_runtime_context().get_node_id()


class SlowSampler(replay.SlotSampler):
    """Slow until the test has done its harm, and makes a file named .hurry."""

    def __init__(self, out, _memory):
        node, self._hurry = node_id(), Path(out) / ".hurry"
        super().__init__(lambda key: dataclasses.replace(scripted.sample(key), reasoning=node), 200)

    def collect(self, timeout):
        self.steps_a_call = 200 if self._hurry.exists() else 1
        time.sleep(0 if self._hurry.exists() else 0.1)
        return super().collect(timeout)


class LongSampler:
    """Each token follows from the one before. Its log-probability says which node drew it.

    Samples run until the test makes a file named .hurry, and the first problem's until .end.
    """

    info = SamplerInfo("long", 32)
    LENGTH = 2000

    def __init__(self, out, _memory):
        assert os.environ["HF_TOKEN"] == "hf_made-up"
        self._out, self._node, self._running = Path(out), -int(node_id()[:4], 16), {}

    def submit(self, requests):
        for request in requests:
            for d in request.draws:
                self._running[request.problem_id, d.index] = d.seed, [*d.token_ids], [*d.logprobs]

    def collect(self, timeout):
        time.sleep(0.1)
        (self._out / f".busy{self._node}").touch()
        hurry, end = ((self._out / name).exists() for name in (".hurry", ".end"))
        for key, (seed, ids, nodes) in self._running.items():
            ends = end if key[0] == "p0" else hurry
            while len(ids) < self.LENGTH - (not ends):
                ids.append(self.next_token(seed, ids))
                nodes.append(self._node)
                if not ends:
                    break
        done = self.unfinished([k for k, v in self._running.items() if len(v[1]) == self.LENGTH])
        for one in done:
            del self._running[one.problem_id, one.index]
        return [dataclasses.replace(one, text="7", finish_reason="stop") for one in done]

    def unfinished(self, keys):
        return [
            Candidate(*key, "", "cancelled", len(ids), token_ids=ids, logprobs=nodes)
            for key in keys
            for _, ids, nodes in [self._running[key]]
        ]

    @staticmethod
    def next_token(seed, ids):
        return (seed + 31 * (ids[-1] if ids else 0)) % 50_021


def probe(memory):
    return BatchWorker(None, {"gpus": os.environ["CUDA_VISIBLE_DEVICES"], "memory": memory})


def job(address, out, count, n):
    settings = Job.from_values({"ray_address": address, "n": int(n)})
    sampler = replay.plan(partial(SlowSampler, out))
    run_job(scripted.problems(int(count)), out, settings, sampler=sampler)


def long(_address, out):
    """It is given the cluster's address as a Ray job is."""
    sampler = replay.plan(partial(LongSampler, out))
    run_job(scripted.problems(24), out, Job.from_values({"n": 4}), sampler=sampler)


def tools(address, out, url):
    settings = {"ray_address": address, "n": 24, "tools": "python", "model": "m", "base_url": url}
    run_job(scripted.problems(1), out, Job.from_values(settings))


def place(address, needs):
    """Prints the GPUs and the share of memory that each worker really gets."""
    clients = {name: Collector() for name in json.loads(needs)}
    pools = [
        WorkerPool(name, [Backend("probe", probe, Needs("model", **own))], clients[name])
        for name, own in json.loads(needs).items()
    ]
    with open_machines(HostConfig(ray_address=address)) as machines:
        supervisor = Supervisor(pools, machines.host(isolated=True), Memory(None), 600)
        for pool in pools:
            pool.expected = True
        while any(pool.ready < pool.planned for pool in pools):
            supervisor.step(0.2)
        supervisor.close()
    used = [(name, info.used) for name, client in clients.items() for info in client.started]
    print(json.dumps(sorted([name, u["gpus"], round(u["memory"], 2)] for name, u in used)))


if __name__ == "__main__":
    {"job": job, "long": long, "tools": tools, "place": place}[sys.argv[1]](*sys.argv[2:])
