"""dask-svd keeps singular values that squaring would lose."""

import dask.array
import numpy as np
import pytest
from oracle import assert_exact

import streampca
from dask_path.rig import cutting_into, recording, stored
from streampca import PCA
from streampca.formats.binary.compressed import CompressedArray

TRUTH = np.logspace(0, -12, 25)


def steep(samples, features):
    """A centred matrix with the singular values `TRUTH`."""
    random = np.random.default_rng(0)
    left = np.linalg.qr(np.column_stack([np.ones(samples), random.standard_normal((samples, len(TRUTH)))]))[0][:, 1:]
    return (left * TRUTH) @ np.linalg.qr(random.standard_normal((features, len(TRUTH))))[0].T


def assert_every_digit(pca):
    assert pca.solver_ == "dask-svd"
    np.testing.assert_allclose(pca.singular_values_, TRUTH, rtol=0, atol=1e-14)


@pytest.fixture
def decomposed(monkeypatch):
    """The arrays that Dask's SVD is given."""
    blocks, svd = [], dask.array.linalg.svd
    monkeypatch.setattr(dask.array.linalg, "svd", lambda block, **how: blocks.append(block) or svd(block, **how))
    return blocks


@pytest.mark.parametrize(
    ("chunks", "center"), [((9000, 30), False), ((700, 30), True), ((9000, 4), True), ((2001, 13), True)]
)
@pytest.mark.parametrize("side", ["tall", "wide"])
def test_any_chunking(tmp_path, few_tasks, decomposed, side, chunks, center):
    values, chunks = (steep(9000, 30), chunks) if side == "tall" else (steep(30, 9000), chunks[::-1])
    pca = PCA(25, solver="dask-svd", center=center).fit(stored(tmp_path / "a.zarr", values, chunks))
    assert_every_digit(pca)
    assert_exact(pca, values)
    assert sum(len(block) for block in decomposed) >= 9000


def test_one_svd_takes_many_blocks(tmp_path, tune, decomposed):
    tune(scheduler=cutting_into(12), tile_bytes=4096)
    assert_every_digit(
        PCA(25, solver="dask-svd", threads=1).fit(stored(tmp_path / "a.zarr", steep(12_000, 25), (1000, 25)))
    )
    assert len(decomposed) == 1 and decomposed[0].npartitions > 12


@pytest.mark.parametrize("threads", [1, 2])
def test_features_of_very_different_sizes_standardized_repeat_to_the_bit(tmp_path, two_waves, threads):
    values, weights = (recording((6000, 20)) + 1e6) * np.logspace(-12, 12, 20), np.arange(6000) % 3
    path = stored(tmp_path / "a.zarr", values, (100, 20))
    pca = PCA(4, solver="dask-svd", standardize=True, threads=threads)
    first = pca.fit(path, sample_weight=weights).components_
    assert_exact(pca, values, weights)
    np.testing.assert_array_equal(pca.fit(path, sample_weight=weights).components_, first)


def test_a_compressed_stream_is_inflated_once(tmp_path, tune, monkeypatch):
    tune(scheduler=cutting_into(150), tile_bytes=4096)
    np.savez_compressed(tmp_path / "a.npz", steep(9000, 30))
    source, starts, resume = streampca.open(tmp_path / "a.npz"), [], CompressedArray._resume
    monkeypatch.setattr(CompressedArray, "_resume", lambda array, start: starts.append(start) or resume(array, start))
    assert_every_digit(PCA(25, solver="dask-svd", threads=1).fit(source))
    assert len(starts) > 100 and starts == sorted(starts)


def test_a_small_batch_makes_no_graph(decomposed):
    values = recording((200, 30))
    assert_exact(PCA(4, solver="dask-svd").partial_fit(values), values)
    assert not decomposed


def test_the_cluster_runs_the_svd_under_readable_names(rig, client, two_waves, tmp_path):
    def finished():
        return {name: prefix.state_counts["memory"] for name, prefix in rig.cluster.scheduler.task_prefixes.items()}

    before = finished()
    assert_every_digit(
        PCA(25, solver="dask-svd", client=client).fit(stored(tmp_path / "a.zarr", steep(9000, 30), (900, 30)))
    )
    names = {name for name, count in finished().items() if count > before.get(name, 0)}
    assert names >= {"streampca-blocks", "streampca-rows", "qr", "svd", "streampca-factor", "streampca-merge"}


@pytest.mark.parametrize("where", ["here", "cluster"])
@pytest.mark.parametrize("shape", [(9000, 30), (30, 9000)])
def test_after_an_update_and_a_merge(request, tmp_path, shape, where):
    run = {"client": request.getfixturevalue("client")} if where == "cluster" else {}
    paths = [stored(tmp_path / f"{n}.zarr", part, (3000, 3000)) for n, part in enumerate(np.split(steep(*shape), 3))]
    first, second = tmp_path / "first.zarr", tmp_path / "second.zarr"
    streampca.fit(paths[0], first, n_components=5, solver="dask-svd", **run)
    streampca.fit(paths[2], second, n_components=5, solver="dask-svd", **run)
    streampca.update(first, paths[1], **run)
    assert_every_digit(streampca.merge([first, second], tmp_path / "all.zarr", n_components=25, **run))
    assert_every_digit(streampca.update(first, paths[2], n_components=25, **run).pca)


def test_batches():
    pca = PCA(25, solver="dask-svd")
    for batch in np.array_split(steep(9000, 30), [1, 20, 5000]):
        pca.partial_fit(batch)
    assert_every_digit(pca)
