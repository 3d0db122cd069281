"""Write bench/README.md from the results that the benchmarks have published."""

import json
from pathlib import Path

from harness import RESULTS, markdown

PAGE = Path(__file__).with_name("README.md")
MARK = "<!-- The rest is written by bench/tables.py. -->"
ORDER = [
    "gpu",
    "job",
    "sample",
    "drafts",
    "self",
    "think",
    "score",
    "kernels",
    "check",
    "overlap",
    "adaptive",
    "driver",
    "mirror",
    "scale",
    "judge",
    "serve",
    "tools",
]


def section(path: Path) -> str:
    result = json.loads(path.read_text())
    ran = f"`{result['command']}`, on {result['machine']}."
    tables = map(markdown, result["tables"])
    parts = [f"## {result['title']}", result["method"], ran, *tables, result["note"]]
    return "\n\n".join(filter(None, parts))


def page() -> str:
    def place(path: Path) -> tuple[int, str]:
        name = path.stem.split("-")[0]
        return ORDER.index(name) if name in ORDER else len(ORDER), path.stem

    head = PAGE.read_text().partition(MARK)[0] + MARK
    return "\n\n".join([head, *map(section, sorted(RESULTS.glob("*.json"), key=place))]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
