"""Which way an op goes: with no Triton, on a CPU, and on cards that need not be there."""

import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import winnow_kernels
from winnow_kernels import _flash, _race
from winnow_kernels.paths import has_kernels, op_paths

SOURCES = sorted(Path(winnow_kernels.__file__).parent.glob("*.py"))
SHARED_MEMORY = {80: 163 << 10, 90: 227 << 10}
HOPPER_ONLY = {"_quantize_kernel", "_swiglu_fp8_kernel", "_persistent_kernel"}


@pytest.fixture(scope="module")
def compilations():
    """Side by side: with an empty cache, each takes most of a minute."""
    pytest.importorskip("triton")
    script = Path(__file__).with_name("compile_kernels.py")

    def run(capability):
        command, compiling = [sys.executable, script, str(capability)], {"TRITON_INTERPRET": "0"}
        return subprocess.run(command, env=os.environ | compiling, capture_output=True, text=True)

    with ThreadPoolExecutor() as pool:
        return dict(zip(SHARED_MEMORY, pool.map(run, SHARED_MEMORY), strict=True))


@pytest.mark.parametrize("capability", SHARED_MEMORY)
def test_every_kernel_compiles_and_fits(compilations, capability):
    done = compilations[capability]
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
    pytest.importorskip("triton")
    timed, capturing = [], [True]
    monkeypatch.setattr(_race, "_winners", {})
    monkeypatch.setattr(_race, "_milliseconds", lambda way: timed.append(way) or float(way()))
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: capturing[0])
    ways = {"safe": lambda: torch.tensor([100]), "quick": lambda: torch.tensor([99])}
    assert (_race.fastest("small", ways), len(timed)) == (100, 0)
    capturing[0] = False
    assert (_race.fastest("small", ways), len(timed)) == (99, 2)
    assert (_race.fastest("small", ways), len(timed)) == (99, 2)
    assert (_race.fastest("large", ways), len(timed)) == (99, 4)


def raising(error):
    def way(*_, **__):
        raise error

    return way


def test_a_way_that_fails_or_is_wrong_cannot_win(monkeypatch, caplog):
    pytest.importorskip("triton")
    monkeypatch.setattr(_race, "_winners", {})
    monkeypatch.setattr(_race, "_milliseconds", lambda way: float(way().nan_to_num()))
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
    ways = {
        "broken": raising(RuntimeError("no kernel image")),
        "right": lambda: torch.tensor([100.0]),
        "wrong": lambda: torch.tensor([90.0]),
        "NaN": lambda: torch.tensor([torch.nan]),
    }
    with pytest.raises(torch.OutOfMemoryError):
        _race.fastest("shape", ways | {"wrong": raising(torch.OutOfMemoryError())})
    caplog.clear()
    assert _race.fastest("shape", ways) == 100
    assert [record.args[0] for record in caplog.records] == ["broken", "wrong", "NaN"]
    assert _race.fastest("looser", ways, slack=6) == 90


def test_a_flash_attention_that_cannot_run_is_passed_over(monkeypatch, caplog):
    varlens = {3: raising(RuntimeError("no kernel image")), 2: lambda q, *_, **__: q * 0}
    package = _flash.Flash(lambda q, k, v, **_: v, 2, paged=False)
    try_out, cpu = _flash._try_out, torch.device("cpu")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (9, 0))
    monkeypatch.setattr(_flash, "_from_vllm", lambda n: _flash.Flash(varlens[n], n, paged=True))
    monkeypatch.setattr(_flash, "_from_its_package", lambda: package)
    monkeypatch.setattr(_flash, "_try_out", lambda flash, _, *rest: try_out(flash, cpu, *rest))
    assert _flash.find_flash.__wrapped__(torch.device("cuda"), torch.float16, 64) is package
    assert len(caplog.records) == 2


def test_a_card_runs_the_twins_if_triton_cannot_start_or_is_turned_off(monkeypatch, caplog):
    triton = pytest.importorskip("triton")
    driver = SimpleNamespace(get_current_target=lambda: "sm_90")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (9, 0))
    monkeypatch.setattr(triton.runtime, "driver", SimpleNamespace(active=driver))
    assert has_kernels.__wrapped__(torch.device("cuda"))
    with monkeypatch.context() as patch:
        patch.setenv("WINNOW_KERNELS", "0")
        assert not has_kernels.__wrapped__(torch.device("cuda"))
    driver.get_current_target = raising(RuntimeError("Failed to find C compiler"))
    assert not has_kernels.__wrapped__(torch.device("cuda"))
    assert "needs gcc" in caplog.text
