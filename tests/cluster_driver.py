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
from winnow.cluster.placement import Needs
from winnow.cluster.start import ray_session
from winnow.config.job import Job
from winnow.jobs.run import run_job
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


class Probe:
    info = SamplerInfo("probe", 1)

    def __init__(self, memory):
        self._where = [os.environ["CUDA_VISIBLE_DEVICES"], round(memory, 2)]

    def collect(self, timeout):
        return [self._where]

    def score_groups(self, groups):
        return [[(self._where,)]]


def job(address, out, count, n):
    settings = Job.from_values({"ray_address": address, "n": int(n)})
    sampler = replay.plan(partial(SlowSampler, out), weights=1)
    run_job(scripted.problems(int(count)), out, settings, sampler=sampler)


def place(address, needs):
    """Prints the cards and the share of memory that each worker really gets."""
    with ray_session(address):
        from winnow.cluster.fleet import RayFleet
        from winnow.pipeline.fleet import Returned, Started

        needs = Needs(samples=True, scores=True, sampler_bytes=1, **json.loads(needs))
        fleet, found = RayFleet({"sample": Probe, "score": Probe}, needs, 600), []
        fleet.staff({"sample", "score"})
        while not found or len(found) < fleet.size("sample") + fleet.size("score"):
            for event in fleet.wait(0.2):
                if isinstance(event, Started):
                    fleet.call(event.worker, *[[]] * (2 if event.stage == "sample" else 1))
                elif isinstance(event, Returned):
                    found.append([event.stage, *event.results[0][0]])
        fleet.close()
    print(json.dumps(sorted(found)))


if __name__ == "__main__":
    {"job": job, "place": place}[sys.argv[1]](*sys.argv[2:])
