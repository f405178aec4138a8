"""Real recordings, against answers that were computed without streampca."""

import json
import re
import shlex

import h5py
import numpy as np
import pytest
import xarray

import streampca
from streampca.cli import main

CASES = {
    "zebrafish voxels, raw": ["4,762 series constant"],
    "zebrafish frames": ["4,762 series constant"],
    "zebrafish dff": ["4,762 series constant"],
    "zebrafish by time": None,
    "zebrafish by direction": None,
    "zebrafish tiffs": None,
    "mouse pixels": [],
    "mouse frames": ["66 series constant"],
    "mouse frames, dff": ["66 series constant", "series divided by zero", "just . of 4,096 series hold"],
    "haxby": ["270 series masked", "about 7[7-9]% of the variance lies between the runs' means"],
    "haxby demeaned": ["270 series masked"],
    "haxby z-scored": ["270 series masked"],
}
"""With the notes that each should get, where those are known."""


@pytest.fixture
def answers(reference, monkeypatch):
    monkeypatch.chdir(reference)
    return json.loads((reference / "answers.json").read_text())


def test_every_answer_is_a_case(answers):
    assert answers.keys() == CASES.keys()


@pytest.mark.parametrize("case", CASES)
def test_the_command_line_gives_the_answer(tmp_path, capsys, answers, case):
    answer, model = answers[case], tmp_path / "pca.zarr"
    assert main(["fit", *shlex.split(answer["arguments"]), "-k", "5", "-o", str(model)]) == 0
    pca = streampca.load(model)
    assert (pca.n_samples_seen_, pca.components_.shape[1]) == (answer["n_samples"], answer["n_features"])
    np.testing.assert_allclose(pca.explained_variance_, answer["explained_variance"], rtol=1e-6)
    np.testing.assert_allclose(pca.explained_variance_ / pca.explained_variance_ratio_, answer["total_variance"], 1e-6)
    notes = re.findall("note: (.*)", "".join(capsys.readouterr()))
    if CASES[case] is not None:
        assert len(notes) == len(CASES[case]) and all(map(re.search, CASES[case], notes)), notes


def test_the_zebrafish_gives_maps_that_xarray_opens(tmp_path, reference):
    fish, model, scores = reference / "zebrafish.h5", tmp_path / "pca.zarr", tmp_path / "scores.zarr"
    assert main(["fit", str(fish), "--features", "time", "-k", "5", "-o", str(model), "--scores", str(scores)]) == 0
    maps, stored = xarray.open_zarr(scores).scores, xarray.open_zarr(model)
    assert (maps.dims, maps.shape) == (("z", "y", "x", "component"), (2, 87, 76, 5))
    with h5py.File(fish) as file:
        (movie,) = (np.moveaxis(array[...], 0, -1) for array in file.values())
    np.testing.assert_allclose(maps, (movie - stored.feature_mean.values) @ stored.components.values.T, atol=1e-8)


@pytest.mark.parametrize(
    ("name", "eigenvalues", "first", "count", "explained"),
    [
        ("correlated", [1.94345403, 0.13820481], [0.68915649, 0.72461254], 1, 0.933608329586),
        ("random", [1.4204546, 0.99521397], [-0.2522559, 0.96766056], 1, 0.588017172066),
        ("threeD", [614.46863537, 349.47737219, 5.85043581], [0.23952078, 0.61699931, 0.74962768], 2, 0.993967356912),
        ("ramp", [128, 0, 0, 0], [0.5, 0.5, 0.5, 0.5], 1, 1),
    ],
)
def test_the_published_answers_of_the_course(reference, name, eigenvalues, first, count, explained):
    pca = streampca.PCA(ddof=0).fit(streampca.open(reference / "course_gaussians.npz", dataset=name))
    np.testing.assert_allclose(pca.explained_variance_, eigenvalues[: pca.n_components_], atol=1e-7)
    np.testing.assert_allclose(pca.components_[0], first, atol=1e-7)
    assert pca.explained_variance_ratio_[:count].sum() == pytest.approx(explained, abs=1e-11)
