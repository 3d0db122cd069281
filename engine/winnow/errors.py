"""Errors that reach the user as one clear line. Each holds only its message, so it pickles."""


class WinnowError(Exception):
    """Something stopped the work. The message says what, and what to do about it."""


class InputError(WinnowError, ValueError):
    """A file, model or setting that the user gave cannot be used."""


class EngineDied(WinnowError):
    """A stage's engine is gone though its process lives. A fresh worker can redo the work."""


class BackendFailed(WinnowError):
    """A backend cannot run this model here, though another may. A fresh worker would not help."""


class BudgetSpent(WinnowError):
    """The user's limit on money or tokens is reached. With a higher one, the job resumes."""
