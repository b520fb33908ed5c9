"""Every refusal that streamreg makes, and the one warning it gives."""

import warnings

from streamreg.secrets import redact


class StreamregError(Exception):
    """Base of all refusals. The message names the cause and the remedy."""

    def __init__(self, message: str) -> None:
        # Any argument may be a connection string in the wrong place, and messages repeat their arguments.
        super().__init__(redact(message))


class UsageError(StreamregError):
    """An option is invalid, or the options cannot be combined."""


class FormulaError(UsageError):
    """The formula cannot be parsed."""


class SourceError(StreamregError):
    """The source cannot be opened or read."""


class DataError(StreamregError):
    """The rows cannot support the model."""


class LimitError(DataError):
    """The model is past a documented limit."""


class ConvergenceError(DataError):
    """An iterative fit has no finite solution, or did not reach it."""


class ModelFileError(StreamregError):
    """A saved model cannot be read, or does not match the request."""


class OutputError(StreamregError):
    """A result cannot be written."""


class StreamregWarning(UserWarning):
    """The result is right, and holds something that the caller should know about."""


def warn(message: str) -> None:
    """Give the warning at the user's own line."""
    import inspect  # slow to load, and --help comes through this module

    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("streamreg."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, StreamregWarning, stacklevel=level)
