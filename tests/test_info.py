"""What `info` says of inputs, models and scores."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

import streampca
from streampca.cli.commands import as_text

MOVIE = np.random.default_rng(0).integers(0, 1000, (30, 4, 5), "i2")


@pytest.fixture(autouse=True)
def movie(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with h5py.File("day1.h5", "w") as file:
        dataset = file.create_dataset("movie", data=MOVIE, chunks=(1, 4, 5), compression="gzip")
        for axis, name in zip(dataset.dims, "tyx", strict=True):
            axis.label = name
        file["gain"] = np.ones(4, "f4")


def info(path, **options):
    facts = streampca.info(path, **options)
    assert json.loads(json.dumps(facts, allow_nan=False)) == facts
    return facts


def test_an_input_has_its_arrays_and_the_matrix_that_a_fit_would_see():
    facts = info(Path("day1.h5"))
    gain, movie = facts["arrays"]
    assert (facts["kind"], gain["shape"], gain["axes"], gain["chunks"]) == ("input", [4], [None], None)
    assert (movie["dataset"], movie["shape"], movie["dtype"]) == ("movie", [30, 4, 5], "int16")
    assert (movie["axes"], movie["chunks"]) == (["t", "y", "x"], [1, 4, 5])
    sizes = {"n_samples": 30, "n_features": 20}
    assert facts["matrix"] == {"dataset": "movie", "samples": ["t"], "features": ["y", "x"], **sizes}


def test_options_change_the_matrix():
    facts = info("day1.h5", dataset="movie", select=":,1:", features="time", bin=10, mask=None)
    assert [array["shape"] for array in facts["arrays"]] == [[30, 4, 5]]
    assert (facts["matrix"]["n_samples"], facts["matrix"]["n_features"]) == (15, 3)


def test_a_glob_and_raw_binary():
    for name in ("run10.bin", "run2.bin"):
        MOVIE.tofile(name)
    facts = info("run*.bin", raw="int16:-1,20")
    assert [array["name"] for array in facts["arrays"]] == ["run2.bin", "run10.bin"]
    assert facts["matrix"]["n_samples"] == 60


def test_what_a_fit_would_ask_is_reported_with_the_arrays():
    with h5py.File("day1.h5", "a") as file:
        file["other"] = MOVIE
    facts = info("day1.h5")
    assert len(facts["arrays"]) == 3
    assert "--dataset" in facts["problem"]
    facts = info("day1.h5", dataset="other")
    assert [array["shape"] for array in facts["arrays"]] == [[30, 4, 5]]
    assert "--time" in facts["problem"]


def test_no_data_is_read():
    with h5py.File("day1.h5", "a") as file:
        for frame in range(30):
            file["movie"].id.write_direct_chunk((frame, 0, 0), b"not gzip")
    assert info("day1.h5")["matrix"]["n_samples"] == 30


@pytest.mark.parametrize("scores", ["scores.zarr", "scores.h5"])
def test_a_model_and_its_scores(scores):
    pca = streampca.fit("day1.h5", "pca.zarr", scores=scores, n_components=3)
    model, found = info("pca.zarr"), info(scores)
    assert (model["kind"], model["n_samples"], model["n_features"], model["n_components"]) == ("model", 30, 20, 3)
    assert (model["solver"], model["passes"]) == (pca.solver_, pca.passes_)
    assert ["day1.h5" in name for name in model["inputs"]] == [True]
    assert (found["kind"], found["shape"], found["axes"]) == ("scores", [30, 3], ["t", "component"])
    assert found["state"] == model["state"]
    assert info("pca.zarr", dataset="components")["arrays"][0]["shape"] == [3, 4, 5]


def test_a_damaged_model_is_not_taken_for_an_input():
    streampca.fit("day1.h5", "pca.zarr")
    Path("pca.zarr/zarr.json").unlink()
    with pytest.raises(streampca.StreamPCAError, match="damaged"):
        info("pca.zarr")


@pytest.mark.parametrize(
    "path, options, words",
    [("absent.h5", {}, "no such file"), ("day1.h5", {"dataset": "absent"}, "movie"), ("day1.h5", {"bin": 0}, "bin")],
)
def test_what_cannot_be_described_is_an_error(path, options, words):
    with pytest.raises(streampca.StreamPCAError, match=words):
        info(path, **options)


def test_a_model_says_how_many_samples_of_batches_it_holds():
    rows = np.random.default_rng(0).standard_normal((7, 3000))
    streampca.PCA(2).partial_fit(rows[:4]).partial_fit(rows[4:].astype("f4")).save("wide.zarr")
    facts = info("wide.zarr")
    assert facts["held_samples"] == 7 and "7 samples from wide batches" in as_text(facts)
    streampca.PCA(2).partial_fit(rows[:, :5]).save("narrow.zarr")
    streampca.PCA(2).fit(rows).save("whole.zarr")
    for name in ("narrow.zarr", "whole.zarr"):
        assert not {"held_samples", "privacy"} & info(name).keys()


@pytest.mark.parametrize("name", ["covariance", "sketch", "held"])
def test_a_model_of_format_1_says_that_it_holds_a_sample_until_it_is_saved_again(name):
    shutil.unpack_archive(Path(__file__).parent / "fixtures" / "format-1" / f"{name}.zip", "unpacked")
    min(Path("unpacked").rglob("zarr.json"), key=lambda file: len(file.parts)).parent.rename("old.zarr")
    facts, pca = info("old.zarr"), streampca.load("old.zarr")
    rows = sum(len(rows) for rows, _ in pca.fitted_model.held)
    assert facts.get("held_samples", 0) == rows and bool(rows) == (name == "held") == ("batches" in facts["privacy"])
    assert "first row" in facts["privacy"] and ("latest rows" in facts["privacy"]) == (name == "sketch")
    pca.save("old.zarr")
    assert "first row" not in info("old.zarr").get("privacy", "")
