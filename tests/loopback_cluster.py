"""A real Ray cluster of several nodes on loopback, kept in a process of its own."""

import json
import os
import secrets
import subprocess
import sys
import tempfile
from pathlib import Path

from winnow.runtime import reaper

ROOT = Path(__file__).parents[1]
INHERITED_PATH = os.environ.get("PYTHONPATH", "").split(os.pathsep)


class LoopbackCluster:
    """Its head has no CPUs, as on KubeRay. `env` is for drivers that join it."""

    def __init__(self):
        folder = Path(tempfile.mkdtemp(prefix="winnow-", dir="/tmp"))
        (folder / "ray_bootstrap_config.yaml").write_text("{}\n")
        self.env = os.environ | {
            "PYTHONPATH": os.pathsep.join([f"{ROOT}/tests", f"{ROOT}/bench", *INHERITED_PATH]),
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
            "RAY_TMPDIR": str(folder),
            "RAY_worker_niceness": "0",
            "RAY_enable_worker_prestart": "0",
            "RAY_prestart_worker_first_driver": "0",
            "HOME": str(folder),
        }
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self._reaper = subprocess.Popen([sys.executable, "-P", reaper.__file__, folder], **pipes)
        marked = self.env | reaper.mark(folder)
        self._keeper = subprocess.Popen([sys.executable, __file__], env=marked, **pipes)
        self.address = self._answer()

    def add_node(self, cpus=1, gpus=0):
        return self._ask({"num_cpus": cpus, "num_gpus": gpus})

    def kill_node(self, node):
        self._ask(node)

    def drain_node(self, node):
        """As the autoscaler does when a spot machine gets its notice."""
        self._ask(["drain", node])

    def gpus(self):
        """Those that are in use, and those that the autoscaler is being asked for."""
        return tuple(json.loads(self._ask(["gpus"])))

    def close(self):
        self._reaper.communicate()
        self._keeper.communicate()

    def _ask(self, request):
        print(json.dumps(request), file=self._keeper.stdin, flush=True)
        return self._answer()

    def _answer(self):
        return next(line[8:].strip() for line in self._keeper.stdout if line[:8] == "answer: ")


if __name__ == "__main__":
    from ray._raylet import GcsClient
    from ray.cluster_utils import Cluster
    from ray.core.generated import autoscaler_pb2

    cluster, nodes = Cluster(), {}
    cluster.add_node(num_cpus=0, include_dashboard=False, object_store_memory=100 << 20)
    print("answer:", cluster.address, flush=True)
    gcs = GcsClient(address=cluster.address)
    for request in map(json.loads, sys.stdin):
        if request == ["gpus"]:
            reply = autoscaler_pb2.GetClusterResourceStateReply.FromString
            state = reply(gcs.get_cluster_resource_state(timeout_s=10)).cluster_resource_state
            alive = [node for node in state.node_states if node.status != autoscaler_pb2.DEAD]
            used = sum(n.total_resources["GPU"] - n.available_resources["GPU"] for n in alive)
            waiting = (one for g in state.pending_gang_resource_requests for one in g.requests)
            asked = sum(one.resources_bundle["GPU"] for one in waiting)
            print("answer:", json.dumps([used, asked]), flush=True)
            continue
        if isinstance(request, str):
            cluster.remove_node(node := nodes.pop(request), allow_graceful=False)
        elif isinstance(request, list):
            node, spot = nodes[request[1]], autoscaler_pb2.DRAIN_NODE_REASON_PREEMPTION
            assert gcs.drain_node(node.node_id, spot, "a test", 0)[0]
        else:
            node = cluster.add_node(object_store_memory=100 << 20, **request)
            nodes[node.node_id] = node
        print("answer:", node.node_id, flush=True)
