"""Wide data with the spectra of real recordings, against peers that hold it all in RAM."""

from benchmarks.cases import Case, Row
from benchmarks.contenders import ours, peers
from benchmarks.data.realistic import GroupFmri, TwoPhoton
from benchmarks.data.recording import Recording
from benchmarks.suites.rows import ARPACK, GRAM, US, our, peer, process_memory
from benchmarks.suites.workloads import GROUP, TWO_PHOTON
from benchmarks.targets import all_exact, faster, faster_than_exact_peers, peak_under, within

ROOMY, TIGHT = 4000, 600
"""Budgets in MB, for the whole process."""
US_TIGHT = f"{US} in {TIGHT} MB"
PROPACK = "SciPy PROPACK, in RAM"
DEFAULT = "scikit-learn's default PCA, in RAM"
# Other shapes and seeds, to show whether a gain holds on data that it was not tuned to.
OTHER_TWO_PHOTON = TwoPhoton((4500, 200, 288), "int16", "hdf5", (1, 200, 288), largest_k=100, seed=101)
OTHER_GROUP = GroupFmri((9000, 20_484), "float32", "npy", parts=(1,) * 10, largest_k=100, seed=102)


def cases(scale: float) -> list[Case]:
    movie = TWO_PHOTON.scaled(scale)
    return [
        _against_arpack("movie-k20", movie, 20, lead=2),
        _against_arpack("movie-k100", movie, 100, lead=3, beats_default=True),
        _against_gram("movie-k500", movie, 500, lead=1.6),
        _against_arpack("group-k100", GROUP.scaled(scale), 100, lead=3, beats_default=True),
        _against_arpack("other-movie", OTHER_TWO_PHOTON.scaled(scale), 100, lead=3, alone=True),
        _against_arpack("other-group", OTHER_GROUP.scaled(scale), 100, lead=3, alone=True),
    ]


def _against_arpack(
    name: str, data: Recording, k: int, lead: float, *, beats_default: bool = False, alone: bool = False
) -> Case:
    k = data.fitting_k(k)
    rows = [
        our(US, ours.fit, data, k=k, memory=process_memory(ROOMY)),
        our(US_TIGHT, ours.fit, data, k=k, memory=process_memory(TIGHT)),
        *_truncated_peers(data, k)[: 1 if alone else None],
    ]
    targets = [faster(US, ARPACK, lead), *[faster(US, DEFAULT, 1)] * beats_default, within(US_TIGHT, US, 1.4)]
    targets += [peak_under(US, ROOMY), peak_under(US_TIGHT, TIGHT), all_exact(rows)]
    return Case(name, f"{data}; k = {k}", rows, targets)


def _against_gram(name: str, data: Recording, k: int, lead: float) -> Case:
    k = data.fitting_k(k)
    rows = [
        our(US, ours.fit, data, k=k, memory=process_memory(ROOMY)),
        peer(GRAM, peers.numpy_gram, data, k=k),
        peer(f"{GRAM}, float32", peers.numpy_gram, data, k=k, dtype="float32"),
        *_truncated_peers(data, k, races=GRAM),
    ]
    targets = [faster(US, GRAM, lead), faster_than_exact_peers(US, rows, lead), peak_under(US, ROOMY), all_exact(rows)]
    return Case(name, f"{data}; k = {k}", rows, targets)


def _truncated_peers(data: Recording, k: int, races: str | None = None) -> list[Row]:
    return [
        peer(ARPACK, peers.sklearn_pca, data, k=k, races=races, solver="arpack"),
        peer(PROPACK, peers.scipy_propack, data, k=k, races=races),
        peer(DEFAULT, peers.sklearn_pca, data, k=k, races=races),
    ]
