"""The solvers, one file each, and the states that they leave in a model.

Importing this package imports no solver, and not NumPy, so that the command line can list them at once.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from streampca.solvers.base import Solver

SOLVERS = {
    "covariance": "streampca.solvers.covariance",
    "gram": "streampca.solvers.gram",
    "krylov": "streampca.solvers.krylov",
    "sketch": "streampca.solvers.sketch",
    "dask-svd": "streampca.solvers.dask_svd",
}
"""Each solver's name, and the module that defines it as `SOLVER`. `auto` tries them in this order."""
FOR_BATCHES = "covariance"
"""What `auto` sums batches with."""


def find(name: str) -> "Solver":
    """The solver of this name."""
    solver: Solver = importlib.import_module(SOLVERS[name]).SOLVER
    return solver
