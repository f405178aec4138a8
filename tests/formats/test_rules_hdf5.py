"""Plain HDF5 and the layouts of microscopes, held against h5py; virtual datasets, against their sources."""

import os
import pickle
import shutil
import subprocess
import sys

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
from array_checks import assert_reads, read, values

import streampca
from streampca import formats
from streampca.errors import DataError, UsageError

DATA = values((12, 6), "i2")


@pytest.fixture
def path(tmp_path):
    return str(tmp_path / "data.h5")


def write_netcdf(path):
    times = ("day", np.arange(12), {"units": "days since 2000-01-01"})
    xr.DataArray(DATA, {"day": times}, ("day", "x"), "v").to_netcdf(path, engine="netcdf4", unlimited_dims=["day"])


@pytest.mark.parametrize("how", ["copied", "deleted", "stale"])
def test_dangling_dimension_scales(path, tmp_path, how):
    write_netcdf(tmp_path / "a.nc")
    with h5py.File(tmp_path / "a.nc", "r+") as old, h5py.File(path, "w") as new:
        if how == "deleted":
            del old["day"], old["x"]
        elif how == "copied":
            old.copy("v", new)
        else:
            new["v"] = DATA
            new["v"].attrs.create(
                "DIMENSION_LIST", old["v"].attrs["DIMENSION_LIST"], dtype=h5py.vlen_dtype(h5py.ref_dtype)
            )
    array = formats.open_path(str(tmp_path / "a.nc") if how == "deleted" else path)
    assert array.header.axes == (None, None)
    assert_reads(array, DATA)


def test_a_dataset_behind_a_link_reads_as_its_object_does(path, tmp_path):
    write_netcdf(tmp_path / "a.nc")
    with h5py.File(path, "w") as file:
        file["run"] = h5py.ExternalLink("a.nc", "/")
    with h5py.File(path) as file:
        for array in (formats.open_path(path), formats.wrap(file["run/v"])):
            assert (array.header.axes, array.header.time) == (("day", "x"), 0)
            assert array.coordinate(0).values.tolist() == list(range(12))
        with pytest.raises(UsageError, match="Dataset itself"):
            formats.wrap(file["run/v"].astype("f4"))


@pytest.mark.parametrize("compression", ["gzip", "lzf"])
def test_latin_1_names(path, tmp_path, compression):
    with h5py.File(path, "w") as file:
        group = file.create_group("größe").create_group(b"10 \xb5m")
        group.attrs[b"\xb0C"] = 37
        movie = group.create_dataset(b"fluoresc\xe9nce", data=DATA, compression=compression)
        movie.attrs[b"\xb5"] = 1
        movie.dims[0].label = b"dur\xe9e"
        sites = group.create_dataset(b"r\xe9gion", data=np.array([b"%d\xb0" % n for n in range(6)]))
        sites.make_scale()
        sites.attrs.create("units", b"\xb5m", dtype=h5py.string_dtype("ascii"))
        movie.dims[1].attach_scale(sites)
    name = "größe/10 µm/fluorescénce"
    typed = os.fsdecode("größe/".encode() + b"10 \xb5m/fluoresc\xe9nce")
    with h5py.File(path) as file:
        live = formats.wrap(file["größe"][b"10 \xb5m"][b"fluoresc\xe9nce"])
    for array in (live, *(formats.open_path(path, dataset=dataset) for dataset in (None, name, typed))):
        assert (array.header.dataset, array.header.axes) == (name, ("durée", "région"))
        assert (array.coordinate(1).values[1], array.coordinate(1).attrs) == ("1°", {"units": "µm"})
        assert_reads(pickle.loads(pickle.dumps(array)), DATA)
    streampca.PCA(2).fit(path).save(tmp_path / "model.zarr")
    assert streampca.load(tmp_path / "model.zarr").transform(path).shape == (12, 2)


def test_latin_1_names_in_links_and_mappings(path, tmp_path):
    with h5py.File(tmp_path / "source.h5", "w") as file:
        file[b"\xb5"] = DATA
    properties, space = h5py.h5p.create(h5py.h5p.DATASET_CREATE), h5py.h5s.create_simple(DATA.shape)
    properties.set_virtual(space, b"source.h5", b"\xb5", space)
    with h5py.File(path, "w") as file:
        h5py.h5d.create(file.id, b"x", h5py.h5t.STD_I16LE, space, dcpl=properties)
        file.id.links.create_external(b"gone", b"source.h5", b"\xe9")
    assert_reads(formats.open_path(path, dataset="x"), DATA)
    with pytest.raises(DataError, match=r"link to source\.h5:é"):
        formats.open_path(path, dataset="gone")


@pytest.mark.parametrize("locking", [False, True])
def test_a_path_that_this_process_has_open_with_other_locking(path, locking):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=DATA, compression="lzf")
    with h5py.File(path, locking=locking):
        assert_reads(formats.open_path(path), DATA)


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="stands in for the C library's flock")
def test_a_filesystem_without_locks(tmp_path):
    (tmp_path / "flock.c").write_text(
        '#include <errno.h>\n#include <stdlib.h>\nint flock(int f, int o) { errno = atoi(getenv("E")); return -1; }'
    )
    subprocess.run(["cc", "-shared", "-fPIC", "flock.c", "-o", "flock.so"], cwd=tmp_path, check=True)
    path = join(tmp_path, [write_source(tmp_path / "a.h5")], [np.s_[:]], (12, 6))
    with h5py.File(path, "r+") as file:
        file["linked"] = h5py.ExternalLink("a.h5", "v")
    script = f"""
import os, streampca
for os.environ["E"] in ("37", "38", "95", "524"):
    for dataset in ("v", "linked"):
        print(round(streampca.PCA(1).fit(streampca.open({path!r}, dataset=dataset)).mean_.sum() * 12))
"""
    environment = {**os.environ, "LD_PRELOAD": str(tmp_path / "flock.so")}
    environment.pop("HDF5_USE_FILE_LOCKING", None)
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert printed.split() == [str(DATA.sum())] * 8


def write_source(path, written=np.s_[:], **attrs):
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset("v", DATA.shape, DATA.dtype, chunks=(2, 3))
        dataset[written] = DATA[written]
        dataset.attrs.update(attrs)
    return str(path)


def join(folder, sources, places, shape, picks=np.s_[...], dataset="v", name="virtual.h5", dtype="i2", **attrs):
    layout = h5py.VirtualLayout(shape, dtype)
    for source, place in zip(sources, places, strict=True):
        with h5py.File(source) as file:
            layout[place] = h5py.VirtualSource(file[dataset])[picks]
    with h5py.File(folder / name, "w") as file:
        file.create_virtual_dataset("v", layout).attrs.update(attrs)
    return str(folder / name)


LAYOUTS = {
    "one after another": ([np.s_[:12], np.s_[12:]], (24, 6), np.s_[...]),
    "interleaved": ([np.s_[::2], np.s_[1::2]], (24, 6), np.s_[...]),
    "along a new axis": ([np.s_[:, 0], np.s_[:, 1]], (12, 2, 6), np.s_[...]),
    "in part": ([np.s_[:4], np.s_[4:]], (8, 4), np.s_[1::3, 2:]),
}


def joined_by_hand(sources, places, shape, picks, dataset="v"):
    expected = np.empty(shape)
    for source, place in zip(sources, places, strict=True):
        expected[place] = read(formats.open_path(source, dataset=dataset))[picks]
    return expected


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("copied", [False, True])
@pytest.mark.parametrize(
    "second", [{}, {"scale_factor": 0.5, "_FillValue": DATA[1, 2]}, {"add_offset": 7.0, "valid_max": 50}]
)
def test_a_virtual_dataset_is_decoded_as_its_sources_are(tmp_path, layout, copied, second):
    first = {"scale_factor": 0.5, "_FillValue": DATA[1, 2]}
    sources = [write_source(tmp_path / "a.h5", **first), write_source(tmp_path / "b.h5", **second)]
    array = formats.open_path(join(tmp_path, sources, *LAYOUTS[layout], **(first if copied else {})))
    assert_reads(pickle.loads(pickle.dumps(array)), joined_by_hand(sources, *LAYOUTS[layout]))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_so_are_sources_with_a_factor_for_each_channel(tmp_path, layout):
    sources = [str(tmp_path / name) for name in ("a.nwb", "b.nwb")]
    for number, source in enumerate(sources):
        with h5py.File(source, "w") as file:
            file.create_group("probe").attrs["neurodata_type"] = "ElectricalSeries"
            file["probe"].update(data=DATA, channel_conversion=np.arange(1.0, 7) + number)
    array = formats.open_path(join(tmp_path, sources, *LAYOUTS[layout], dataset="probe/data"))
    assert_reads(array, joined_by_hand(sources, *LAYOUTS[layout], dataset="probe/data"))


@pytest.mark.parametrize("dtype", ["i2", "f4"])
@pytest.mark.parametrize("has_gap", [False, True])
def test_so_is_netcdfs_default_fill_even_if_the_source_is_reshaped(tmp_path, dtype, has_gap):
    masked = np.ma.array(DATA, mask=has_gap & (DATA > 90))
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        file.createVariable("v", "i2", [file.createDimension(*pair) for pair in (("t", 12), ("x", 6))])[:] = masked
    array = formats.open_path(join(tmp_path, [tmp_path / "a.nc"], [np.s_[:]], (12, 2, 3), dtype=dtype))
    assert array.header.dtype == ("f4" if has_gap else dtype)
    assert_reads(array, masked.astype("f4").filled(np.nan).reshape(12, 2, 3))


def test_a_virtual_dataset_may_add_a_scale_but_not_contradict_one(tmp_path):
    source = write_source(tmp_path / "a.h5", _FillValue=DATA[0, 0])
    array = formats.open_path(join(tmp_path, [source], [np.s_[:]], (12, 6), scale_factor=2.0))
    assert_reads(array, read(formats.open_path(source)) * 2)
    write_source(source, scale_factor=3.0)
    with pytest.raises(DataError, match="not those of any of its sources"):
        formats.open_path(array.header.location)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("nested", [False, True])
def test_the_unwritten_chunks_of_a_source_are_unwritten(tmp_path, layout, nested):
    sources = [write_source(tmp_path / "a.h5", np.s_[:8, :3]), write_source(tmp_path / "b.h5")]
    path = join(tmp_path, sources, *LAYOUTS[layout])
    if nested:
        path = join(tmp_path, [path], [np.s_[:]], LAYOUTS[layout][1], name="outer.h5")
    array = formats.open_path(path)
    stored, marked = array.stored_chunks(), np.zeros(array.header.shape, bool)
    for position in stored.positions:
        marked[stored.box(position)] = True
    np.testing.assert_array_equal(marked, read(array) != 0)


def test_they_are_refused_or_skipped_as_by_path(tmp_path):
    sources = [write_source(tmp_path / "a.h5", np.s_[:8]), write_source(tmp_path / "b.h5")]
    path = join(tmp_path, sources, *LAYOUTS["one after another"])
    with pytest.raises(DataError, match="4 of 24 time points are unwritten, the first being 8"):
        streampca.open(path)
    pca = streampca.PCA(2).fit(streampca.open(path, unwritten="skip"))
    np.testing.assert_allclose(pca.mean_, np.r_[DATA[:8], DATA].mean(axis=0))
    reshaped = join(tmp_path, sources[:1], [np.s_[:]], (6, 12))
    with pytest.raises(DataError, match=r"a\.h5 has unwritten chunks"):
        streampca.open(reshaped)
    assert streampca.PCA(2).fit(streampca.open(reshaped, unwritten="fill")).n_samples_seen_ == 6


def test_a_growing_source_that_is_behind_the_others(tmp_path, path):
    properties, endless = h5py.h5p.create(h5py.h5p.DATASET_CREATE), (h5py.h5s.UNLIMITED, 6)
    space, own = h5py.h5s.create_simple((0, 6), endless), h5py.h5s.create_simple((0, 6), endless)
    own.select_hyperslab((0, 0), (1, 1), (1, 1), endless)
    for number, length in enumerate((3, 2)):
        with h5py.File(tmp_path / f"{number}.h5", "w") as file:
            file.create_dataset("v", data=DATA[:length], maxshape=(None, 6))
        space.select_hyperslab((1 - number, 0), (h5py.h5s.UNLIMITED, 1), (2, 1), (1, 6))
        properties.set_virtual(space, b"%d.h5" % number, b"v", own)
    with h5py.File(path, "w") as file:
        h5py.h5d.create(file.id, b"v", h5py.h5t.STD_I16LE, space, dcpl=properties)
    with pytest.raises(DataError, match="1 of 6 time points are unwritten, the first being 4"):
        streampca.open(path)


def test_imaris_padding_is_cut_off(path):
    with h5py.File(path, "w") as file:
        group = file.create_group("DataSet/ResolutionLevel 0/TimePoint 0/Channel 0")
        group.create_dataset("Data", (4, 16, 8), "i2", chunks=(4, 4, 8))[:1, :12, :6] = DATA
        group.attrs.update(
            {f"ImageSize{a}": np.array(list(n), "S1") for a, n in zip("ZYX", ("1", "12", "6"), strict=True)}
        )
    array = formats.open_path(path)
    assert array.stored_chunks() is None
    assert_reads(array, DATA[None])


@pytest.mark.parametrize("attrs, meant", [({}, "u2"), ({"dataType": "int16"}, "i2")])
def test_bigdataviewers_int16_is_unsigned_unless_it_says_otherwise(path, attrs, meant):
    with h5py.File(path, "w") as file:
        file.update({"t00000/s00/0/cells": -DATA[None], "s00/resolutions": np.ones((1, 3))})
        file["s00"].attrs.update(attrs)
    assert_reads(formats.open_path(path, dataset="t00000/s00/0/cells"), (-DATA[None]).view(meant))


@pytest.mark.parametrize("scale, offset", [(1.0, 0.0), (1.0, -786.0), (-1.0, 65535.0)])
def test_mescs_conversion(path, scale, offset):
    with h5py.File(path, "w") as file:
        file["MSession_0/MUnit_0/Channel_0"] = DATA
        for key, value in (("Scale", scale), ("Offset", offset)):
            file["MSession_0/MUnit_0"].attrs[f"Channel_0_Conversion_ConversionLinear{key}"] = value
    array = formats.open_path(path)
    assert array.header.dtype == ("f8" if offset else "i2")
    assert_reads(array, DATA * scale + offset)


@pytest.mark.parametrize("prefix, applies", [("counts_", True), ("", True), ("other_", False)])
def test_nexus_adds_its_offset_before_it_scales(path, prefix, applies):
    with h5py.File(path, "w") as file:
        group = file.create_group("entry/data")
        group.attrs.update(NX_class="NXdata", signal="counts")
        group.update({"counts": DATA, f"{prefix}scaling_factor": 0.5, f"{prefix}offset": [3]})
    assert_reads(formats.open_path(path), (DATA + 3) * 0.5 if applies else DATA)
