"""The same fold on dask.distributed, with worker processes on this machine."""

from dataclasses import replace

from benchmarks.cases import Case
from benchmarks.contenders import cluster, ours
from benchmarks.suites.rows import our, peer
from benchmarks.suites.workloads import TALL_ZARR
from benchmarks.targets import all_exact, faster, within

TWO, ONE, THREADS = "two workers", "one worker", "two threads"
TENTH = "two workers, a tenth of the data"
DASK_ML = "dask-ml PCA, exact"


def cases(scale: float) -> list[Case]:
    data = TALL_ZARR.scaled(scale)
    rows = [
        our(TWO, cluster.fit, data, workers=2),
        our(ONE, cluster.fit, data, workers=1),
        our(THREADS, ours.fit, data, threads=2),
        our(TENTH, cluster.fit, data.tenth(), workers=2),
        peer(DASK_ML, cluster.dask_ml_pca, data, workers=2),
    ]
    targets = [faster(TWO, DASK_ML, 8), within(TWO, THREADS, 1.3), faster(TWO, ONE, 1.7)]
    targets += [within(TWO, TENTH, 1.2, "peak"), all_exact(rows)]

    crumbs = replace(data, format="hdf5", chunks=(20, 240))
    crumb_rows = [our(TWO, cluster.fit, crumbs, workers=2), our(THREADS, ours.fit, crumbs, threads=2)]
    crumb_title = f"{crumbs}: {-(-crumbs.shape[0] // 20):,} of them; k = 50"
    return [
        Case("zarr", f"{data}; k = 50", rows, targets),
        # A scheduler swamped by a task for each chunk would fall far behind the threads.
        Case("many-chunks", crumb_title, crumb_rows, [within(TWO, THREADS, 2), all_exact(crumb_rows)]),
    ]
