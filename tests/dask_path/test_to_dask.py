"""`Source.to_dask` is the matrix that would be fitted."""

import itertools
import os
import pickle

import dask
import nibabel
import numpy as np
import pytest
from reading.plain import LAYOUTS, OPTIONS, compatible, make_case, random_names

import streampca
from dask_path.rig import recording, stored
from streampca.matrix.selection import View

ALL_LAYOUTS = list(itertools.chain(*LAYOUTS.values()))
SEEDS = int(os.environ.get("STREAMPCA_TEST_SEEDS", 2))


def to_dask(inputs, chunk_bytes=2**27, **options):
    with dask.config.set({"array.chunk-size": chunk_bytes}):
        return streampca.open(inputs, **options).to_dask()


def check(case, chunk_bytes, scheduler="threads"):
    array, expected = to_dask(case.inputs, chunk_bytes, **case.options), case.matrix
    assert array.shape == expected.shape
    blocks = dask.compute(*array.to_delayed().ravel(), scheduler=scheduler)
    assert [(block.shape, block.dtype) for block in blocks] == [
        (shape, array.dtype) for shape in itertools.product(*array.chunks)
    ]
    across = array.numblocks[1]
    found = np.block([list(blocks[start : start + across]) for start in range(0, len(blocks), across)])
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-9 * np.abs(expected).max())


@pytest.fixture
def values_read(monkeypatch):
    """How many values each read of an input has asked for."""
    sizes, read = [], View.read
    monkeypatch.setattr(View, "read", lambda view, box, out: sizes.append(out.size) or read(view, box, out))
    return sizes


@pytest.mark.parametrize("kind", LAYOUTS)
def test_each_option_alone(tmp_path, kind):
    rng = np.random.default_rng(len(kind))
    for name in OPTIONS:
        if layouts := [layout for layout in LAYOUTS[kind] if compatible([name], layout)]:
            check(make_case(rng, tmp_path / name.replace(":", ""), str(rng.choice(layouts)), [name]), 1000)


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("layout", ALL_LAYOUTS)
def test_options_combined(tmp_path, layout, seed):
    rng = np.random.default_rng([seed, ALL_LAYOUTS.index(layout)])
    case = make_case(rng, tmp_path, layout, random_names(rng, layout))
    for chunk_bytes in (int(rng.integers(100, 600)), int(rng.integers(600, 9000)), 2**27):
        check(case, chunk_bytes)


@pytest.mark.parametrize("scheduler", ["processes", "cluster"])
def test_other_processes_compute_it(request, tmp_path, scheduler):
    case = make_case(np.random.default_rng(0), tmp_path, "sSff", ["mask", "absent", "zscore"], runs=2, kind="h5")
    check(case, 2000, request.getfixturevalue("client") if scheduler == "cluster" else scheduler)


def test_it_gives_the_scores_of_a_model(tmp_path):
    values, mask = recording((30, 5, 6, 7)).T, np.random.default_rng(0).random((7, 6, 5)) < 0.7
    nibabel.save(nibabel.Nifti1Image(values, np.eye(4)), tmp_path / "a.nii.gz")
    source = streampca.open(tmp_path / "a.nii.gz", features="time", mask=mask, normalize="dff")
    pca = streampca.PCA(3).fit(source)
    scores = (to_dask(source, 4000) - pca.mean_) @ pca.components_.T
    np.testing.assert_allclose(scores.compute(), pca.transform(source)[mask], atol=1e-12)


@pytest.mark.parametrize(("dtype", "when_made"), [("float32", 600), ("int16", 0)])
@pytest.mark.parametrize(("options", "passes"), [({}, 1), ({"normalize": "demean"}, 2)])
def test_it_is_lazy_and_holds_no_values(tmp_path, values_read, dtype, when_made, options, passes):
    values = recording((2000, 20, 30)).astype(dtype)
    array = to_dask(stored(tmp_path / "a.zarr", values, (100, 20, 30)), 1_000_000, time=0, **options)
    assert sum(values_read) == when_made and len(pickle.dumps(array)) < 20_000 and array.npartitions > 1
    array.compute()
    assert sum(values_read) == when_made + passes * values.size


@pytest.mark.parametrize(
    ("stored_chunks", "chunk_shape"),
    [((30, 20, 30), (150, 600)), ((1000, 2, 5), (1000, 60)), ((400, 4, 30), (400, 240)), ((1000, 20, 1), (333, 600))],
)
def test_chunks_follow_the_file_s_unless_that_makes_them_too_large(tmp_path, stored_chunks, chunk_shape):
    array = to_dask(stored(tmp_path / "a.zarr", recording((1000, 20, 30)), stored_chunks), 800_000, time=0)
    assert array.chunksize == chunk_shape


@pytest.mark.parametrize("fault", [np.nan, np.inf])
@pytest.mark.parametrize("time_point", [0, 70])
@pytest.mark.parametrize("options", [{}, {"normalize": "zscore"}])
def test_what_a_fit_refuses_is_refused_in_the_same_words(tmp_path, fault, time_point, options):
    values = recording((100, 4, 5))
    values[time_point, 2, 3] = fault
    source = streampca.open(stored(tmp_path / "a.zarr", values, (10, 4, 5)), time=0, **options)
    with pytest.raises(streampca.DataError) as by_fit:
        streampca.PCA(2).fit(source)
    with pytest.raises(streampca.DataError) as by_dask:
        to_dask(source, 2000).compute()
    assert str(by_dask.value) == str(by_fit.value)


def test_a_gap_at_the_first_time_point_is_filled_and_masks_nothing():
    values = recording((50, 6))
    values[0, 2] = np.nan
    expected = np.where(np.isnan(values), np.nanmean(values, axis=0), values)
    np.testing.assert_allclose(to_dask(values, missing="mean").compute(), expected, rtol=1e-13)


def test_a_file_that_changes_gives_another_array_and_spoils_the_first(tmp_path):
    path = tmp_path / "a.npy"
    np.save(path, np.zeros((9, 4)))
    first = to_dask(path)
    np.save(path, np.ones((9, 4)))
    os.utime(path, ns=(0, 0))
    second = to_dask(path)
    assert first.name != second.name and second.sum().compute() == 36
    with pytest.raises(streampca.DataError, match=r"a\.npy has changed since its Dask array was made"):
        first.compute()


def test_an_iterator_is_refused():
    with pytest.raises(streampca.UsageError, match="an iterator has no known size"):
        to_dask(iter([np.eye(3)]))
