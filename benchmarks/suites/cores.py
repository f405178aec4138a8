"""How much of a fit holds the GIL, and how much is serial? `contenders/scaling.py` says what counts."""

from benchmarks.cases import Case
from benchmarks.contenders import scaling
from benchmarks.data.recording import Recording
from benchmarks.suites import workloads
from benchmarks.suites.rows import US, our, process_memory
from benchmarks.targets import exact, share_under

PERCENT = 3
FITS = {  # data, k and settings, as in the suites that time them
    "zarr": (workloads.TALL_ZARR, 50, {}),
    "hdf5": (workloads.TALL_HDF5, 50, {}),
    "gzip": (workloads.TALL_GZIP, 50, {}),
    "d1024": (workloads.EMBEDDINGS, 50, {}),
    "movie": (workloads.MOVIE, 50, {}),
    "cortex": (workloads.CORTEX, 50, {"memory": "900MB"}),
    "two-photon": (workloads.TWO_PHOTON, 100, {"memory": process_memory(4000)}),
    "group": (workloads.GROUP, 100, {"memory": process_memory(4000)}),
}


def cases(scale: float) -> list[Case]:
    return [_case(name, data.scaled(scale), k, settings) for name, (data, k, settings) in FITS.items()]


def _case(name: str, data: Recording, k: int, settings: dict[str, str]) -> Case:
    k = data.fitting_k(k)
    targets = [
        share_under("Work that holds the GIL", US, "gil", PERCENT),
        share_under("Work that is serial", US, "serial", PERCENT),
        exact(US),
    ]
    rows = [our(US, scaling.shares, data, k=k, warm_up=False, **settings)]
    return Case(name, f"{data}; k = {k}, one thread", rows, targets, once=True)
