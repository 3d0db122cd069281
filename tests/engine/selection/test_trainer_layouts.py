"""Exports for LLaMA-Factory and axolotl."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import winnow
from students import QUESTION, made_up, save_run, save_student
from winnow.records import Candidate

TESTS = Path(__file__).parents[2]
PEERS = TESTS.parent / ".venv-trainers"
LAYOUTS = [(trainer, kind) for trainer in ("llama-factory", "axolotl") for kind in ("sft", "dpo")]


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")
    run = save_run(folder / "run", made_up())
    for trainer, kind in LAYOUTS:
        winnow.export(run, folder / f"{trainer}-{kind}", trainer=trainer, format=kind)
    return folder


@pytest.mark.parametrize(("trainer", "kind"), LAYOUTS)
def test_no_column_has_arrows_json_type_which_older_datasets_cannot_load(exports, trainer, kind):
    assert "json" not in str(pq.read_table(exports / f"{trainer}-{kind}/data").schema)


def test_their_own_code_trains_on_the_thinking_the_calls_and_the_answer(exports):
    if not (PEERS / "llamafactory").is_dir():
        pytest.skip("needs LLaMA-Factory and axolotl: run `make trainers`")
    save_student(exports / "student", "qwen2_5")
    path = os.pathsep.join(filter(None, [str(PEERS), os.environ.get("PYTHONPATH")]))
    offline = dict.fromkeys(["AXOLOTL_DO_NOT_TRACK", "DO_NOT_TRACK", "HF_HUB_OFFLINE"], "1")
    command = [sys.executable, TESTS / "dataset_peers.py", "learnt.json"]
    subprocess.run(
        command, cwd=exports, env=os.environ | offline | {"PYTHONPATH": path}, check=True
    )
    learnt = json.loads((exports / "learnt.json").read_text())
    for trainer, kind in LAYOUTS:
        texts = learnt[f"{trainer}-{kind}"]
        for fields, text in zip(made_up().values(), texts[:: 1 + (kind == "dpo")], strict=True):
            assert QUESTION not in text
            for turn in Candidate("", 0, **fields).whole_turns:
                codes = [json.dumps(c.code) if kind == "sft" else c.code for c in turn.tool_calls]
                times = 0 if turn.role == "tool" and kind == "sft" else 1
                for part in filter(None, [turn.reasoning, turn.content, *codes]):
                    assert text.count(part) == times, (trainer, kind, part, text)
