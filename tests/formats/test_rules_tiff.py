"""The rules of TIFF 6, ImageJ and GDAL that change a value or an axis."""

import math
import pickle

import numpy as np
import pytest
import tifffile
from array_checks import read
from microscopes import PLANE, noise, open_all

import streampca
from streampca.errors import DataError, UsageError

MOVIE = noise(12, dtype=np.uint16)


def written(path, values, dataset=None, **options):
    tifffile.imwrite(path, values, **{"photometric": "minisblack", "metadata": None} | options)
    return pickle.loads(pickle.dumps(open_all(path, dataset=dataset)[0]))


def imagej(path, values, text, **options):
    return written(path, values, description="ImageJ=1.54f\n" + text.replace(" ", "\n"), **options)


@pytest.mark.parametrize("options", [{}, {"byteorder": ">"}, {"compression": "zlib"}])
def test_imagejs_signed_16_bit_is_int16(tmp_path, options):
    values = MOVIE.astype(np.int16) - 500
    stored = (values.astype(int) + 32768).astype(np.uint16)
    array = imagej(tmp_path / "a.tif", stored, "images=12 slices=12 cf=0 c0=-32768.0 c1=1.0", **options)
    np.testing.assert_array_equal(read(array), values, strict=True)


@pytest.mark.parametrize(
    ("text", "formula"),
    [
        ("cf=0 c0=-50 c1=0.5", lambda x: x / 2 - 50),
        ("cf=0 c0=-50 c1=0.5 zeroclip=true", lambda x: max(0, x / 2 - 50)),
        ("cf=1 c0=1 c1=2 c2=3", lambda x: 1 + 2 * x + 3 * x**2),
        ("cf=3 c0=1 c1=0 c2=0 c3=2 c4=1.0E-2", lambda x: 1 + 2 * x**3 + x**4 / 100),
        ("cf=4 c0=2 c1=0.01", lambda x: 2 * math.exp(x / 100)),
        ("cf=5 c0=2 c1=0.5", lambda x: 2 * math.sqrt(x)),
        ("cf=6 c0=2 c1=3", lambda x: 2 * math.log(3 * x) if x else -2000),
        ("cf=7 c0=1 c1=2 c2=50 c3=9", lambda x: 9 - 8 / (1 + x * x / 2500)),
        ("cf=8 c0=10 c1=2 c2=1 c3=50", lambda x: 2 * max(0, x - 10) * math.exp((10 - x) / 50)),
        ("cf=9 c0=1 c1=2 c2=5", lambda x: 1 + 2 * math.log(x - 5) if x > 5 else math.nan),
        ("cf=10 c0=5 c1=2 c2=3 c3=200", lambda x: 3 * math.sqrt((x - 5) / (200 - x)) if 5 <= x < 200 else 0),
        ("cf=11 c0=2 c1=0.01 c2=7", lambda x: 2 * math.exp(-x / 100) + 7),
        ("cf=12 c0=1 c1=5 c2=100 c3=10", lambda x: 1 + 4 * math.exp(-((x - 100) ** 2) / 200)),
        ("cf=13 c0=2 c1=0.01 c2=7", lambda x: 9 - 2 * math.exp(-x / 100)),
        ("cf=20", lambda x: x),
        ("cf=21", lambda x: math.log10(255 / (x or 0.5))),
    ],
)
def test_imagejs_calibration_functions(tmp_path, text, formula):
    array = imagej(tmp_path / "a.tif", np.arange(256, dtype=np.uint8).reshape(16, 16), text)
    np.testing.assert_allclose(read(array).ravel(), list(map(formula, range(256))), rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("text", ["cf=22", "cf=1 c0=1 c1=2"])
def test_a_calibration_without_its_formula_is_refused(tmp_path, text):
    with pytest.raises(DataError, match=r"a\.tif: its scaling cannot be applied"):
        imagej(tmp_path / "a.tif", MOVIE[0], text)


@pytest.mark.parametrize(
    ("text", "shape", "axes", "time"),
    [
        ("images=12 channels=2 slices=3 frames=2", (2, 3, 2), ("time", "z", "c"), 0),
        ("images=12 channels=2 frames=6 order=tcz", (2, 6), ("c", "time"), 1),
        ("images=12 channels=12", (12,), ("c",), None),
        ("images=12 slices=12", (12,), (None,), 0),
        ("images=12 slices=4", (12,), (None,), 0),  # ImageJ ignores sizes that do not make up the images
        ("images=12 channels=2 frames=20", (12,), (None,), None),
        ("images=6 channels=2 frames=3", (12,), (None,), None),
    ],
)
def test_imagejs_hyperstacks(tmp_path, text, shape, axes, time):
    array = imagej(tmp_path / "a.tif", MOVIE, text)
    assert (array.header.axes[:-2], array.header.time) == (axes, time)
    np.testing.assert_array_equal(read(array), MOVIE.reshape(*shape, *PLANE))


@pytest.mark.parametrize("axes", ["CYX", "ZYX"])
@pytest.mark.parametrize("ome", [False, True])
def test_channels_and_slices_are_time_only_on_request(tmp_path, axes, ome):
    written(path := tmp_path / "a.tif", MOVIE, ome=ome, metadata={"axes": axes})
    with pytest.raises(UsageError, match="--time 0"):
        streampca.open(path)
    assert streampca.open(path, time=0).matrix().rows == 12


def gdal(no_data=None, **terms):
    items = "".join(
        f'<Item name="{role.upper()}" sample="{band}" role="{role}">{value}</Item>'
        for role, values in terms.items()
        for band, value in enumerate(values)
    )
    tags = [(42112, "s", 0, f"<GDALMetadata>{items}</GDALMetadata>", False)]
    return tags + [(42113, "s", 0, no_data, False)] * (no_data is not None)


@pytest.mark.parametrize(
    ("dtype", "stored", "text"),
    [("i2", -9999, "-9999"), ("i4", -9999, "-9999.0"), ("f4", 1e20, "1e+20"), ("f4", -3.4028235e38, "-3.40282e+38")],
)
def test_gdals_no_data_is_nan(tmp_path, dtype, stored, text):
    values = np.where(MOVIE > 800, stored, MOVIE.astype(float)).astype(dtype)
    array = written(tmp_path / "a.tif", values, extratags=gdal(text))
    np.testing.assert_array_equal(read(array), np.where(MOVIE > 800, np.nan, MOVIE))


def test_gdals_tags_that_change_nothing_keep_the_type(tmp_path):
    array = written(tmp_path / "a.tif", MOVIE, extratags=gdal("-9999", scale=[1], offset=[0]))
    np.testing.assert_array_equal(read(array), MOVIE, strict=True)


@pytest.mark.parametrize(("planarconfig", "axis"), [("separate", 0), ("contig", -1)])
def test_gdals_scale_and_offset_are_each_bands_own(tmp_path, planarconfig, axis):
    tags, stored = gdal(str(MOVIE[0, 0, 0]), scale=[2, 0.5], offset=[1, -7]), np.moveaxis(MOVIE[:2], 0, axis)
    array = written(tmp_path / "a.tif", stored, planarconfig=planarconfig, extratags=tags)
    meant = np.where(MOVIE[:2] == MOVIE[0, 0, 0], np.nan, [MOVIE[0] * 2.0 + 1, MOVIE[1] / 2 - 7])
    np.testing.assert_array_equal(read(array), np.moveaxis(meant, 0, axis))
    box = (slice(1, 2),) * 3
    assert array.read(box, np.empty((1, 1, 1))).item() == meant[1, 1, 1]


def test_pages_with_different_scales_are_refused(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        for number, page in enumerate(MOVIE):
            tiff.write(page, metadata=None, extratags=gdal(scale=[number + 1]))
    with pytest.raises(DataError, match="pages differ in their no-data value, scale or offset"):
        open_all(tmp_path / "a.tif")


@pytest.mark.parametrize(("tags", "fill"), [([], 0), (gdal("7"), np.nan)])
def test_sparse_tiles_hold_the_no_data_value_and_a_page_without_any_is_unwritten(tmp_path, tags, fill):
    tile = np.full((16, 16), 300, np.uint16)
    tiles = (tile if column == 0 and page != 2 else None for page in range(5) for column in range(2))
    options = {"shape": (5, 16, 32), "dtype": np.uint16, "tile": (16, 16), "compression": "zlib", "extratags": tags}
    meant = np.full((5, 16, 32), fill)
    meant[[0, 1, 3, 4], :, :16] = 300
    np.testing.assert_array_equal(read(written(tmp_path / "a.tif", tiles, **options)), meant)
    with pytest.raises(DataError, match="1 of 5 time points are unwritten, the first being 2"):
        streampca.open(tmp_path / "a.tif")


def test_md_gels_square_roots_are_squared(tmp_path):
    tags = [(33445, "I", 1, 2, False), (33446, "2I", 1, (1, 8), False)]
    array = written(path := tmp_path / "a.tif", MOVIE[0], extratags=tags)
    np.testing.assert_allclose(read(array), MOVIE[0].astype(float) ** 2 / 8)
    with tifffile.TiffFile(path) as tiff:
        np.testing.assert_allclose(read(array), tiff.series[0].asarray())


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (MOVIE, {"photometric": "miniswhite"}),
        (MOVIE.astype("u1"), {"photometric": "palette", "colormap": np.tile(np.arange(256, dtype="u2")[::-1], (3, 1))}),
        (MOVIE, {"extratags": [(274, "H", 1, 6, False)]}),
        (np.moveaxis(MOVIE[:4], 0, -1), {"photometric": "rgb", "extrasamples": ["assocalpha"]}),
        (np.moveaxis(MOVIE[:3], 0, -1).astype("u1"), {"photometric": "rgb", "compression": "jpeg"}),
        (MOVIE.astype("i1"), {}),
        (MOVIE.astype("f2"), {}),
        (MOVIE.astype("f4"), {"compression": "zlib", "predictor": 3}),
    ],
)
def test_values_are_those_of_tifffile(tmp_path, values, options):
    array = written(path := tmp_path / "a.tif", values, **options)
    np.testing.assert_array_equal(read(array), tifffile.imread(path))


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"photometric": "miniswhite"}, "black or white"), ({"extratags": [(274, "H", 1, 3, False)]}, "Orientation")],
)
def test_files_that_are_to_be_shown_differently_are_not_joined(tmp_path, options, cause):
    written(tmp_path / "a.tif", MOVIE[0])
    written(tmp_path / "b.tif", MOVIE[1], **options)
    with pytest.raises(DataError, match=cause):
        streampca.open(tmp_path / "*.tif")


@pytest.mark.parametrize("second", [{"metadata": {"name": "labels"}}, {"subfiletype": 1}])
def test_series_with_other_names_or_roles_are_not_joined(tmp_path, second):
    tifffile.imwrite(path := tmp_path / "a.tif", MOVIE)
    tifffile.imwrite(path, MOVIE[::-1], append=True, **second)
    with pytest.raises(UsageError, match="several series"):
        open_all(path)
    np.testing.assert_array_equal(read(open_all(path, dataset="1")[0]), MOVIE[::-1])


@pytest.mark.parametrize("dtype", ["u1", "f4"])
def test_a_page_of_another_type_amid_the_rest_is_noticed(tmp_path, dtype):
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        for number, page in enumerate(MOVIE):
            tiff.write(page.astype(dtype) if number == 4 else page, metadata=None)
    np.testing.assert_array_equal(read(open_all(tmp_path / "a.tif", dataset="0")[0]), np.delete(MOVIE, 4, 0))


@pytest.mark.parametrize("ome", [False, True])
def test_a_pyramid_is_its_full_resolution_and_its_levels_are_datasets(tmp_path, ome):
    with tifffile.TiffWriter(path := tmp_path / "a.tif", ome=ome) as tiff:
        tiff.write(MOVIE[..., :6], subifds=1, compression="zlib", metadata={"axes": "TYX"})
        tiff.write(MOVIE[:, ::2, :6:2], subfiletype=1, photometric="minisblack", metadata={"axes": "TYX"})
    np.testing.assert_array_equal(read(open_all(path)[0]), MOVIE[..., :6])
    level = pickle.loads(pickle.dumps(open_all(path, dataset="0/1")[0]))
    np.testing.assert_array_equal(read(level), MOVIE[:, ::2, :6:2])


@pytest.mark.parametrize("count", [2, 6])
@pytest.mark.parametrize(
    "roles",
    [({}, {"subfiletype": 1}), tuple({"extratags": [(285, "s", 0, name, False)]} for name in ("GFP", "RFP"))],
)
def test_plain_pages_with_other_names_or_roles_are_not_joined(tmp_path, roles, count):
    with tifffile.TiffWriter(path := tmp_path / "a.tif") as tiff:
        for number, page in enumerate(MOVIE[: 2 * count]):
            tiff.write(page, metadata=None, **roles[number % 2])
    with pytest.raises(UsageError, match="several series"):
        open_all(path)
    np.testing.assert_array_equal(read(open_all(path, dataset="1")[0]), MOVIE[1 : 2 * count : 2])


def test_pages_that_each_have_a_name_of_their_own_are_a_movie(tmp_path):
    with tifffile.TiffWriter(path := tmp_path / "a.tif") as tiff:
        for number, page in enumerate(MOVIE):
            tiff.write(page, metadata=None, extratags=[(285, "s", 0, f"frame {number}", False)])
    np.testing.assert_array_equal(read(open_all(path)[0]), MOVIE)


def test_the_stored_pages_include_those_that_imagej_does_not_list(tmp_path):
    options = {"imagej": True, "truncate": True, "metadata": {"axes": "TCYX"}}
    np.testing.assert_array_equal(
        read(written(tmp_path / "a.tif", MOVIE.reshape(6, 2, *PLANE), "pages", **options)), MOVIE
    )


@pytest.mark.parametrize("other", [MOVIE[0].astype("f4"), MOVIE[0, :, :3]])
def test_stored_pages_of_two_kinds_are_refused(tmp_path, other):
    written(path := tmp_path / "a.tif", MOVIE)
    tifffile.imwrite(path, other, append=True, metadata=None)
    with pytest.raises(DataError, match="pages differ in shape or type"):
        open_all(path, dataset="pages")


def test_a_palette_in_no_order_is_refused_unless_its_indices_are_the_data(tmp_path):
    path, indices = tmp_path / "a.tif", MOVIE.astype("u1")
    options = {"photometric": "palette", "colormap": np.random.default_rng(0).integers(0, 65536, (3, 256), "u2")}
    np.testing.assert_array_equal(
        read(written(path, indices, imagej=True, metadata={"axes": "TYX"}, **options)), indices
    )
    np.testing.assert_array_equal(read(written(path, indices, "pages", **options)), indices)
    with pytest.raises(DataError, match=r"a\.tif holds indices into a palette .* --dataset pages"):
        streampca.open(path)
    tifffile.imwrite(path, indices[0] % 3, **options)
    assert streampca.open(MOVIE, time=0, mask=str(path)).matrix().columns == np.count_nonzero(indices[0] % 3)


@pytest.mark.parametrize("layout", [{}, {"tile": (16, 16), "compression": "zlib"}])
@pytest.mark.parametrize("kind", ["mask band", ".msk", "alpha band", "separate alpha band"])
def test_gdals_masks_are_refused_if_they_hide_a_pixel(tmp_path, kind, layout):
    path, valid = tmp_path / "a.tif", np.full(PLANE, 255, np.uint16)
    options = {"metadata": None, "photometric": "minisblack", "extratags": gdal()} | layout

    def write():
        if "alpha" in kind:
            config, axis = ("separate", 0) if "separate" in kind else ("contig", -1)
            values = np.stack([MOVIE[0] % 2, valid], axis)
            tifffile.imwrite(path, values, extrasamples=["unassalpha"], planarconfig=config, **options)
            return values
        tifffile.imwrite(path, MOVIE[0], **options)
        if kind == ".msk":
            tifffile.imwrite(f"{path}.msk", valid.astype("u1"), **layout)
        else:
            tifffile.imwrite(path, valid > 0, append=True, subfiletype=4, photometric="mask", metadata=None, **layout)
        return MOVIE[0]

    values = write()
    np.testing.assert_array_equal(read(open_all(path, dataset="0")[0]), values, strict=True)
    valid[-1, -1] = 0
    write()
    with pytest.raises(DataError, match=f"without data, marked by .*{kind.removeprefix('separate ')}.*gdalwarp"):
        open_all(path, dataset="0")


@pytest.mark.parametrize("element", ["<Scale>0.5</Scale>", "<Offset>-7</Offset>"])
def test_a_scaling_in_gdals_side_file_is_refused(tmp_path, element):
    (tmp_path / "a.tif.aux.xml").write_text(
        f'<PAMDataset><PAMRasterBand band="1">{element}</PAMRasterBand></PAMDataset>'
    )
    with pytest.raises(DataError, match="gdal_translate -unscale"):
        written(tmp_path / "a.tif", MOVIE[0])


def test_a_no_data_value_in_gdals_side_file_is_refused(tmp_path):
    band = '<PAMRasterBand band="1"><NoDataValue>7</NoDataValue></PAMRasterBand>'
    (tmp_path / "a.tif.aux.xml").write_text(f"<PAMDataset>{band}</PAMDataset>")
    with pytest.raises(DataError, match=r"no-data value in .*a\.tif\.aux\.xml"):
        written(tmp_path / "a.tif", MOVIE[0])
