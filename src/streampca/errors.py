"""The exceptions. Each message gives the file, the place, the cause and the remedy."""

import importlib
from types import ModuleType


class StreamPCAError(Exception):
    """Base of every error that streampca raises on purpose."""


class UsageError(StreamPCAError, ValueError):
    """An option is nonsense, or one that is needed was not given."""


class DataError(StreamPCAError, ValueError):
    """An input is damaged, ambiguous, or does not match the other inputs or the model."""


class InputNotFoundError(DataError, FileNotFoundError):
    """An input or a model does not exist."""


class BudgetError(StreamPCAError, MemoryError):
    """The job does not fit in the memory budget."""


class AccuracyError(StreamPCAError, ArithmeticError):
    """The answer cannot be given to the promised accuracy."""


class StoreError(StreamPCAError, OSError):
    """A model or an output cannot be read or written."""


class OutputExistsError(StoreError, FileExistsError):
    """The output exists and may not be replaced."""


class NotFittedError(StreamPCAError, ValueError, AttributeError):
    """A result was asked of a model that has seen no data."""


class MissingExtraError(StreamPCAError, ImportError):
    """An optional dependency is not installed."""


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or name the command that installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"this needs {module}, which is not installed: run `pip install '.[{extra}]'` in the streampca checkout"
        ) from error
