"""Each op's share of its roofline. The benchmark itself is in `roofline.py`."""

import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path

if __name__ == "__main__":
    import roofline

    roofline.main()
else:
    # transformers imports a package called `kernels`, which this file hides from every script in
    # this folder. Hand over to it.
    elsewhere = [p for p in sys.path if Path(p).resolve() != Path(__file__).resolve().parent]
    if (spec := PathFinder.find_spec(__name__, elsewhere)) and spec.loader:
        sys.modules[__name__] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules[__name__])
