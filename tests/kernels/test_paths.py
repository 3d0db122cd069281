"""Which way an op goes: with no Triton, on a CPU, and on GPUs that need not be there."""

import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import winnow_kernels
from winnow_kernels import _flash, _race, switches

GPU = torch.device("cuda")


def test_the_twins_run_without_triton():
    files = Path(winnow_kernels.__file__).parent.glob("*.py")
    modules = ", ".join(f"winnow_kernels.{file.stem}" for file in files)
    code = f"""
import sys, torch
sys.modules["triton"] = None
import {modules}
assert winnow_kernels.swiglu.swiglu(torch.ones(2, 6)).shape == (2, 3)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.fixture
def timed(monkeypatch):
    """A way's result is its time. This lists the results that were timed."""
    pytest.importorskip("triton")
    timed = []
    monkeypatch.setattr(_race, "_winners", {})
    monkeypatch.setattr(switches, "_turned_off", set())
    monkeypatch.setattr(_race, "_milliseconds", lambda way: timed.append(way()) or timed[-1])
    monkeypatch.setattr(_race, "_can_time", lambda: True)
    return timed


def fastest(ways, shape="small"):
    return _race.fastest("op", shape, ways, twin=lambda: "twin")


def test_a_race_is_run_once_a_shape_and_never_inside_a_graph(timed, monkeypatch):
    ways = {"safe": lambda: 100, "quick": lambda: 99}
    with monkeypatch.context() as capturing:
        capturing.setattr(_race, "_can_time", lambda: False)
        assert (fastest(ways), len(timed)) == (100, 0)
    assert (fastest(ways), len(timed)) == (99, 2)
    assert (fastest(ways), len(timed)) == (99, 2)
    assert (fastest(ways, "large"), len(timed)) == (99, 4)


def raising(error):
    def way(*_, **__):
        raise error

    return way


def test_a_way_that_raises_or_is_turned_off_cannot_win(timed, caplog):
    ways = {"wrong": lambda: 1, "broken": raising(RuntimeError("no image")), "right": lambda: 100}
    with pytest.raises(torch.OutOfMemoryError):
        fastest(ways | {"wrong": raising(torch.OutOfMemoryError())})
    switches.turn_off(["op: wrong", "other op: right"])
    assert (fastest(ways), timed) == (100, [100])
    assert [record.args[1] for record in caplog.records] == ["broken"]
    switches.turn_off(["op: broken", "op: right"])
    assert fastest(ways) == "twin"


def test_a_flash_attention_that_cannot_load_is_passed_over(monkeypatch, caplog):
    def from_vllm(version):
        raise ImportError if version == 2 else OSError("undefined symbol")

    package = _flash.Flash(print, 2, paged=False)
    monkeypatch.setattr(_flash, "_from_vllm", from_vllm)
    monkeypatch.setattr(_flash, "_from_its_package", lambda: package)
    assert _flash.find_flash.__wrapped__(GPU, torch.float16, 64) == (package,)
    assert len(caplog.records) == 1


def test_a_gpu_runs_the_twins_if_triton_cannot_start_or_is_turned_off(monkeypatch, caplog):
    triton = pytest.importorskip("triton")
    driver = SimpleNamespace(get_current_target=lambda: "sm_90")
    monkeypatch.setattr(switches, "_triton_starts", switches._triton_starts.__wrapped__)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (9, 0))
    monkeypatch.setattr(triton.runtime, "driver", SimpleNamespace(active=driver))
    assert switches.has_kernels(GPU)
    assert not switches.has_kernels(torch.device("cpu"))
    with monkeypatch.context() as patch:
        patch.setenv("WINNOW_KERNELS", "0")
        assert not switches.has_kernels(GPU)
    driver.get_current_target = raising(RuntimeError("Failed to find C compiler"))
    assert not switches.has_kernels(GPU)
    assert "needs gcc" in caplog.text
