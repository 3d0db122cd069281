"""Why an answer is given up on, and the allowance that bounds work in the caller's process."""


class Unreadable(Exception):
    """The text is not in the grammar. It can still equal the same text."""


class TooLarge(Exception):
    """Going on would take too long or too much memory."""


class Budget:
    """Work left, in units of roughly 10 microseconds.

    It counts steps, not seconds, so that a verdict does not depend on the machine's load.
    """

    def __init__(self, units: int = 15_000) -> None:
        self._left = units

    def spend(self, units: int) -> None:
        self._left -= units
        if self._left < 0:
            raise TooLarge
