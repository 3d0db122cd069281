import functools
import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["WINNOW_SELF_TEST"] = "0"  # it has tests of its own, and would run for each tiny shape
if not shutil.which("nvidia-smi"):
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it once, and transformers imports Triton
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not shutil.which("nvidia-smi"):
        pytest.skip("needs an NVIDIA GPU")
    if item.get_closest_marker("vllm") and not importlib.util.find_spec("vllm"):
        pytest.skip("needs vLLM")


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("needs the public data sets in ../shared/data")
    return SHARED_DATA


@pytest.fixture(scope="session")
def isolation():
    """For tests that run code in the sandbox. Bubblewrap itself says whether it can work here."""
    trial = ["bwrap", "--unshare-all", "--cap-add", "CAP_SYS_ADMIN", "--ro-bind", "/", "/"]
    trial += ["unshare", "--mount", "--net", "true"]
    if not shutil.which("bwrap") or subprocess.run(trial, capture_output=True).returncode:
        pytest.skip("needs bubblewrap, and user namespaces")


@pytest.fixture(scope="session")
def smollm():
    """The folder of a real small chat model."""
    from huggingface_hub import snapshot_download

    try:
        return snapshot_download(
            "HuggingFaceTB/SmolLM2-135M-Instruct",
            allow_patterns=["*.json", "*.safetensors", "*.txt"],
        )
    except OSError as error:
        pytest.skip(f"SmolLM2 cannot be downloaded: {error}")


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """tiny_model("qwen3", num_hidden_layers=1) is the folder of a tiny random checkpoint."""
    from tiny import save_checkpoint

    @functools.cache
    def make(family="llama", **config):
        return str(save_checkpoint(tmp_path_factory.mktemp(family), family, **config))

    return make


@pytest.fixture
def take_the_kernels(monkeypatch):
    """Call it, and a CPU runs the kernels in Triton's interpreter. It gives those launched."""
    interpreter = pytest.importorskip("triton.runtime.interpreter")
    if os.environ.get("TRITON_INTERPRET") != "1":
        pytest.skip("the interpreter is off where there is a GPU")

    def take(run=True):
        launched, launch = [], interpreter.GridExecutor.__call__

        def noting(executor, *arguments, **keywords):
            launched.append(executor.fn.__name__)
            if run:
                launch(executor, *arguments, **keywords)

        monkeypatch.setattr(interpreter.GridExecutor, "__call__", noting)
        monkeypatch.setenv("WINNOW_KERNELS", "cpu")
        return launched

    return take


@pytest.fixture(scope="session")
def cli():
    """cli("run", ...) runs the real command, and checks its exit code unless `code` is None."""

    def run(*arguments, code=0, **keywords):
        command = [sys.executable, "-m", "winnow_serving.cli", *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, **keywords)
        assert "Traceback" not in done.stderr, done.stderr
        assert code is None or done.returncode == code, done.stderr
        return done

    return run
