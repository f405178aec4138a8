import json
import os
import shutil
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import xarray as xr
import zarr
from store.bundles import assert_same, number_of, numbered

from streampca.errors import InputNotFoundError, OutputExistsError, StoreError
from streampca.store import zarr_arrays
from streampca.store.bundle import Bundle, PublicArray
from streampca.store.commit import commit, read, read_attrs
from streampca.version import __version__

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "pca.zarr"


def files_in(folder):
    return sorted(file for file in folder.rglob("*") if file.is_file())


def varied():
    rng = np.random.default_rng(0)
    public = {
        "components": PublicArray(("component", "y", "x"), np.where(rng.random((3, 101, 7)) < 0.1, np.nan, 1.5)),
        "noise": PublicArray(("y", "x"), rng.normal(size=(7, 101)).astype("f4").T),
        "kept": PublicArray(("x",), rng.random(7) < 0.5),
        "component": PublicArray(("component",), np.arange(1, 4)),
        "y": PublicArray(("y",), np.datetime64("2020-01-01", "ns") + np.arange(101).astype("m8[s]"), {"axis": "T"}),
        "x": PublicArray(("x",), np.array(["", "a", "é", "日本", "a b", "a/b", "last"])),
    }
    private = {
        "scalar": np.array(2**63 + 1, "u8"),
        "empty": np.empty((0, 5)),
        "no.text": np.array([], "U1"),
        "a.b": rng.normal(size=1009).astype("f2"),
        "A.B": rng.integers(-100, 100, (13, 1, 29), dtype="i1"),
        "fortran": np.asfortranarray(rng.normal(size=(31, 17))),
        "../strided": rng.normal(size=(40, 40))[::-3, ::2],
    }
    return Bundle(public, {"n": 5, "settings": {"mask": None}}, private, {"inputs": [{"name": "é\udcff"}]})


@pytest.mark.parametrize("chunk_bytes", [400, zarr_arrays.CHUNK_BYTES])
def test_we_zarr_and_xarray_all_read_what_was_saved(path, monkeypatch, chunk_bytes):
    monkeypatch.setattr(zarr_arrays, "CHUNK_BYTES", chunk_bytes)
    bundle = varied()
    token = commit(path, bundle, overwrite=False)
    found, found_token = read(path)
    assert_same(found, bundle)
    assert found_token == token
    assert found.private["fortran"].flags.f_contiguous
    assert found.attrs == {**bundle.attrs, "format": 2, "kind": "model", "version": __version__}
    assert read_attrs(path) == (found.attrs, bundle.record)

    dataset = xr.open_zarr(path, chunks=None)
    assert set(dataset.coords) == {"component", "y", "x"}
    assert dataset.attrs == {"streampca": found.attrs}
    assert dataset.y.attrs == {"axis": "T"}
    for name, variable in bundle.public.items():
        assert dataset[name].dims == variable.dims
        np.testing.assert_array_equal(dataset[name].values, variable.values)
    state = dict(zarr.open_group(path, mode="r", use_consolidated=False)["state"].arrays())
    assert len(state) == len(bundle.private)
    for name in ("scalar", "empty", "a.b"):
        np.testing.assert_array_equal(state[name][...], bundle.private[name])
    for file in path.rglob("zarr.json"):
        json.loads(file.read_text(), parse_constant=pytest.fail)


@pytest.mark.parametrize(
    ("given", "stored"),
    [
        (np.array([1, 2], ">i4"), np.array([1, 2], "<i4")),
        (np.array([b"a", b"bc"]), np.array(["a", "bc"])),
        (np.array(["a", "bc"], object), np.array(["a", "bc"])),
        (np.array(["a", "bc"], np.dtypes.StringDType()), np.array(["a", "bc"])),
        (np.array([1, 2], np.longdouble), np.array([1.0, 2.0])),
        (np.array([1, 2], "m8[ms]"), np.array([1, 2], "m8[ms]")),
    ],
)
def test_labels_of_any_type_are_stored_portably(path, given, stored):
    commit(path, Bundle({"x": PublicArray(("x",), given, {"_FillValue": 1.0})}, {}, {}, {}), overwrite=False)
    np.testing.assert_array_equal(read(path)[0].public["x"].values, stored, strict=True)
    np.testing.assert_array_equal(xr.open_zarr(path, chunks=None).x.values, stored)


@pytest.mark.parametrize(
    "axis",
    ["a/b", "../up", "..", ".", "", "zarr.json", "state", "STATE", "__x", "Components", "a\0\n\udcff", "日" * 300],
)
def test_any_text_is_safe_as_an_axis_name(tmp_path, path, axis):
    public = {"components": PublicArray((axis, "x"), np.ones((2, 3))), axis: PublicArray((axis,), np.array([7, 8]))}
    commit(path, bundle := Bundle(public, {}, {axis: np.ones(2)}, {}), overwrite=False)
    assert_same(read(path)[0], bundle)
    components = xr.open_zarr(path, chunks=None).components
    assert components[components.dims[0]].values.tolist() == [7, 8]
    assert os.listdir(tmp_path) == ["pca.zarr"]


def test_axes_that_share_a_name_are_told_apart(path):
    public = {"a": PublicArray(("x", "x"), np.ones((2, 2))), "b": PublicArray(("x", "a"), np.ones((3, 4)))}
    commit(path, Bundle(public, {}, {}, {}), overwrite=False)
    assert dict(xr.open_zarr(path, chunks=None).sizes) == {"x": 2, "x_2": 2, "x_3": 3, "a_2": 4}


def test_only_an_unchanged_model_is_replaced_without_overwrite(path):
    first = commit(path, numbered(1), overwrite=False)
    with pytest.raises(OutputExistsError, match="--force"):
        commit(path, numbered(2), overwrite=False)
    second = commit(path, numbered(2), overwrite=False, replaces=first)
    with pytest.raises(OutputExistsError, match="someone has changed"):
        commit(path, numbered(3), overwrite=False, replaces=first)
    assert read(path)[1] == second != first
    assert commit(path, numbered(1), overwrite=True, replaces=first) == first
    shutil.rmtree(path)
    commit(path, numbered(4), overwrite=False, replaces=first)
    assert number_of(read(path)[0]) == 4


def test_damage_to_any_file_is_noticed(path):
    commit(path, numbered(1), overwrite=False)
    rng = np.random.default_rng(0)
    for file in files_in(path):
        content = file.read_bytes()
        flips = [content[:i] + bytes([content[i] ^ 4]) + content[i + 1 :] for i in rng.integers(len(content), size=8)]
        for damaged in [*flips, content[:-1], content + b" ", b"", None]:
            file.unlink() if damaged is None else file.write_bytes(damaged)
            with pytest.raises(StoreError, match=r"pca\.zarr is damaged"):
                read(path)
        file.write_bytes(content)
    assert number_of(read(path)[0]) == 1


def test_a_valid_chunk_of_another_model_is_noticed(path):
    commit(path, numbered(1), overwrite=False)
    zarr.open_array(path / "components", mode="r+")[0, 0] = 5
    with pytest.raises(StoreError, match="values of components have been changed"):
        read(path)


@pytest.mark.parametrize("file", ["zarr.json", "state/zarr.json"])
def test_a_damaged_model_can_be_overwritten(path, file):
    commit(path, numbered(1), overwrite=False)
    (path / file).write_text("{")
    commit(path, numbered(2), overwrite=True)
    assert number_of(read(path)[0]) == 2


def test_what_is_not_a_model_of_this_format_is_named(tmp_path, path):
    for missing in (path, path / "deeper"):
        with pytest.raises(InputNotFoundError, match="does not exist"):
            read(missing)
    with pytest.raises(StoreError, match="is not a streampca model"):
        read(tmp_path)
    commit(path, numbered(1), overwrite=False)
    root = path / "zarr.json"
    with pytest.raises(StoreError, match="is a file"):
        read(root)
    root.write_text(root.read_text().replace('"format":2', '"format":3'))
    with pytest.raises(StoreError, match=r"has format 3.*upgrade"):
        read_attrs(path)


def test_a_zipped_copy_opens_and_can_be_updated(tmp_path, path):
    token = commit(path, bundle := varied(), overwrite=False)
    shutil.unpack_archive(shutil.make_archive(tmp_path / "archive", "zip", path), tmp_path / "copy")
    assert_same(read(tmp_path / "copy")[0], bundle)
    commit(tmp_path / "copy", numbered(2), overwrite=False, replaces=token)


def test_replacing_keeps_a_link_and_the_permissions(tmp_path, path):
    commit(path, numbered(1), overwrite=False)
    path.chmod(0o710)
    (link := tmp_path / "latest").symlink_to(path)
    commit(link, numbered(2), overwrite=True)
    assert link.is_symlink()
    assert number_of(read(path)[0]) == 2
    assert path.stat().st_mode & 0o777 == 0o710


def test_a_big_model_needs_little_memory_and_disk_beyond_its_arrays(path):
    values = np.arange(3 * 1_000_003, dtype=float).reshape(-1, 3).T
    bundle = Bundle({"components": PublicArray(("component", "x"), values)}, {}, {}, {})
    tracemalloc.start()
    try:
        commit(path, bundle, overwrite=False)
        saving = tracemalloc.get_traced_memory()[1]
        found = read(path)[0]
        reading = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert_same(found, bundle)
    assert saving < 4e6
    assert reading < values.nbytes + 4e6
    assert sum(file.stat().st_size for file in files_in(path)) < 1.03 * values.nbytes


def test_the_store_imports_neither_zarr_nor_h5py():
    modules = ", ".join(f"streampca.store.{name}" for name in ("commit", "outputs", "checkpoint"))
    code = f"import sys, {modules}; print(sorted({{'zarr', 'h5py'}} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
