"""OME-TIFF and Micro-Manager's files, against tifffile where it reads them and the specification where it does not."""

import json
import pickle
import struct
from xml.etree import ElementTree

import numpy as np
import pytest
import tifffile
from array_checks import read
from microscopes import PLANE, by_channel, noise, ome_set, open_all
from oracle import variances

import streampca
from streampca.errors import DataError, UsageError

IMAGE = noise(6, 3, 2, dtype=np.uint16)
OTHER = noise(6, 3, 2, dtype=np.uint16, seed=1)


def split_inside_a_volume(image, t, z, c):
    return f"a_Pos{image}_{(t * 6 + z * 2 + c) // 17}.ome.tif"


@pytest.mark.parametrize("file_of", [by_channel, split_inside_a_volume, lambda _, t, z, c: f"z{z}.ome.tif"])
@pytest.mark.parametrize("options", [{}, {"compression": "zlib"}])
def test_one_file_or_all_give_the_image_once(tmp_path, file_of, options):
    ome_set(tmp_path, [IMAGE], file_of, **options)
    paths = sorted(tmp_path.iterdir())
    for given in ([paths[0]], [paths[-1]], paths, paths[::-1]):
        (array,) = open_all(*given)
        header = array.header
        assert (header.axes, header.geometry["spacing"]) == (("time", "z", "c", "y", "x"), {"time": 2})
        assert sorted([header.location, *header.members]) == list(map(str, paths))
        np.testing.assert_array_equal(read(pickle.loads(pickle.dumps(array))), tifffile.imread(paths[0]), strict=True)
    assert len(streampca.info(tmp_path / "*.tif")["arrays"]) == 1


@pytest.mark.parametrize("master", ["m.companion.ome", "m_Ch1_000001.ome.tif"])
def test_binary_only_files_take_their_axes_from_the_file_that_they_name(tmp_path, master):
    ome_set(tmp_path, [IMAGE], by_channel, master=master)
    (array,) = open_all(last := tmp_path / "m_Ch2_000006.ome.tif")
    np.testing.assert_array_equal(read(array), IMAGE)
    assert str(tmp_path / master) in streampca.open(last).files
    (tmp_path / master).unlink()
    with pytest.raises(DataError, match=f"{master}, which is missing.*--dataset pages"):
        open_all(last)
    np.testing.assert_array_equal(read(open_all(last, dataset="pages")[0]), IMAGE[5, :, 1])


def test_files_without_any_xml_belong_to_the_image_that_lists_them(tmp_path):
    ome_set(tmp_path, [IMAGE], lambda _, t, z, c: f"{c}.tif")
    tifffile.imwrite(tmp_path / "0.tif", IMAGE[:, :, 0].reshape(-1, *PLANE), metadata=None)
    (array,) = open_all(tmp_path / "*.tif")
    np.testing.assert_array_equal(read(array), IMAGE)


def test_the_xml_is_parsed_once_however_many_files_repeat_it(tmp_path, monkeypatch):
    ome_set(tmp_path, [IMAGE], by_channel)
    parse, texts = ElementTree.fromstring, []
    monkeypatch.setattr(ElementTree, "fromstring", lambda text: texts.append(text) or parse(text))
    open_all(tmp_path / "*.tif")
    assert sum("<OME" in text for text in texts) == 1


def test_a_glob_may_choose_a_channel_or_some_time_points(tmp_path):
    ome_set(tmp_path, [IMAGE], by_channel)
    for pattern, values in (("*Ch2*", IMAGE[:, :, 1]), ("*Ch1*[1-3].ome.tif", IMAGE[:3, :, 0])):
        (run,) = streampca.open(tmp_path / pattern).runs
        assert run.header.axes == ("time", "z", "y", "x")
        np.testing.assert_array_equal(read(run.view), values)
    with pytest.raises(UsageError, match="leave out --stack"):
        streampca.open(tmp_path / "*.tif", stack=True)


@pytest.mark.parametrize("file_of", [split_inside_a_volume, lambda *_: "a_Pos1_0.ome.tif"])
def test_positions_are_datasets(tmp_path, file_of):
    ome_set(tmp_path, [IMAGE, OTHER], file_of)
    with pytest.raises(UsageError, match=r"0 \(6, 3, 2, 6, 7\) 'Pos0', 1 "):
        open_all(tmp_path / "*.tif")
    for dataset in ("1", "Pos1"):
        (array,) = open_all(tmp_path / "*.tif", dataset=dataset)
        np.testing.assert_array_equal(read(array), OTHER)
        np.testing.assert_array_equal(read(open_all(array.header.location, dataset=array.header.dataset)[0]), OTHER)


@pytest.mark.parametrize("file_of", [by_channel, lambda *_: "a.ome.tif"])
@pytest.mark.parametrize("is_absent", [lambda t, c: t in (2, 5), lambda t, c: t in (2, 5) and c == 1])
def test_planes_that_were_never_written(tmp_path, file_of, is_absent):
    ome_set(tmp_path, [IMAGE], lambda _, t, z, c: not is_absent(t, c) and file_of(0, t, z, c))
    first = min(tmp_path.iterdir())
    with pytest.raises(DataError, match=r"2 of 6 time points are unwritten, the first being 2.*never written"):
        streampca.open(first)
    for rule, values in (("skip", IMAGE[[0, 1, 3, 4]]), ("fill", tifffile.imread(first))):
        pca = streampca.PCA(2).fit(streampca.open(first, unwritten=rule))
        np.testing.assert_allclose(pca.explained_variance_, variances(values.reshape(len(values), -1))[:2])


def test_a_renamed_file_without_a_uuid_of_its_own_keeps_its_axes(tmp_path):
    ome_set(tmp_path, [IMAGE], lambda _, t, z, c: t and "a.ome.tif")
    path = (tmp_path / "a.ome.tif").rename(tmp_path / "b.ome.tif")
    np.testing.assert_array_equal(read(open_all(path)[0])[1:], IMAGE[1:])
    tifffile.tiffcomment(path, tifffile.tiffcomment(path).replace(" UUID=", " Creator="))
    np.testing.assert_array_equal(read(open_all(path)[0])[1:], IMAGE[1:])


@pytest.mark.parametrize("file_of", [split_inside_a_volume, lambda *_: "a.ome.tif"])
def test_time_points_that_micro_manager_lists_beyond_its_count_are_read(tmp_path, file_of):
    ome_set(tmp_path, [IMAGE], file_of, extratags=[(51123, "s", 0, '{"Frame": 0}', False)])
    for path in tmp_path.iterdir():
        tifffile.tiffcomment(path, tifffile.tiffcomment(path).replace('SizeT="6"', 'SizeT="4"'))
    np.testing.assert_array_equal(read(open_all(tmp_path / "*.tif")[0]), IMAGE)


def test_a_missing_file_is_named_unless_it_is_not_selected(tmp_path):
    ome_set(tmp_path, [IMAGE], by_channel)
    (tmp_path / "m_Ch2_000003.ome.tif").unlink()
    with pytest.raises(DataError, match=r"m_Ch2_000003\.ome\.tif is missing"):
        streampca.open(tmp_path / "*.tif")
    assert streampca.open(tmp_path / "*.tif", select=":,:,0").matrix().rows == 6


def test_a_file_of_another_image_under_a_listed_name_is_refused(tmp_path):
    ome_set(tmp_path, [IMAGE], by_channel)
    (tmp_path / "m_Ch2_000003.ome.tif").write_bytes((tmp_path / "m_Ch2_000004.ome.tif").read_bytes())
    with pytest.raises(DataError, match=r"000003\.ome\.tif: by its UUID"):
        open_all(tmp_path / "*.tif")


def test_axes_folded_into_time_are_not_time(tmp_path):
    ome_set(tmp_path, [IMAGE], by_channel, master="m.companion.ome")
    note = '<StructuredAnnotations><XMLAnnotation ID="A:0" Namespace="openmicroscopy.org/omero/dimension/modulo">'
    note += '<Value><Modulo><ModuloAlongT Type="lifetime" Start="0" End="1"/></Modulo></Value></XMLAnnotation>'
    master = tmp_path / "m.companion.ome"
    ending = f'<AnnotationRef ID="A:0"/></Image>{note}</StructuredAnnotations>'
    master.write_text(master.read_text().replace("</Image>", ending))
    (array,) = open_all(tmp_path / "*.tif")
    assert array.header.axes == ("time", None, "z", "c", "y", "x")
    np.testing.assert_array_equal(read(array), IMAGE.reshape(3, 2, *IMAGE.shape[1:]))


def micro_manager(path, pages, header):
    """A TIFF with Micro-Manager's tag, and `header(offsets of the pages)` after the first 8 bytes. Returns those."""
    room, size, note = 2048, 2 + 12 * 9 + 4, b'{"a": 1}\0\0'
    offsets = [room + n * (size + pages[0].nbytes + len(note)) for n in range(len(pages))]
    out = (struct.pack("<2sHI", b"II", 42, room) + header(offsets)).ljust(room, b"\0")
    for page, at, following in zip(pages, offsets, [*offsets[1:], 0], strict=True):
        tags = {256: PLANE[1], 257: PLANE[0], 258: 16, 259: 1, 262: 1, 273: at + size, 278: PLANE[0], 279: page.nbytes}
        out += struct.pack("<H", 9) + b"".join(struct.pack("<HHII", code, 4, 1, value) for code, value in tags.items())
        out += struct.pack("<HHIII", 51123, 2, len(note), at + size + page.nbytes, following) + page.tobytes() + note
    path.write_bytes(out)
    return [at + size for at in offsets]


def test_micro_managers_own_index_serves_where_it_wrote_no_xml(tmp_path):
    places = [(c, z, t, 0) for t in range(6) for c in range(2) for z in range(3)]
    for name, own in (("a_MMStack_Pos0.ome.tif", places[:20]), ("a_MMStack_Pos0_1.ome.tif", places[20:])):

        def header(offsets, own=own):
            rows = np.column_stack([own, offsets]).astype("<u4").tobytes()
            return struct.pack("<10I", 54773648, 40, 0, 0, 99384722, 0, 2355492, 0, 3453623, len(own)) + rows

        micro_manager(tmp_path / name, [IMAGE[t, z, c] for c, z, t, _ in own], header)
    (array,) = open_all(tmp_path / "*.tif")
    np.testing.assert_array_equal(read(array), IMAGE)


def test_ndtiff_is_arranged_by_its_index(tmp_path):
    places, name = list(np.ndindex(6, 3, 2)), b"a_NDTiffStack.tif"
    header = struct.pack("<5I", 483729, 3, 3, 2355492, 2) + b"{}"
    offsets = micro_manager(tmp_path / name.decode(), IMAGE.reshape(-1, *PLANE), lambda _: header)
    with open(tmp_path / "NDTiff.index", "wb") as file:
        for (t, z, c), at in zip(places, offsets, strict=True):
            axes = json.dumps({"time": t, "z": z - 1, "channel": ["GFP", "DAPI"][c]}).encode()
            file.write(struct.pack("<I", len(axes)) + axes + struct.pack("<I", len(name)) + name)
            file.write(struct.pack("<IiiiiIii", at, *PLANE[::-1], 1, 0, 0, 0, 0))
    (array,) = open_all(tmp_path / "*.tif")
    np.testing.assert_array_equal(read(array), IMAGE)


def test_time_points_listed_beyond_size_t_are_read_from_one_file_too(tmp_path):
    ome_set(tmp_path, [image := noise(6, 1, 2)], lambda *_: "a.ome.tif")
    path = tmp_path / "a.ome.tif"
    path.write_bytes(path.read_bytes().replace(b'SizeT="6"', b'SizeT="4"'))
    np.testing.assert_array_equal(read(open_all(path)[0]), image[:, 0])


def test_a_note_says_when_some_files_gave_the_whole_image(tmp_path):
    ome_set(tmp_path, [noise(6, 1, 2)], by_channel)
    assert "whole image, with 6 files not given" in streampca.PCA(1).fit(tmp_path / "*[1-3].ome.tif").summary()
    assert "not given" not in streampca.PCA(1).fit(tmp_path / "*.ome.tif").summary()
