"""Too many features for a covariance."""

from benchmarks.cases import Case
from benchmarks.contenders import floors, ours, peers
from benchmarks.data.recording import Recording
from benchmarks.suites.rows import ARPACK, FLOOR, GRAM, INCREMENTAL, US, floor, our, peer
from benchmarks.suites.workloads import CORTEX, MOVIE
from benchmarks.targets import exact, faster, peak_under, within

SKETCH = "streampca sketch"
SUBSPACE = "NumPy subspace iteration"
RANDOMIZED = "scikit-learn randomized PCA, in RAM"


def cases(scale: float) -> list[Case]:
    return [_movie(MOVIE.scaled(scale)), _cortex(CORTEX.scaled(scale))]


def _movie(data: Recording) -> Case:
    rows = [
        our(US, ours.fit, data),
        our(SKETCH, ours.fit, data, solver="sketch"),
        floor(FLOOR, floors.gram, data),
        peer(GRAM, peers.numpy_gram, data),
        peer(ARPACK, peers.sklearn_pca, data, solver="arpack"),
        peer(INCREMENTAL, peers.sklearn_incremental, data, rows=150),
    ]
    targets = [
        faster(US, GRAM, 2),
        faster(US, INCREMENTAL, 12),
        exact(US),
        faster(SKETCH, INCREMENTAL, 12),
        within(SKETCH, INCREMENTAL, 0.01, "error"),
    ]
    return Case("movie", f"{data}; k = 50", rows, targets)


def _cortex(data: Recording) -> Case:
    rows = [
        # In Python the budget bounds what the call adds, so this leaves room for the interpreter within 1 GB.
        our(US, ours.fit, data, memory="900MB"),
        floor(f"{FLOOR}, one pass", floors.krylov_pass, data),
        peer(SUBSPACE, peers.numpy_subspace, data),
        peer(ARPACK, peers.sklearn_pca, data, solver="arpack"),
        peer(RANDOMIZED, peers.sklearn_pca, data, solver="randomized"),
    ]
    targets = [faster(US, SUBSPACE, 3), faster(US, RANDOMIZED, 1), peak_under(US, 1000), exact(US)]
    return Case("cortex", f"{data}; k = 50, inside 1 GB", rows, targets)
