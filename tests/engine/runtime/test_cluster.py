"""Jobs on a real cluster that loses and gains nodes, and whose driver is killed."""

import json
import random
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pytest

import cluster_driver
from api_server import ApiServer
from cluster_driver import LongSampler
from loopback_cluster import LoopbackCluster
from scripted import all_keys, keys, rows, wait_for, wait_for_candidates
from tool_replies import calling
from winnow.pipeline.stages.sample import sample_seed
from winnow.store import Run


@pytest.fixture(scope="module")
def cluster():
    cluster = LoopbackCluster()
    yield cluster
    cluster.close()


def drive(cluster, task, *arguments, **env):
    command = [sys.executable, cluster_driver.__file__, task, cluster.address, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, env=cluster.env | env, text=True, **pipes)


def as_a_ray_job(cluster):
    """What Ray Jobs sets for its driver. The runtime_env has verl's settings, and one of ours."""
    own = {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1", "VLLM_NO_USAGE_STATS": "1"}
    config = json.dumps({"runtime_env": {"env_vars": own}})
    return own | {"RAY_ADDRESS": cluster.address, "RAY_JOB_CONFIG_JSON_ENV_VAR": config}


def finish(driver):
    output, errors = driver.communicate()
    assert driver.returncode == 0, errors
    return output, errors


def test_a_job_uses_a_node_that_joins_and_outlives_one_that_is_lost(cluster, tmp_path):
    def has_sampled(node):
        return lambda: any(row["reasoning"] == node for row in rows(tmp_path))

    first = cluster.add_node()
    driver = drive(cluster, "job", tmp_path, 2500, 4)
    wait_for(has_sampled(first), driver)
    second = cluster.add_node()
    wait_for(has_sampled(second), driver)
    cluster.kill_node(first)
    (tmp_path / ".hurry").touch()
    _, errors = finish(driver)
    cluster.kill_node(second)
    assert "a sample worker was lost" in errors
    assert keys(tmp_path) == keys(tmp_path, "checks") == all_keys(2500, 4)
    assert keys(tmp_path, "failures") == []


def test_a_job_asks_for_gpus_leaves_a_drained_node_and_gives_gpus_back(cluster, tmp_path):
    def mark(node):
        return -int(node[:4], 16)

    first = cluster.add_node(gpus=1)
    driver = drive(cluster, "long", tmp_path, HF_TOKEN="hf_made-up", **as_a_ray_job(cluster))
    wait_for((tmp_path / f".busy{mark(first)}").exists, driver)
    wait_for(lambda: cluster.gpus() == (1, 2), driver)  # 96 samples are worth three GPUs
    second = cluster.add_node(gpus=3)
    wait_for(lambda: cluster.gpus() == (3, 0), driver)
    cluster.drain_node(first)
    wait_for((tmp_path / "partial").exists, driver)
    assert rows(tmp_path) == []
    (tmp_path / ".hurry").touch()
    wait_for(lambda: len(rows(tmp_path)) == 92 and cluster.gpus() == (1, 0), driver)
    (tmp_path / ".end").touch()
    output, errors = finish(driver)
    for node in first, second:
        cluster.kill_node(node)

    assert "was lost" not in errors and not (tmp_path / "partial").exists()
    assert keys(tmp_path) == keys(tmp_path, "checks") == all_keys(24, 4)
    ends = Counter((row["logprobs"][0], row["logprobs"][-1]) for row in rows(tmp_path))
    assert ends == {(mark(first), mark(second)): 48, (mark(second), mark(second)): 48}
    for row in rows(tmp_path):
        seed, ids = sample_seed(0, row["problem_id"], row["index"]), []
        while len(ids) < LongSampler.LENGTH:
            ids.append(LongSampler.next_token(seed, ids))
        assert row["token_ids"] == ids
    kept = [*tmp_path.rglob("*"), *Path(cluster.env["RAY_TMPDIR"]).rglob("*")]
    assert not any(b"hf_made-up" in path.read_bytes() for path in kept if path.is_file())
    assert "hf_made-up" not in output + errors


def test_a_driver_killed_at_20_random_moments_loses_and_doubles_nothing(cluster, tmp_path):
    node, rng, before = cluster.add_node(), random.Random(0), []
    for _ in range(20):
        driver = drive(cluster, "job", tmp_path, 2500, 4)
        if rng.random() < 0.6:  # while results arrive; else while it starts or recovers
            wait_for_candidates(tmp_path, len(before) + rng.randint(1, 20), driver)
            time.sleep(rng.uniform(0, 0.1))
        else:
            time.sleep(rng.uniform(0.3, 2.5))
        assert driver.poll() is None
        driver.kill()
        driver.communicate()
        now = rows(tmp_path)
        assert now[: len(before)] == before
        before = now
    (tmp_path / ".hurry").touch()
    finish(drive(cluster, "job", tmp_path, 2500, 4))
    cluster.kill_node(node)
    assert before and rows(tmp_path)[: len(before)] == before
    assert keys(tmp_path) == keys(tmp_path, "checks") == all_keys(2500, 4)
    assert Run(tmp_path).table("checks").num_rows == 10000


def test_sandboxes_run_on_every_node_and_a_sample_returns_to_its_own(cluster, isolation, tmp_path):
    nodes = [cluster.add_node(), cluster.add_node()]
    # Each fork server's root is a file system of its own.
    cells = "import os, time; time.sleep(0.4); root = os.stat('/').st_dev", "root"
    with ApiServer(calling(*cells)) as server:
        finish(drive(cluster, "tools", tmp_path, server.url))
    for node in nodes:
        cluster.kill_node(node)
    roots = [row["turns"][-1]["content"] for row in rows(tmp_path)]
    assert len(roots) == 24 and len(set(roots)) == 2 and all(map(str.isdigit, roots))


@pytest.mark.parametrize(
    ("gpus", "needs", "expected"),
    [
        (
            2,
            [{"replicas_per_gpu": 2}, {}],
            [["sample", gpu, 0.23] for gpu in "0011"] + [["score", gpu, 0.45] for gpu in "01"],
        ),
        (8, [{"gpus": 3}, {"own_gpus": 2}], None),
    ],
)
def test_workers_get_their_own_logical_gpus(cluster, gpus, needs, expected):
    needs = dict(zip(("sample", "score"), needs, strict=True))
    node = cluster.add_node(gpus=gpus)
    driver = drive(cluster, "place", json.dumps(needs), **as_a_ray_job(cluster))
    found = json.loads(finish(driver)[0].splitlines()[-1])
    cluster.kill_node(node)
    if expected:
        assert found == expected
    else:
        sizes = [(stage, len(held.split(",")), share) for stage, held, share in found]
        assert sizes == [("sample", 3, 0.9)] * 2 + [("score", 1, 0.9)] * 2
        assert sorted(",".join(held for _, held, _ in found).split(",")) == list("01234567")
