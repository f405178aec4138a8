"""An unlucky user gets the right answer, or one quick message."""

import os
import shlex
import tracemalloc

import h5py
import numpy as np
import pytest
import tifffile
import zarr
from oracle import assert_exact

import streampca
from streampca import PCA, DataError, UsageError
from streampca.cli import main

ROWS = np.random.default_rng(0).normal(size=(40, 6)).astype("f4")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(path, rows):
    match path.rsplit(".")[-1].lower():
        case "npy":
            with open(path, "wb") as file:
                np.save(file, rows)
        case "h5":
            with h5py.File(path, "w") as file:
                file.create_dataset("données", data=rows, chunks=(8, 6))
        case "zarr":
            zarr.create_array(zarr.storage.LocalStore(path), data=rows, chunks=(8, 6), overwrite=True)
        case "tif":
            tifffile.imwrite(path, rows.reshape(-1, 2, 3), photometric="minisblack", metadata={"axes": "TYX"})
    return path


def claiming(path, length):
    """`ROWS`, under a header that claims `length` rows."""
    if path.endswith(".zarr"):
        zarr.create_array(path, shape=(length, 6), dtype="f4", chunks=(10**5, 6))[:40] = ROWS
    else:
        with h5py.File(path, "w") as file:
            file.create_dataset("data", (length, 6), "f4", chunks=(10**5, 6))[:40] = ROWS
    return path


@pytest.mark.parametrize("name", ["a [2] {x}.NPY", "B %s é.H5", "C #1%20.ZARR", "T[1]*.TIF"])
def test_any_name_serves_for_an_input_a_model_and_scores(name):
    os.mkdir("d [1] é")
    path, model = write(f"d [1] é/{name}", ROWS), "d [1] é/pca [é].ZARR"
    assert main(["fit", path, "-o", model, "--scores", "d [1] é/s *.H5"]) == 0
    assert not streampca.update(model).changed
    assert_exact(streampca.load(model), ROWS)


def test_a_thousand_files():
    rows = np.random.default_rng(1).normal(size=(1000, 2, 3))
    for number, part in enumerate(rows):
        np.save(f"run{number}.npy", part)
    pca = streampca.fit("run*.npy", "pca.zarr", scores="scores.npy")
    assert_exact(pca, rows.reshape(-1, 3))
    np.testing.assert_allclose(np.load("scores.npy"), pca.transform(rows.reshape(-1, 3)), atol=1e-12)


def test_a_tilde_is_the_home_folder_for_outputs_too(tmp_path, monkeypatch):
    (home := tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(home))
    write("home/a.tif", ROWS[:20])
    streampca.fit("~/*.tif", "~/pca.zarr", scores="~/scores.h5")
    write("home/b.tif", ROWS[20:])
    streampca.export("~/pca.zarr", "~/maps.nii")
    assert streampca.info("~/scores.h5")["kind"] == "scores"
    assert_exact(streampca.update("~/pca.zarr").pca, ROWS)
    streampca.load("~/pca.zarr").save(home / "pca.zarr")
    with pytest.raises(streampca.OutputExistsError, match="never replaced"):
        streampca.transform("~/pca.zarr", "~/a.tif", "~/pca.zarr", overwrite=True)
    assert os.listdir() == ["home"]


@pytest.mark.parametrize("path", [None, 5, b"pca.zarr", "a\0b", ROWS], ids=type)
def test_what_is_no_path_is_a_usage_error(path):
    for call in (PCA().fit(ROWS).save, streampca.load, streampca.update, lambda out: streampca.fit(ROWS, out)):
        with pytest.raises(UsageError, match="path"):
            call(path)


def test_an_endless_wait_is_a_usage_error():
    streampca.fit(write("a.npy", ROWS), "pca.zarr")
    assert main(shlex.split("update pca.zarr --watch 1e300")) == 2


@pytest.mark.parametrize("name", ["a.zarr", "a.h5"])
@pytest.mark.parametrize("length", [10**9, 10**12, 10**15])
@pytest.mark.parametrize("rule", ["error", "skip"])
def test_a_long_unwritten_stretch_is_refused_in_little_memory(name, length, rule):
    claiming(name, length)
    tracemalloc.start()
    try:
        with pytest.raises(DataError, match="written"):
            streampca.open(name, unwritten=rule)
        assert tracemalloc.get_traced_memory()[1] < 200e6
    finally:
        tracemalloc.stop()
    assert "written" in streampca.info(name)["problem"]


@pytest.mark.parametrize("name", ["a.zarr", "a.h5"])
@pytest.mark.parametrize("length", [10**12, 10**15])
def test_terabytes_of_the_fill_value_are_not_read(name, length):
    with pytest.raises(DataError, match="claims the shape"):
        streampca.open(claiming(name, length), unwritten="fill")
    assert_exact(streampca.fit(name, "pca.zarr", unwritten="fill", select=":40"), ROWS)


def test_the_written_part_of_a_long_array_can_be_selected():
    assert_exact(streampca.fit(claiming("a.h5", 10**11), "pca.zarr", select=":40"), ROWS)
    source = streampca.open("a.h5", select="1:300000:7", unwritten="skip")
    assert PCA().fit(source).n_samples_seen_ == len(range(1, 10**5, 7))


@pytest.mark.parametrize("name", ["a.npy", "a.h5", "a.zarr", "a.tif"])
@pytest.mark.parametrize("rows", [ROWS[:9], np.arange(480).reshape(80, 6)], ids=["shorter", "other type"])
def test_a_file_that_is_rewritten_is_not_read_by_its_old_header(name, rows):
    source = streampca.open(write(name, ROWS))
    pca = PCA().fit(source)
    write(name, rows)
    for call in (PCA().fit, pca.transform):
        with pytest.raises(DataError, match=name):
            call(source)


@pytest.mark.parametrize("size", [np.finfo("f4").max, 1e100, 1e-100])
def test_float32_scores_give_back_data_of_any_size(size):
    rows = np.sign(ROWS).astype(float) * float(size)
    pca = PCA(standardize=True).fit(rows)
    np.testing.assert_allclose(pca.inverse_transform(pca.transform(rows).astype("f4")), rows, rtol=1e-5)
