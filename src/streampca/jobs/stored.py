"""What the jobs on stored models share."""

from typing import Any

from streampca.pca import PCA


def retune(pca: PCA, n_components: Any, solver: str | None) -> PCA:
    """`...` and None leave the parameter as it is."""
    if n_components is not ...:
        pca.n_components = n_components
    if solver is not None:
        pca.solver = solver
    return pca
