"""What the jobs on stored models share."""

from collections.abc import Mapping
from typing import Any

from streampca.pca import PCA, RUN


def split_keywords(keywords: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those that say how a job runs, where they are given; and the rest, which are reading options."""
    run = {name: keywords[name] for name in RUN if keywords.get(name) is not None}
    return run, {name: value for name, value in keywords.items() if name not in RUN}


def retune(pca: PCA, n_components: Any, solver: str | None) -> PCA:
    """`...` and None leave the parameter as it is."""
    if n_components is not ...:
        pca.n_components = n_components
    if solver is not None:
        pca.solver = solver
    return pca
