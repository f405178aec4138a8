"""dask-svd keeps singular values that squaring would lose."""

import dask.array
import numpy as np
import pytest
from oracle import assert_exact

import streampca
from dask_path.rig import stored
from streampca import PCA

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
    """The blocks that Dask's SVD is given."""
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
    assert sum(len(block) for block in decomposed) >= 8000


def test_blocks_that_dask_itself_cuts_up(decomposed):
    assert_every_digit(PCA(25, solver="dask-svd", threads=1).fit(steep(50_000, 25)))
    assert max(block.npartitions for block in decomposed) > 1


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
