"""Exact principal component analysis of arrays larger than RAM.

Each name is imported when it is first used, so importing the package does not even import NumPy.
"""

import importlib
from typing import TYPE_CHECKING

from streampca.errors import (
    AccuracyError,
    BudgetError,
    DataError,
    InputNotFoundError,
    MissingExtraError,
    NotFittedError,
    OutputExistsError,
    StoreError,
    StreamPCAError,
    UsageError,
)
from streampca.version import __version__

if TYPE_CHECKING:
    from streampca import plot as plot
    from streampca import sklearn as sklearn
    from streampca.jobs.demo import demo
    from streampca.jobs.export import export
    from streampca.jobs.fit import fit
    from streampca.jobs.info import info
    from streampca.jobs.merge import merge
    from streampca.jobs.report import report
    from streampca.jobs.transform import reconstruct, transform
    from streampca.jobs.update import update, watch
    from streampca.matrix.source import Source, open
    from streampca.pca import PCA, load

__all__ = [
    "PCA",
    "AccuracyError",
    "BudgetError",
    "DataError",
    "InputNotFoundError",
    "MissingExtraError",
    "NotFittedError",
    "OutputExistsError",
    "Source",
    "StoreError",
    "StreamPCAError",
    "UsageError",
    "__version__",
    "demo",
    "export",
    "fit",
    "info",
    "load",
    "merge",
    "open",
    "reconstruct",
    "report",
    "transform",
    "update",
    "watch",
]

_HOMES = {
    "PCA": "pca",
    "Source": "matrix.source",
    "demo": "jobs.demo",
    "export": "jobs.export",
    "fit": "jobs.fit",
    "info": "jobs.info",
    "load": "pca",
    "merge": "jobs.merge",
    "open": "matrix.source",
    "reconstruct": "jobs.transform",
    "report": "jobs.report",
    "transform": "jobs.transform",
    "update": "jobs.update",
    "watch": "jobs.update",
}
_NEED_AN_EXTRA = ("plot", "sklearn")  # not listed, so that walking the package's names never fails


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:  # or type checkers would accept any misspelt name

    def __getattr__(name: str) -> object:
        if name in _NEED_AN_EXTRA:
            return importlib.import_module(f"streampca.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'streampca' has no attribute {name!r}")
        return getattr(importlib.import_module(f"streampca.{_HOMES[name]}"), name)
