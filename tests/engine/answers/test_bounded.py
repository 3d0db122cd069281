"""Hostile responses get a verdict, wherever the checker is called from, and are never run."""

import asyncio
import multiprocessing
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from winnow import verify
from winnow.answers.guarded import GuardedFunction, WorkerError

# A hang fails by this limit. How soon a verdict comes is left to the benchmarks.
pytestmark = pytest.mark.timeout(300)

EXPLOSIVE = [
    "9^{9^{9^{9^9}}}",
    "(10^{9})!",
    "((100!)!)!",
    r"\binom{10^{12}}{10^{11}}",
    "(x^2+3x+1)^{50000}",
    "9^{9^{9^9}} - 9^{9^{9^8}}",
    r"\sin(10^{10^{10}})",
    "1e999999999999",
    "(" * 9000 + "1" + ")" * 9000,
    r"\frac{1}{" * 2000 + "2" + "}" * 2000,
    r"\sqrt" * 3000 + "2",
    "2^" * 5000 + "2",
    "3" + "!" * 5000,
    r"\pm 1" * 3000,
]
FILLERS = [
    "1", "9 ", "(", "{", "\\boxed{", "\\boxed{1}", "$", "\\[", "**", "answer is ", "#### 1\n",
    "<think>", "<answer>", "1,", "x+", "a", "e", "²", "答案是", "一", "\n", " ", "wait, ", "1 or ",
    "```python", "（舍去）", "1\n", ":\n1 x", "[asy]",
]  # fmt: skip


def explosive_verdicts():
    return [verify("7", rf"\boxed{{{text}}}", timeout=0.2).verdict for text in EXPLOSIVE]


def assert_none_passes(verdicts):
    assert len(verdicts) == len(EXPLOSIVE)
    assert set(verdicts) <= {"incorrect", "undecided", "no_answer"}


def test_from_the_main_thread_with_no_signal(monkeypatch):
    with monkeypatch.context() as patched:
        for name in ("signal", "alarm", "setitimer"):
            patched.delattr(signal, name)
        assert_none_passes(explosive_verdicts())


def test_from_threads():
    with ThreadPoolExecutor(4) as threads:
        for future in [threads.submit(explosive_verdicts) for _ in range(4)]:
            assert_none_passes(future.result())


def test_inside_an_event_loop():
    async def check():
        return explosive_verdicts()

    assert_none_passes(asyncio.run(check()))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_in_a_daemon_process():
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()

    def check():
        theirs.send(explosive_verdicts())

    daemon = context.Process(target=check, daemon=True)
    daemon.start()
    theirs.close()
    verdicts = ours.recv()
    daemon.join()
    assert_none_passes(verdicts)


@pytest.mark.parametrize("filler", FILLERS)
def test_long_responses(filler):
    megabyte, longest_parsed = (filler * (size // len(filler)) for size in (1_000_000, 19_000))
    for body in (megabyte, longest_parsed):
        for response in (body, f"\\boxed{{{body}}}", f"The answer is {body}."):
            assert not verify("7", response, timeout=0.2).correct


def test_an_answer_after_a_megabyte_is_found():
    assert verify("7", "We try 6, then 8. " * 60_000 + r"So \boxed{7}.").correct


def test_a_tower_is_wrong_for_an_ordinary_number_but_not_for_one_as_large():
    assert verify("7", r"\boxed{9^{9^{9^9}} + 1}").verdict == "incorrect"
    assert verify(r"2 \cdot 2^{70000}", r"\boxed{2^{70001}}").verdict != "incorrect"


def test_what_cannot_be_settled_is_undecided_and_not_wrong():
    check = verify("9^{9^{9^9}}", r"\boxed{3^{2 \cdot 9^{9^9}}}", timeout=0.2)
    assert (check.verdict, check.reason) == ("undecided", "too large to compare in time")


@pytest.mark.parametrize("form", [r"\boxed{%s}", "The answer is %s", "```python\n%s\n```"])
def test_nothing_is_executed(tmp_path, form):
    mark = tmp_path / "ran"
    for code in (f"open('{mark}', 'w')", f"__import__('os').mkdir('{mark}')"):
        assert not verify("1", form % code).correct
        assert not verify(code, r"\boxed{x}").correct
    assert not mark.exists()


def wait_until_gone(pid):
    try:
        while psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.02)
    except psutil.NoSuchProcess:
        pass


def test_a_worker_past_its_deadline_is_killed_and_replaced(tmp_path):
    (tmp_path / "tower.py").write_text(
        "import os\ndef f(n):\n    9**9**n\n    return os.getpid()\n"
    )
    guarded = GuardedFunction(f"{tmp_path}/tower.py:f", 1)
    first = guarded.call((1,), 60)
    with pytest.raises(WorkerError) as raised:
        guarded.call((10,), 0.1)
    assert raised.value.kind == "timeout"
    wait_until_gone(first)
    assert guarded.call((1,), 60) != first
    guarded.close()


def test_workers_die_with_a_killed_parent():
    script = (
        "import os; from winnow.answers.guarded import GuardedFunction;"
        "guarded = GuardedFunction('os:getpid');"
        "print(guarded.call((), 60), flush=True); os.kill(os.getpid(), 9)"
    )
    done = subprocess.run([sys.executable, "-c", script], stdout=subprocess.PIPE)
    assert done.returncode == -9
    wait_until_gone(int(done.stdout))


@pytest.mark.parametrize("union", [r"(0,5)\cup(2,9^{9^9})", r"(0,9^{9^9})\cup(2,3)"])
def test_equal_regions_with_an_end_too_large_to_order_are_not_called_different(union):
    assert verify(union, r"\boxed{(0,9^{9^9})}").verdict == "undecided"
