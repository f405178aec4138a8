import h5py
import numpy as np
import pytest
from matplotlib.colors import rgb_to_hsv
from matplotlib.figure import Figure

import streampca
from streampca import plot
from streampca.errors import OutputExistsError
from streampca.jobs.synthetic_fish import make_fish


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo") / "new"
    assert streampca.demo(folder) == folder / "report.html"
    return folder


def test_the_recording_and_the_report_say_that_they_are_synthetic(folder):
    assert "<h1>Demo: a synthetic" in (folder / "report.html").read_text()
    with h5py.File(folder / "synthetic-fish.h5") as file:
        assert "synthetic" in file.attrs["streampca"]


def test_the_model_is_the_dense_answer(folder):
    with h5py.File(folder / "synthetic-fish.h5") as file:
        series = file["recording"][:].reshape(12, 20, -1).mean(axis=1).T
    change = series / series.mean(axis=1, keepdims=True) - 1
    variances = np.linalg.svd(change - change.mean(0), compute_uv=False) ** 2 / (len(change) - 1)
    np.testing.assert_allclose(streampca.load(folder / "pca.zarr").explained_variance_, variances[:4], rtol=1e-6)


def test_the_polar_map_recovers_the_preferred_directions(folder):
    ax = plot.polar_map(streampca.load(folder / "pca.zarr"), folder / "scores.zarr", ax=Figure().add_subplot())
    hue, _, brightness = np.moveaxis(rgb_to_hsv(ax.images[0].get_array()[..., :3] / 255), -1, 0)
    fish = make_fish()
    tuned = fish.tuning * fish.response > 0.15
    assert len(set(fish.preferred[tuned] // (np.pi / 6))) == 12

    def worst_error(handedness):
        """The components fix directions only up to a rotation and a reflection."""
        gaps = np.exp(1j * (2 * np.pi * hue - handedness * fish.preferred))[tuned]
        return np.abs(np.angle(gaps / gaps.mean(), deg=True)).max()

    assert min(worst_error(1), worst_error(-1)) < 15  # half the step between directions
    assert brightness[tuned].min() > 2 * np.quantile(brightness[fish.tuning == 0], 0.99)


def test_a_second_run_needs_overwrite(folder):
    before = {path: path.stat().st_mtime_ns for path in folder.iterdir()}
    with pytest.raises(OutputExistsError, match="--force"):
        streampca.demo(folder)
    assert before == {path: path.stat().st_mtime_ns for path in folder.iterdir()}
    assert streampca.demo(folder, overwrite=True).stat().st_mtime_ns > before[folder / "report.html"]


def test_a_recording_of_the_user_is_never_replaced(tmp_path):
    with h5py.File(tmp_path / "synthetic-fish.h5", "w") as file:
        file["mine"] = [1]
    with pytest.raises(OutputExistsError, match="did not write"):
        streampca.demo(tmp_path, overwrite=True)
    with pytest.raises(OutputExistsError, match="is a file"):
        streampca.demo(tmp_path / "synthetic-fish.h5", overwrite=True)
    assert [path.name for path in tmp_path.iterdir()] == ["synthetic-fish.h5"]
