"""Every kernel compiles well for each GPU, none of which need be there."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import winnow_kernels

SOURCES = Path(winnow_kernels.__file__).parent.glob("*.py")
KERNELS = {name for file in SOURCES for name in re.findall(r"def (\w+_kernel)\(", file.read_text())}
SHARED_MEMORY = {80: 163 << 10, 89: 99 << 10, 90: 227 << 10, 100: 227 << 10, 120: 99 << 10}
FP8_ONLY = {"_quantize_kernel", "_swiglu_fp8_kernel"}
HOT = {"_persistent_kernel", "_tile_kernel", "_tree_kernel", "_paged_kernel", "_totals_kernel"}
HOT |= {"_blocks_kernel", "_norm_kernel", "_rotary_kernel", "_swiglu_kernel", "_sample_kernel"}


@pytest.mark.parametrize("capability", SHARED_MEMORY)
def test_every_kernel_compiles_fits_and_neither_spills_nor_serialises(capability):
    pytest.importorskip("triton")
    command = [sys.executable, Path(__file__).with_name("compile_kernels.py"), str(capability)]
    environment = os.environ | {"TRITON_INTERPRET": "0"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    compiled, limit = json.loads(done.stdout), SHARED_MEMORY[capability]

    # Where shared memory is scarce, the largest tiles drop out, and the op's other ways run.
    fitting = [(name, log) for name, shared, log in compiled if shared <= limit]
    assert len(fitting) == len(compiled) or limit < 100 << 10
    missing = FP8_ONLY if capability < 89 else set()
    missing = missing | (set() if capability in (90, 100) else {"_persistent_kernel"})
    assert {name for name, _ in fitting} == KERNELS - missing

    spills = [(name, re.search(r"(\d+) bytes spill stores", log)) for name, log in fitting]
    assert {name for name, found in spills if found} >= HOT - missing  # the log was read
    assert [
        (name, found[0]) for name, found in spills if name in HOT and found and int(found[1])
    ] == []
    assert [
        name for name, log in fitting if "are serialized" in log
    ] == []  # ptxas's C7510 to C7515
