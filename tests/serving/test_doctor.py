import json
from unittest.mock import Mock

import pytest
import torch
from click.testing import CliRunner

from scoring_oracle import model_for
from winnow_serving.cli.doctor import command


def doctor(*arguments):
    return CliRunner().invoke(command, arguments, catch_exceptions=False).stdout


@pytest.fixture(autouse=True)
def sandbox_only_where_asked(request, monkeypatch):
    if "isolation" not in request.fixturenames:  # it takes seconds to start
        monkeypatch.setattr("winnow.tools.sandbox.launch.shutil", Mock(which=lambda *_, **__: None))


def test_the_sandbox_is_tried(isolation):
    state, *walls = json.loads(doctor("--json"))["sandbox"].values()
    assert state.startswith("ready") and walls == ["confined"] * 4


def test_devices_versions_and_ops():
    lines = [" ".join(line.split()) for line in doctor().splitlines()]
    assert {"devices", "versions", "ops"} < set(lines)
    assert any(line.startswith(f"torch {torch.__version__.split('+')[0]}") for line in lines)
    assert any(line.startswith("tree attention ") for line in lines)
    assert any("unavailable" in line and "apt install bubblewrap" in line for line in lines)


@pytest.mark.parametrize("readout", ["critic", "outcome", "steps", "logprob"])
def test_a_critic_is_scored_both_ways(tiny_model, readout):
    folder = model_for(tiny_model, "qwen3", readout)
    arguments = ["--critic", folder, "--readout", readout, "--dtype", "float32"]
    critic = json.loads(doctor(*arguments, "--json"))["critic"]
    assert len(set(critic["packed"])) > 3
    assert critic["packed"] == pytest.approx(critic["transformers"], abs=1e-4)
    assert critic["largest_difference"] < 1e-4


def test_a_real_difference_shows(tiny_model):
    printed = doctor("--critic", tiny_model(), "--quantization", "fp8")
    assert float(printed.split("largest difference")[1]) > 1e-3


def test_a_model_that_only_transformers_runs(tiny_model):
    printed = doctor("--critic", tiny_model("gemma2"))
    assert "the architecture gemma2" in printed
    assert "largest difference" not in printed


def test_a_missing_critic(cli):
    done = cli("doctor", "--critic", "./missing", code=2)
    assert (done.stdout, done.stderr) == ("", "error: model './missing': no such folder\n")
