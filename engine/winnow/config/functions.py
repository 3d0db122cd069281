"""A Python function as the value of a setting whose flag takes module:function."""

import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any

from winnow.errors import InputError


class Function(str):
    """Reads as the function's name, so it is stored and shown as the flag's value would be."""

    call: Callable[..., Any]

    @classmethod
    def of(cls, function: Callable[..., Any]) -> "Function":
        named = function if hasattr(function, "__qualname__") else type(function)
        made = cls(f"{named.__module__}:{named.__qualname__}")
        made.call = function
        return made

    @cached_property
    def pickled(self) -> bytes:
        """By value where it can be, since a worker cannot import a notebook or a script."""
        import cloudpickle

        module = inspect.getmodule(self.call)
        if module is not None and module.__name__ in sys.modules:
            cloudpickle.register_pickle_by_value(module)
            try:
                with suppress(Exception):  # it may use a lock, say, that its module makes
                    return bytes(cloudpickle.dumps(self.call))
            finally:
                cloudpickle.unregister_pickle_by_value(module)
        try:
            return bytes(cloudpickle.dumps(self.call))
        except Exception as error:
            raise InputError(f"{self} runs in a worker, and cannot be pickled: {error}") from None

    def __reduce__(self) -> tuple[Any, ...]:
        return Function, (str(self),), {"pickled": self.pickled}
