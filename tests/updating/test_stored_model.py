"""The model on disk: what others can read of it, and what every later version must."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from updating.lab import contents, fit, recording, write

import streampca
from streampca import PCA
from streampca.errors import InputNotFoundError, StoreError
from streampca.store.schema import describe_model

MANUAL = Path(__file__).parents[2] / "docs" / "model-format.md"
MOVIE, MASK = recording(30, (3, 4)), np.arange(12).reshape(3, 4) % 5 > 0


def documented_scores():
    """The function that the manual gives."""
    blocks = [block.partition("```")[0] for block in MANUAL.read_text().split("```python\n")]
    exec(next(block for block in blocks if "def scores(" in block), names := {})
    return names["scores"]


@pytest.mark.parametrize("center", [True, False])
@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("whiten", [True, False])
def test_the_manuals_formula_gives_the_scores_from_the_public_nodes(center, standardize, whiten):
    movie = MOVIE.copy()
    movie[:, 1, 2] = 7
    source = streampca.open(movie, time=0, mask=MASK, feature_weights=np.arange(1, 5) if whiten else None)
    pca = PCA(3, center=center, standardize=standardize, whiten=whiten).fit(source)
    pca.save("m.zarr")
    shutil.rmtree("m.zarr/state")
    later = recording(5, (3, 4), seed=1)
    found = documented_scores()(xr.open_zarr("m.zarr"), later)
    np.testing.assert_allclose(found, pca.transform(later), rtol=1e-9, atol=1e-9)


def test_xarray_sees_the_nodes_and_the_inputs_coordinates():
    labelled = xr.DataArray(MOVIE, dims=("time", "y", "x"), coords={"x": ("x", [2.5, 3, 4, 8], {"units": "mm"})})
    pca = PCA(2, standardize=True).fit(streampca.open(labelled, mask=MASK))
    pca.save("m.zarr")
    model = xr.open_zarr("m.zarr")
    assert model.components.dims == ("component", "y", "x") and model.component.values.tolist() == [1, 2]
    assert model.x.values.tolist() == [2.5, 3, 4, 8] and model.x.units == "mm"
    np.testing.assert_array_equal(model.components, pca.shaped_components_)
    np.testing.assert_array_equal(model.components.notnull().all("component"), pca.feature_mask_)
    for name in ("explained_variance", "explained_variance_ratio", "explained_variance_error", "singular_values"):
        np.testing.assert_array_equal(model[name], getattr(pca, f"{name}_"))
    for node, name in {"feature_mean": "mean_", "feature_variance": "var_", "feature_scale": "scale_"}.items():
        np.testing.assert_array_equal(model[node].values[MASK], getattr(pca, name))
    attrs = model.attrs["streampca"]
    assert (attrs["format"], attrs["n_samples"], attrs["settings"]["standardize"]) == (2, 30, True)
    assert (pca.n_features_in_, describe_model("m.zarr")["n_features"]) == (12, MASK.sum())


@pytest.mark.parametrize("solver", ["covariance", "gram", "sketch", "dask-svd"])
def test_a_loaded_model_is_saved_with_the_same_bytes(solver):
    fit(write("a.npy", MOVIE), solver=solver, time=0, mask=MASK, feature_weights=np.arange(1, 5))
    before = contents("m.zarr")
    streampca.load("m.zarr").save("m.zarr")
    assert contents("m.zarr") == before


def test_update_refuses_a_model_that_is_missing_damaged_or_newer():
    with pytest.raises(InputNotFoundError, match="does not exist"):
        streampca.update("nowhere/m.zarr")
    fit(write("a.npy", MOVIE), time=0)
    next(path for path in Path("m.zarr/state/values").rglob("*") if path.is_file() and path.suffix != ".json").unlink()
    with pytest.raises(StoreError, match="damaged"):
        streampca.update("m.zarr")
    root = json.loads(Path("m.zarr/zarr.json").read_text())
    root["attributes"]["streampca"]["format"] = 3
    Path("m.zarr/zarr.json").write_text(json.dumps(root))
    with pytest.raises(StoreError, match=r"format 3.*upgrade"):
        streampca.update("m.zarr")
