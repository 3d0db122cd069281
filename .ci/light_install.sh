#!/usr/bin/env bash
# The manual's command for the checker and rewards alone, in an empty environment.
set -euo pipefail
cd "$(dirname "$0")/.."
unset PYTHONPATH
home=$(mktemp -d)
trap 'rm -rf "$home"' EXIT
"${PYTHON:-python3}" -m venv "$home/env"
export PATH="$home/env/bin:$PATH" PIP_QUIET=1 PIP_DISABLE_PIP_VERSION_CHECK=1

eval "$(grep '^pip install ' docs/endpoint.md)"

cd "$home"
python - <<'PYTHON'
from importlib.metadata import distributions

import winnow
from winnow.rewards import accuracy_reward, compute_score

installed = {one.name for one in distributions()} - {"pip", "setuptools"}
assert installed == {"winnow", "mpmath"}, installed
assert winnow.verify("0.5", r"\boxed{\frac12}").correct
assert winnow.verify("(x+1)^{10}", r"\boxed{(x^2+2x+1)^5}").correct  # this one needs mpmath
assert winnow.vote([r"\boxed{2}", r"\boxed{2.0}", r"\boxed{3}"]).answer == "2"
assert compute_score("math", r"<think>3?</think> \boxed{4}", "4") == 1
assert accuracy_reward(["2 + 2?"] * 2, [r"\boxed{4}", r"\boxed{5}"], answer=["4"] * 2) == [1, 0]
print("the light install works")
PYTHON
