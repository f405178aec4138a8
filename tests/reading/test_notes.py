"""What the summary says about the data."""

import re

import numpy as np
import pytest

import streampca


def notes(data, solver="auto", **options):
    summary = streampca.PCA(2, solver=solver).fit(streampca.open(data, **options)).summary()
    return re.findall("^note: (.*)", summary, re.MULTILINE)


@pytest.mark.parametrize("staging", [None, "none"])
@pytest.mark.parametrize("solver", ["covariance", "gram", "krylov"])
@pytest.mark.parametrize("samples", ["0", "1,2"])
def test_masked_constant_and_undivided_series_are_counted_once(rng, cut, samples, solver, staging):
    movie = rng.uniform(1, 2, (12, 4, 5))
    movie[:, :2, 0], movie[:, 1, 1:4], movie[:, 3, 3] = 0, 7, np.nan
    if staging:
        cut(staging)
    found = notes(movie, solver, time=0, samples=samples, mask=[[0], [1], [1], [1]], normalize="dff")
    assert found[:2] == ["6 series masked", "4 series constant"] and len(found) == 3
    assert found[2].startswith(
        "1 series divided by zero and set to 0: the first is [:, 1, 0] (time, axis_1, axis_2) of"
    )


def test_masked_series_are_not_counted_as_undivided_where_time_shares_its_side(rng):
    movie = rng.uniform(1, 2, (12, 4, 5))
    movie[:, :2, 0] = 0
    found = notes(movie, time=0, samples="0,2", mask=[[0], [1], [1], [1]], normalize="dff")
    assert found[1].startswith("1 series divided by zero and set to 0: the first is [:, 1, 0]")


def test_ordinary_data_gets_no_note(rng):
    assert notes([rng.normal(size=(50, 400)) for _ in range(3)]) == []


@pytest.mark.parametrize("solver", ["covariance", "gram"])
@pytest.mark.parametrize("samples", ["0", "1"])
def test_a_few_dark_series_under_dff_are_pointed_out(rng, cut, samples, solver):
    movie = rng.normal(size=(12, 330)) + 100
    movie[:, 7] += 0.01 - movie[:, 7].mean()
    cut(lines=50)
    (note,) = notes(movie, solver, time=0, samples=samples, normalize="dff")
    assert re.match("just 1 of 330 .* holds 100% of the variance.*dff:DARK", note)


def test_the_same_values_in_two_files_are_pointed_out(tmp_path, rng):
    values = rng.normal(size=(9, 3))
    for name in "ab":
        np.save(tmp_path / f"{name}.npy", values)
    assert re.fullmatch(".*a.npy and .*b.npy hold the same values.*", *notes(tmp_path / "*.npy"))
