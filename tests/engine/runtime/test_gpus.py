"""What nvidia-smi says of unusual machines, from a script that stands in for it."""

import os

import psutil
import pytest

from winnow.config.hosting import HostConfig
from winnow.runtime.gpus import gpu_bytes, local_gpus

GIB = 1 << 30
DIVIDED = """GPU 0: NVIDIA A100-SXM4-40GB (UUID: GPU-aa)
  MIG 3g.20gb     Device  0: (UUID: MIG-big)
  MIG 1g.5gb+me   Device  1: (UUID: MIG-small)
GPU 1: NVIDIA A100-SXM4-40GB (UUID: GPU-bb)"""


@pytest.fixture
def machine(tmp_path, monkeypatch):
    def make(query, listing="", visible=None, code=0):
        script = f'if [ "$1" = -L ]; then echo "{listing}"; else echo "{query}"; fi; exit {code}'
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        if visible is not None:
            monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        return {gpu.name: round(gpu.memory / GIB, 1) for gpu in local_gpus()}

    return make


def test_cuda_visible_devices_picks_by_index_or_uuid(machine):
    query = "0, GPU-aa, 81920\n1, GPU-bb, 24576"
    assert machine(query) == {"0": 80, "1": 24} and gpu_bytes() == 24 * GIB
    assert machine(query, visible="0") == {"0": 80}
    assert machine(query, visible="GPU-bb, 0") == {"GPU-bb": 24, "0": 80}
    assert machine(query, visible="") == machine(query, visible="-1") == {}
    assert machine("No devices were found", code=6) == {} and gpu_bytes() is None


def test_a_gpu_whose_memory_is_not_given_is_still_a_gpu(machine):
    assert machine("0, GPU-aa, [N/A]") == {"0": round(psutil.virtual_memory().total / GIB, 1)}


@pytest.mark.parametrize("total", ["40960", "[Insufficient Permissions]"])
def test_each_mig_slice_is_a_gpu_of_its_own_size(machine, total):
    query = f"0, GPU-aa, {total}\n1, GPU-bb, 40960"
    assert machine(query, DIVIDED) == {"MIG-big": 18.8, "MIG-small": 4.7, "1": 40}
    assert machine(query, DIVIDED, visible="MIG-big") == {"MIG-big": 18.8}
    assert machine(query, DIVIDED, visible="0") == {"0": 18.8}


@pytest.mark.parametrize(
    ("variable", "settings", "cluster"),
    [
        ("head:6379", {}, "head:6379"),
        ("head:6379", {"ray_address": "auto"}, "auto"),
        ("head:6379", {"ray_address": "local"}, None),
        ("head:6379", {"in_process": True}, None),
        ("http://head:8265", {}, None),
    ],
)
def test_ray_address_names_the_cluster_by_default(monkeypatch, variable, settings, cluster):
    monkeypatch.setenv("RAY_ADDRESS", variable)
    assert HostConfig(**settings).cluster == cluster
