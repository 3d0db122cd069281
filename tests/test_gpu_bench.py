"""bench/gpu.py's bookkeeping. `.ci/run` rehearses its real steps."""

import json

import gpu
import gpu_report
import harness
from gpu_steps import Step, in_runs, steps

STEPS = [
    Step("quick", 5, "builtins.dict", {"tokens/s": 3.0}),
    Step("raises", 5, "json.loads", {"s": "{"}),
    Step("dies", 5, "os._exit", {"status": 9}),
    Step("hangs", 0.2, "signal.pause"),
    Step("lacks", 1, "builtins.dict", needs="no_such_module"),
    Step("too long for now", 99, "builtins.dict", {"tokens/s": 1.0}),
]


def test_each_step_is_kept_as_it_ends_and_a_second_call_goes_on(tmp_path):
    assert not gpu.run(STEPS, {"steps": {}}, tmp_path, seconds=90)
    first = gpu.read(tmp_path / "results.json")
    statuses = {name: step["status"] for name, step in first["steps"].items()}
    assert statuses == {"quick": "done", "lacks": "skipped"} | dict.fromkeys(
        ("raises", "dies", "hangs"), "failed"
    )
    assert "JSONDecodeError" in (tmp_path / "log.txt").read_text()

    (elsewhere := tmp_path / "fresh").mkdir()
    assert gpu.run(STEPS, gpu.read(tmp_path / "results.json"), elsewhere, seconds=200)
    second = json.loads((elsewhere / "results.json").read_text())["steps"]
    assert second["too long for now"]["result"] == {"tokens/s": 1.0}
    assert all(second[name] == first["steps"][name] for name in ("quick", "raises", "hangs"))


def test_every_step_that_has_a_target_meets_its_peer_in_the_report():
    figures = ("tokens/s", "sampled tokens/s", "kept/s", "candidates/s", gpu_report.REPLAYED_DRAFTS)
    result = dict.fromkeys((*figures, "candidates/s at the matrix rate"), 2.0)
    names = {step.name for step in steps(False)}
    rows = gpu_report.ratios({"steps": {name: {"result": result} for name in names}})
    in_ratios = {row["workload"] for row in rows}
    in_ratios |= {f"{row['workload'].split(':')[0]}: {row['against']}" for row in rows}
    assert names - in_ratios == {
        "tests",
        "kernels",
        "think 8B: vLLM, FP8 cache",
    }
    assert [row["ratio"] for row in rows if "for free" in row["against"]] == [
        "0.50x in its first run"
    ]


def test_a_ratio_has_its_spread_and_a_lead_inside_it_is_a_tie():
    names = [step.name for step in in_runs(steps(False)) if step.name.startswith("job 1.5B")]
    ours = dict(zip([name for name in names if "fixed N" in name], (3.0, 2.0, 5.0), strict=True))
    found = {name: {"result": {"kept/s": ours.get(name, 1.0)}} for name in names}
    fixed, _ = gpu_report.ratios({"steps": found})
    assert (fixed["ratio"], fixed["runs"]) == ("3.00x (2.00 to 5.00)", 3)
    assert harness.ratio([1.2, 0.9, 1.1], [1, 1, 1]) == "1.10x (0.90 to 1.20), a tie"
    assert harness.ratio([2, 2], [1, 1]) == "needs 3 runs"
