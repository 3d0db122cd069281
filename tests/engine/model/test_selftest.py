"""The self-test, on kernels that really are broken: a copy of the package with a line changed."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import winnow
import winnow_kernels
from winnow.config.models import Precision
from winnow.model import selftest
from winnow.model.selftest import SPEED, WHOLE, Result
from winnow_kernels import switches

ON_GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda:0" if ON_GPU else "cpu")
PROBLEMS = [{"problem": "1 + 1", "answer": "2"}]
# A file of the package, a line of it, and what replaces that line.
WRONG_AT_AN_EDGE = (
    "swiglu.py",
    "tl.store(out + row * WIDTH + columns, activated, columns < WIDTH)",
    "tl.store(out + row * WIDTH + columns, activated, columns < WIDTH - 1)",
)
KILLS_ITS_PROCESS = (
    "label_head.py",
    "tl.store(out + place, tl.sum(x * w))",
    "tl.store(out + place + (1 << 45), tl.sum(x * w))",
)


@pytest.fixture
def own_memory(monkeypatch, tmp_path):
    pytest.importorskip("triton")
    monkeypatch.delenv("WINNOW_SELF_TEST")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(switches, "_turned_off", set())
    monkeypatch.setattr(selftest, "_told", set())
    if not ON_GPU:
        monkeypatch.setenv("WINNOW_KERNELS", "cpu")


def broken_kernels(folder, *changes):
    copy = shutil.copytree(Path(winnow_kernels.__file__).parent, folder / "winnow_kernels")
    for name, line, replacement in changes:
        source = (copy / name).read_text()
        assert line in source
        (copy / name).write_text(source.replace(line, replacement))
    return {"PYTHONPATH": os.pathsep.join([str(folder), *sys.path])}


@pytest.mark.parametrize("where", [pytest.param("gpu", marks=pytest.mark.gpu) if ON_GPU else "cpu"])
def test_a_job_on_broken_kernels_is_right_and_says_so_once_each(
    tiny_model, own_memory, tmp_path, monkeypatch, where
):
    model = tiny_model("qwen3", num_hidden_layers=1, num_attention_heads=2, num_key_value_heads=1)
    settings = {"model": model, "critic": model, "rubric": "{problem}{response}", "n": 2}
    settings |= {"max_tokens": 3, "dtype": "float32", "max_num_seqs": 2}
    (tmp_path / "problems.jsonl").write_text(json.dumps(PROBLEMS[0]))
    flags = [
        f"--{name.replace('_', '-')}={value}" for name, value in settings.items() if name != "n"
    ]
    command = [sys.executable, "-m", "winnow_serving.cli", "run", tmp_path / "problems.jsonl"]
    command += [*flags, "-n2", "--in-process", "--out", tmp_path / "run"]
    broken = broken_kernels(tmp_path, WRONG_AT_AN_EDGE, KILLS_ITS_PROCESS)
    done = subprocess.run(command, env=os.environ | broken, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr

    notices = sorted(line for line in done.stderr.splitlines() if "failed the self-test" in line)
    assert len(notices) == 2, done.stderr
    assert "(SwiGLU: triton)" in notices[0]
    assert "worst row" in notices[0]
    assert "(label head: triton)" in notices[1]
    assert ("illegal" if ON_GPU else "SIGSEGV") in notices[1]
    (session,) = json.loads((tmp_path / "run" / "manifest.json").read_text())["sessions"]
    paths = session["sampler"]["paths"]
    assert (paths["self-test"], paths["SwiGLU"], paths["norm"]) == ("passed", "torch", "triton")

    monkeypatch.setenv("WINNOW_KERNELS", "0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    twins = winnow.run(PROBLEMS, out=tmp_path / "twins", in_process=True, **settings)
    found = winnow.Run(tmp_path / "run")
    for table, column in (("candidates", "text"), ("scores", "score")):
        ours, theirs = (
            run.table(table).sort_by("index")[column].to_pylist() for run in (found, twins)
        )
        assert ours == pytest.approx(theirs, abs=1e-3)


@pytest.fixture
def prove(tiny_model, own_memory, monkeypatch):
    """With trials whose results are given, each of which is listed as it runs."""

    def prove(results, model=None, precision=None):
        ran = []

        def run_trials(subject, known):
            ran.extend(name for name in results if name not in known)
            known |= {name: Result(results[name], "why") for name in ran}
            return True

        monkeypatch.setattr(selftest, "_run_trials", run_trials)
        folder = Path(model or tiny_model())
        return selftest.prove("sampler", folder, precision or Precision(), DEVICE), ran

    return prove


def test_a_result_is_remembered_for_its_shape_type_and_software(prove, tiny_model, monkeypatch):
    results = {"norm: triton": "failed", WHOLE["sampler"]: "passed"}
    assert prove(results)[1] == list(results)
    report, ran = prove(results, tiny_model(num_hidden_layers=1))
    assert (report.paths, ran) == ({"self-test": "passed", "norm": "torch"}, [])
    assert not switches.is_on("norm", "triton")
    assert prove(results, tiny_model(intermediate_size=128))[1]
    assert prove(results, precision=Precision(dtype="float16"))[1]
    monkeypatch.setattr(selftest, "software", lambda: {"driver": "newer"})
    assert prove(results)[1]


def test_what_may_pass_another_time_is_tried_again(prove):
    results = {"norm: triton": "passed", WHOLE["sampler"]: "passed", SPEED: "unknown"}
    assert prove(results)[0].slow == "why"
    report, ran = prove(results | {SPEED: "passed"})
    assert (report.slow, ran) == (None, [SPEED])


def test_a_cache_folder_that_cannot_be_written_costs_only_time(prove, tmp_path):
    (tmp_path / "cache").write_text("a file")
    for _ in range(2):
        assert prove({WHOLE["sampler"]: "passed"})[1]


def test_a_trial_that_hangs_is_ended_and_the_results_before_it_are_kept(monkeypatch):
    monkeypatch.setattr(selftest, "_TRIAL_SECONDS", 0.5)
    events = [{"running": "a"}, {"trial": "a", "result": ["passed", ""]}, {"running": "b"}]
    script = "".join(f"echo '{json.dumps(event)}'; " for event in events) + "exec sleep 60"
    results = {}
    with subprocess.Popen(["sh", "-c", script], stdout=subprocess.PIPE, bufsize=0) as process:
        assert selftest._follow(process, results) == ("b", True)
    assert results == {"a": Result("passed", "")}


@pytest.mark.gpu
@pytest.mark.parametrize("part", ["scorer", "sampler"])
@pytest.mark.parametrize("fp8", [False, True], ids=["bfloat16", "fp8"])
def test_every_path_passes_at_real_widths(own_memory, tmp_path, part, fp8):
    """Qwen2.5-1.5B's widths in bfloat16, and Qwen3-8B's with FP8 weights and an FP8 cache."""
    from safetensors.torch import save_file

    if fp8 and torch.cuda.get_device_capability() < (8, 9):
        pytest.skip("this GPU has no FP8")
    widths = (4096, 12288, 32, 8) if fp8 else (1536, 8960, 12, 2)
    names = ("hidden_size", "intermediate_size", "num_attention_heads", "num_key_value_heads")
    config = {
        "model_type": "qwen3" if fp8 else "qwen2",
        "num_hidden_layers": 28,
        "vocab_size": 151936,
    }
    (tmp_path / "config.json").write_text(
        json.dumps(config | dict(zip(names, widths, strict=True)))
    )
    own = "q_norm.weight" if fp8 else "q_proj.bias"  # the trials read only the tensors' names
    save_file(
        {f"model.layers.{n}.self_attn.{own}": torch.ones(1) for n in (0, 1)},
        tmp_path / "model.safetensors",
    )
    precision = Precision(quantization="fp8" if fp8 else None)
    report = selftest.prove(part, tmp_path, precision, DEVICE, fp8_cache=fp8 and part == "sampler")
    print(json.dumps(report.results, indent=1))
    faults = {name: r for name, r in report.results.items() if r.verdict not in ("passed", "unfit")}
    faults.pop(SPEED, None)  # other tests share the GPU
    assert (faults, len(report.results) > 12) == ({}, True)
