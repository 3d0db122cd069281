import os

import pytest
import torch

GPU = pytest.mark.gpu


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=GPU)])
def device(request):
    """Where kernels run: in Triton's interpreter, or on a GPU."""
    pytest.importorskip("triton")
    if request.param == "cpu" and os.environ.get("TRITON_INTERPRET") != "1":
        pytest.skip("the interpreter is off where there is a GPU")
    torch.manual_seed(0)
    return torch.device(request.param)


@pytest.fixture(params=["float32", "float16", pytest.param("bfloat16", marks=GPU)])
def dtype(request):
    return getattr(torch, request.param)


@pytest.fixture
def randn(device, dtype):
    return lambda *shape: torch.randn(shape).to(device, dtype)


@pytest.fixture
def close(dtype):
    """Equal but for a few roundings in the type under test."""
    error = {torch.float32: 2e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}[dtype]
    return lambda found, expected: torch.testing.assert_close(
        found, expected, rtol=error, atol=error
    )


def pytest_collection_modifyitems(config, items):
    """The interpreter computes garbage in bfloat16, so that type is tested on a GPU alone."""

    def never(item):
        params = getattr(getattr(item, "callspec", None), "params", {})
        ours = item.path.parent.name == "kernels"
        return ours and (params.get("device"), params.get("dtype")) == ("cpu", "bfloat16")

    items[:] = [item for item in items if not never(item)]
