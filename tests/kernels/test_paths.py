"""Which way an op goes: with no Triton, on a CPU, and on cards that need not be there."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import winnow_kernels
from winnow_kernels import _race
from winnow_kernels.paths import op_paths

SOURCES = sorted(Path(winnow_kernels.__file__).parent.glob("*.py"))
SHARED_MEMORY = {80: 163 << 10, 90: 227 << 10}
HOPPER_ONLY = {"_quantize_kernel", "_swiglu_fp8_kernel", "_persistent_kernel"}


@pytest.mark.parametrize("capability", SHARED_MEMORY)
def test_every_kernel_compiles_and_fits(capability):
    pytest.importorskip("triton")
    command = [sys.executable, Path(__file__).with_name("compile_kernels.py"), str(capability)]
    compiling = os.environ | {"TRITON_INTERPRET": "0"}
    done = subprocess.run(command, env=compiling, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    compiled = json.loads(done.stdout)
    written = {n for file in SOURCES for n in re.findall(r"def (\w+_kernel)\(", file.read_text())}
    assert {name for name, _ in compiled} == written - (HOPPER_ONLY if capability < 90 else set())
    assert max(shared for _, shared in compiled) <= SHARED_MEMORY[capability]


def test_the_twins_run_without_triton():
    modules = ", ".join(f"winnow_kernels.{file.stem}" for file in SOURCES)
    code = f"""
import sys, torch
sys.modules["triton"] = None
import {modules}
assert winnow_kernels.swiglu.swiglu(torch.ones(2, 6)).shape == (2, 3)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_cpu_runs_the_twins():
    assert all(path.startswith("torch") for path in op_paths("cpu", torch.float32).values())


@pytest.mark.gpu
def test_a_card_runs_the_kernels():
    paths = op_paths("cuda", torch.bfloat16)
    assert paths["SwiGLU"] == "triton"
    assert "triton" in paths["tree attention"]


def test_a_race_is_run_once_a_shape_and_never_inside_a_graph(monkeypatch):
    timed, capturing = [], [True]
    monkeypatch.setattr(_race, "_winners", {})
    monkeypatch.setattr(_race, "_milliseconds", lambda name, way: timed.append(way) or way())
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: capturing[0])
    ways = {"safe": lambda: 5, "quick": lambda: 2}
    assert (_race.fastest("small", ways), len(timed)) == (5, 0)
    capturing[0] = False
    assert (_race.fastest("small", ways), len(timed)) == (2, 2)
    assert (_race.fastest("small", ways), len(timed)) == (2, 2)
    assert (_race.fastest("large", ways), len(timed)) == (2, 4)
