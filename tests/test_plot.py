import matplotlib
import numpy as np
import pytest
import xarray
from matplotlib.colors import rgb_to_hsv
from matplotlib.figure import Figure

import streampca
from streampca import plot
from streampca.errors import DataError, UsageError
from streampca.figures import fields
from streampca.figures.style import percent


@pytest.fixture
def ax():
    return Figure().add_subplot()


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape)


def fitted(data, k=3, **options):
    pca = streampca.PCA(k)
    return pca, pca.fit_transform(streampca.open(data, **options))


def picture(ax):
    return np.ma.filled(ax.images[0].get_array().astype(float), np.nan)


def test_variance_figures_show_the_dense_spectrum(ax):
    data = noise(80, 6) * np.arange(1, 7)
    squares = np.linalg.svd(data - data.mean(0), compute_uv=False) ** 2
    pca, _ = fitted(data, 4)
    assert plot.scree(pca, ax=ax) is ax
    np.testing.assert_allclose(ax.lines[0].get_xydata().T, [[1, 2, 3, 4], 100 * squares[:4] / squares.sum()], rtol=1e-5)
    cumulative = plot.cumulative_variance(pca, ax=Figure().add_subplot()).lines[0].get_ydata()
    np.testing.assert_allclose(cumulative, 100 * squares.cumsum()[:4] / squares.sum(), rtol=1e-5)


def test_without_axes_pyplot_gets_a_new_figure():
    from matplotlib import pyplot

    ax = plot.scree(fitted(noise(20, 4))[0])
    assert ax.figure is pyplot.gcf()
    pyplot.close(ax.figure)


def test_masked_maps_keep_their_shape_across_blocks(ax, monkeypatch):
    monkeypatch.setattr(fields, "BLOCK_VALUES", 7)
    data, mask = noise(30, 9, 11), noise(9, 11) > -0.5
    pca, _ = fitted(data, time=0, mask=mask)
    np.testing.assert_array_equal(picture(plot.component(pca, 2, ax=ax)), pca.shaped_components_[1])
    mean = picture(plot.mean(pca, ax=Figure().add_subplot()))
    np.testing.assert_allclose(mean, np.where(mask, data.mean(0), np.nan), atol=1e-6)


def test_a_volume_is_a_montage_of_named_planes(ax):
    pca, _ = fitted(xarray.DataArray(noise(12, 2, 8, 6), dims=["time", "z", "y", "x"]))
    np.testing.assert_array_equal(picture(plot.component(pca, ax=ax)), np.hstack(pca.shaped_components_[0]))
    assert [text.get_text() for text in ax.texts] == ["z 0", "z 1"]


def test_a_large_image_is_averaged_over_its_kept_points(ax, monkeypatch):
    monkeypatch.setattr(fields, "BLOCK_VALUES", 5 * 1030)  # blocks that end inside a cell
    values = noise(600, 1029, 3)
    values[::2, ::3] = np.nan
    plot.score(fitted(noise(20, 4))[0], values, 3, ax=ax)
    np.testing.assert_allclose(picture(ax), np.nanmean(values[..., 2].reshape(300, 2, 343, 3), axis=(1, 3)), atol=1e-12)
    assert "means of 2 × 3" in ax.get_xlabel()


def test_a_long_trace_keeps_a_single_spike(ax):
    values = noise(100_000, 3)
    values[54_321, 0] = 500
    plot.score(fitted(noise(20, 4))[0], values, ax=ax)
    outline = ax.collections[0].get_paths()[0].vertices
    assert len(outline) < 5000
    np.testing.assert_array_equal(outline[outline[:, 1].argmax()], [54_300, 500])


def test_traces_use_the_time_coordinate_and_bars_the_column_names(ax):
    coords = {"time": ("time", np.arange(40) / 4, {"units": "s"}), "gene": ["a", "$b$", "c", "d"]}
    pca, values = fitted(xarray.DataArray(noise(40, 4), coords, ["time", "gene"]))
    plot.component(pca, ax=ax)
    assert [bar.get_height() for bar in ax.patches] == list(pca.components_[0])
    assert [(text.get_text(), text.get_parse_math()) for text in ax.get_xticklabels()][1] == ("$b$", False)

    pca, values = fitted(xarray.DataArray(noise(40, 4), coords, ["time", "gene"]), features="time")
    ax = plot.component(pca, ax=Figure().add_subplot())
    np.testing.assert_array_equal(ax.lines[0].get_xydata().T, [np.arange(40) / 4, pca.components_[0]])
    assert ax.get_xlabel() == "time (s)"
    assert len(plot.score(pca, values, ax=Figure().add_subplot()).patches) == 4


@pytest.mark.parametrize("latitudes", [np.linspace(-60, 60, 5), np.linspace(60, -60, 5)])
def test_north_is_up(ax, latitudes):
    data = xarray.DataArray(noise(9, 5, 8), {"lat": latitudes}, ["time", "lat", "lon"])
    plot.component(fitted(data)[0], ax=ax)
    assert ax.get_ylim() == (-75, 75)
    assert ax.images[0].get_extent()[3] == 1.25 * latitudes[0]


def test_density_counts_every_sample_and_leaves_out_a_far_outlier(ax, monkeypatch):
    monkeypatch.setattr(fields, "BLOCK_VALUES", 3000)
    values = noise(20_000, 3)
    values[:100], values[100, 2] = np.nan, 1e6
    plot.density(fitted(noise(20, 4))[0], values, 3, 1, ax=ax)
    counts, (*across, bottom, top) = np.nan_to_num(picture(ax)), ax.images[0].get_extent()
    expected = np.histogram2d(values[100:, 0], values[100:, 2], len(counts), [(bottom, top), across])[0]
    np.testing.assert_array_equal(counts, expected)
    assert counts.sum() == 19_899
    assert "19,900 samples" in ax.get_title()
    assert "1 outlier" in ax.get_xlabel()


def test_few_samples_are_drawn_as_points(ax):
    pca, values = fitted(noise(50, 4))
    np.testing.assert_array_equal(plot.density(pca, values, ax=ax).collections[0].get_offsets(), values[:, :2])


@pytest.mark.parametrize("settings", [{}, {"whiten": True}, {"standardize": True}, {"center": False}])
def test_a_flat_series_is_black_in_the_polar_map(ax, settings):
    data = 10 + noise(16, 6, 7) + np.sin(np.arange(16))[:, None, None]
    data[:, 2, 3] = 10
    pca = streampca.PCA(2, **settings)
    values = pca.fit_transform(streampca.open(data, time=0, features="time", normalize="dff"))
    colours = picture(plot.polar_map(pca, values, ax=ax))
    assert np.argwhere(colours[..., :3].max(-1) == 0).tolist() == [[2, 3]]


def test_the_wheel_is_the_key_to_the_polar_map(ax):
    values = np.array([[[1, 0], [0, 1]], [[-1, 0], [0, -1.0]]])
    colours = picture(plot.polar_map(fitted(noise(20, 4), 2)[0], values, ax=ax))
    np.testing.assert_allclose(rgb_to_hsv(colours[..., :3] / 255)[..., 0], [[0, 0.25], [0.5, 0.75]], atol=0.01)
    wheel = ax.child_axes[0]
    assert wheel.images[0].origin == "lower"
    key, middle = picture(wheel), len(picture(wheel)) // 2
    np.testing.assert_allclose([[key[middle, -1], key[-1, middle]], [key[middle, 0], key[0, middle]]], colours, atol=1)


def test_by_direction_the_sides_of_the_zebrafish_differ_and_by_time_they_do_not(reference):
    def gap(**options):
        """The angle between the hues of the two sides, in the upper plane."""
        pca, values = fitted(reference / "zebrafish.h5", features="time", normalize="dff", **options)
        hue, _, brightness = np.moveaxis(
            rgb_to_hsv(picture(plot.polar_map(pca, values, ax=Figure().add_subplot()))[..., :3] / 255), -1, 0
        )
        arrows = brightness**2 * np.exp(2j * np.pi * hue)
        return abs(np.angle(arrows[:, 76:114].sum() / arrows[:, 114:].sum(), deg=True))

    assert gap(bin=20) > 60  # as from red to yellow
    assert gap(period=20) < 20


def test_names_are_not_given_to_tex(ax):
    data = xarray.DataArray(noise(9, 5, 8), dims=["time", r"$\nope$", "a_b\n魚"])
    with matplotlib.rc_context({"text.usetex": True}):
        plot.component(fitted(data)[0], ax=(ax := Figure().add_subplot()))
    assert (ax.get_ylabel(), ax.get_xlabel()) == (r"$\nope$ (index)", r"a_b\n\u9b5a (index)")
    assert not any(text.get_usetex() or text.get_parse_math() for text in (ax.xaxis.label, ax.yaxis.label))


def test_what_cannot_be_drawn_is_refused(ax):
    pca, values = fitted(noise(20, 4))
    for number in (0, 4, 1.5):
        with pytest.raises(UsageError, match="numbered from 1 to 3"):
            plot.component(pca, number, ax=ax)
    with pytest.raises(UsageError, match="two axes of space"):
        plot.polar_map(pca, values, ax=ax)
    with pytest.raises(DataError, match=r"shape \(20, 2\)"):
        plot.score(pca, values[:, :2], ax=ax)


@pytest.mark.parametrize(("share", "text"), [(0.5321, "53.2%"), (0.99996, "99.996%"), (1 + 1e-15, "100%"), (0, "0%")])
def test_a_share_short_of_all_is_not_rounded_to_all(share, text):
    assert percent(share) == text
