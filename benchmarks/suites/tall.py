"""Many samples of few features, with default settings, against every peer."""

from benchmarks.cases import Case
from benchmarks.contenders import floors, ours, peers
from benchmarks.data.recording import Recording
from benchmarks.suites.rows import FLOOR, INCREMENTAL, NUMPY_LOOP, US, floor, our, peer
from benchmarks.suites.workloads import EMBEDDINGS, TALL_GZIP, TALL_HDF5, TALL_ZARR
from benchmarks.targets import exact, faster, faster_than_exact_peers, peak_under


def cases(scale: float) -> list[Case]:
    return [
        _case("zarr", TALL_ZARR.scaled(scale), lead=2.5),
        _case("hdf5", TALL_HDF5.scaled(scale), lead=2.5),
        _case("gzip", TALL_GZIP.scaled(scale), lead=2.5),
        _case("d1024", EMBEDDINGS.scaled(scale), lead=2),
    ]


def _case(name: str, data: Recording, lead: float) -> Case:
    rows = [
        our(US, ours.fit, data),
        floor(FLOOR, floors.covariance, data),
        peer("scikit-learn-intelex IncrementalPCA, float64", peers.intelex_incremental, data),
        peer(NUMPY_LOOP, peers.numpy_loop, data),
        peer("Dask covariance", peers.dask_covariance, data),
        peer("scikit-learn PCA, in RAM", peers.sklearn_pca, data),
        peer(INCREMENTAL, peers.sklearn_incremental, data, rows=32_768),
        peer("dask-ml PCA, exact", peers.dask_ml_pca, data),
    ]
    targets = [faster_than_exact_peers(US, rows, lead), faster(US, INCREMENTAL, 20), peak_under(US, 300), exact(US)]
    return Case(name, f"{data}; k = 50", rows, targets)
