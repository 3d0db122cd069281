"""The cluster's machines, as Ray sees them."""

import logging
import time

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from winnow.cluster.placement import Node, local_card_bytes
from winnow.errors import WinnowError

log = logging.getLogger(__name__)


def alive() -> list[Node]:
    here = ray.get_runtime_context().get_node_id()
    return [
        Node(node["NodeID"], int(has.get("CPU", 0)), int(has.get("GPU", 0)), node["NodeID"] == here)
        for node in ray.nodes()
        if node["Alive"]
        for has in [node["Resources"]]
    ]


def on(node: str) -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(node, soft=False)


def card_bytes(patience: float) -> int | None:
    """The smallest card of the cluster. Waits for a node that can work: a head often cannot."""
    deadline = time.monotonic() + patience
    if not any(node.cpus or node.gpus for node in alive()):
        log.info("waiting for a node with CPUs or GPUs to join the cluster")
    while not any(node.cpus or node.gpus for node in alive()):
        if time.monotonic() > deadline:
            raise WinnowError(f"no node with CPUs or GPUs joined the cluster in {patience:.0f} s")
        time.sleep(1)
    # With no GPU of its own, a task is shown none by older Ray versions.
    shown = {"env_vars": {"RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}}
    ask = ray.remote(num_cpus=0, runtime_env=shown)(local_card_bytes)
    asked = [ask.options(scheduling_strategy=on(n.id)).remote() for n in alive() if n.gpus]
    try:
        return min(filter(None, ray.get(asked, timeout=patience)), default=None)
    except ray.exceptions.RayError as error:
        cause = str(error).strip().splitlines()[-1]
        raise WinnowError(f"a GPU node did not answer (is winnow installed?): {cause}") from None
