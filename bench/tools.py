"""The sandbox beside a Jupyter kernel for each sample. The peer needs `pip install ipykernel`."""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from itertools import count, pairwise

import psutil

import winnow
from api_server import ApiServer, Body
from harness import Row, publish, timed
from winnow.config.tools import ToolConfig
from winnow.tools.runner import CallRunner, Calls
from winnow.tools.transcript import call_with

Cell = Callable[[str], str]  # one sample's interpreter

FIRST = "import sympy\nx = sympy.Symbol('x')\nprint(sympy.solve(x**2 - 5*x + 6))", "[2, 3]"
LATER = "print(6 * 7)", "42"


def sandboxes(stack: ExitStack) -> Callable[[], Cell]:
    runner = stack.enter_context(closing(CallRunner(ToolConfig(tools="python"))))
    tickets = count()

    def new() -> Cell:
        session = next(tickets)

        def run(code: str) -> str:
            call = call_with({"code": code})
            runner.submit(session, Calls(session, 0, (call,)))
            [(_, [turn])] = runner.collect(60)
            return turn.content

        return run

    return new


def kernels(stack: ExitStack) -> Callable[[], Cell]:
    from jupyter_client.manager import KernelManager

    folder = stack.enter_context(tempfile.TemporaryDirectory())
    numbers = count()

    def new() -> Cell:
        # Over Unix sockets, its faster transport, and with no history written to disk.
        manager = KernelManager(transport="ipc", ip=f"{folder}/{next(numbers)}")
        environment = os.environ | {"IPYTHONDIR": folder, "OMP_NUM_THREADS": "1"}
        manager.start_kernel(extra_arguments=["--HistoryManager.enabled=False"], env=environment)
        stack.callback(manager.shutdown_kernel, now=True)
        client = manager.client()
        client.start_channels()
        stack.callback(client.stop_channels)
        client.wait_for_ready(60)

        def run(code: str) -> str:
            said: list[str] = []
            client.execute_interactive(
                code, output_hook=lambda message: said.append(message["content"].get("text", ""))
            )
            return "".join(said).strip()

        return run

    return new


def milliseconds(cell: Callable[[], str], expected: str) -> float:
    seconds, output = timed(cell)
    assert output == expected, output
    return 1000 * seconds


def measure(name: str, start: Callable[[ExitStack], Callable[[], Cell]], samples: int) -> Row:
    with ExitStack() as stack:
        start_up, new = timed(lambda: start(stack))
        cells: list[Cell] = []

        def first() -> str:
            cells.append(new())
            return cells[-1](FIRST[0])

        firsts = [milliseconds(first, FIRST[1]) for _ in range(samples)]
        laters = [milliseconds(partial(cell, LATER[0]), LATER[1]) for cell in cells * 4]
        time.sleep(0.5)
        held = [one.memory_full_info().pss for one in psutil.Process().children(recursive=True)]
    return {
        "interpreters": name,
        "measured on": samples,
        "start-up, once (s)": round(start_up, 1),
        "first call (ms)": statistics.median(firsts),
        "slowest first call (ms)": max(firsts),
        "later call (ms)": statistics.median(laters),
        "idle, each (MB)": sum(held) / samples / 1e6,
        "256 idle (GB)": sum(held) / samples * 256 / 1e9,
    }


def turn_of_a_job(calls: int = 60) -> float:
    """Milliseconds from one request of a sample to its next, with a model that answers at once."""
    call = call_with({"code": LATER[0]})

    def reply(body: Body) -> Body:
        outputs = [turn["content"] for turn in body["messages"] if turn["role"] == "tool"]
        assert set(outputs) <= {LATER[1]}
        return {"content": "", "tool_calls": [call.as_message(call.arguments)]}

    with ApiServer(reply) as server, tempfile.TemporaryDirectory() as out:
        settings = {"model": "m", "base_url": server.url, "max_tool_calls": calls}
        winnow.run([{"problem": "?"}], out=out, n=1, tools="python", **settings)
    return 1000 * statistics.median(b.at - a.at for a, b in pairwise(server.arrivals))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kernels", type=int, default=24, help="Jupyter kernels to start")
    options = parser.parse_args()
    ours = measure("winnow's sandbox", sandboxes, 256)
    peer = measure("a Jupyter kernel each", kernels, options.kernels)
    publish(
        "tools",
        "The sandbox",
        """Interpreters are made one after another. A first call is timed from the request for an
        interpreter to the output of a cell that imports sympy and solves a quadratic; a later call
        prints a product. Both are medians, as the sandbox's worker sees them. Memory is the
        proportional set size of all the processes, with bubblewrap and the fork server, and
        without the kernel's own tables. Jupyter runs with no isolation, and its memory for 256 is
        scaled from the kernels that were started.""",
        [ours, peer],
        note=f"""In a whole job, with a model on loopback that answers at once, a turn and its
        call take {turn_of_a_job():.0f} ms.""",
    )


if __name__ == "__main__":
    main()
