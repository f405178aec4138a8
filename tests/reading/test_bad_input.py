"""Bad files and nonsense options get one message, and leave nothing behind."""

import contextlib
import dataclasses
import re
from pathlib import Path

import h5py
import numpy as np
import pytest
from reading.plain import write

import streampca
from streampca import StreamPCAError
from streampca.budget import parse_size
from streampca.cli import main
from streampca.model import ReadOptions

GOOD = np.random.default_rng(0).normal(size=(40, 6))


def holding(values):
    def make(path):
        with h5py.File(path, "w") as file:
            file["movie"] = values

    return make


def with_value(value):
    values = GOOD.copy()
    values[31, 4] = value
    return holding(values)


def truncated(path):
    path.write_bytes(write(path, GOOD, (8, 6)).read_bytes()[:-500])


def corrupt(path):
    with h5py.File(write(path, GOOD, (8, 6))) as file:
        offset = file["movie"].id.get_chunk_info(3).byte_offset
    with path.open("r+b") as file:
        file.seek(offset + 40)
        file.write(bytes(50))


def taken(path):
    holding(GOOD)(path)
    Path("pca.zarr").mkdir()
    Path("pca.zarr/thesis.tex").write_text("mine")


@pytest.mark.parametrize(
    ("make", "flags", "status", "message"),
    [
        (lambda path: None, [], 1, "in.h5"),
        (Path.touch, [], 1, "in.h5 is empty"),
        (truncated, [], 1, "in.h5.*(trunc|cut short|damaged)"),
        (corrupt, [], 1, r"in.h5.*chunk \(3, 0\) is damaged"),
        (holding(GOOD), ["--dataset", "film"], 2, "no dataset 'film'.*movie"),
        (holding(np.zeros((0, 6))), [], 1, r"in.h5.*\(0, 6\)"),
        (holding([[b"a", b"b"]] * 2), [], 1, "in.h5.*real numbers"),
        (holding(GOOD * 1j), [], 1, "in.h5.*real numbers"),
        (holding(GOOD[0]), [], 1, "at least two axes"),
        (with_value(np.nan), [], 1, r"in.h5.*NaN.*\[31, 4\]"),
        (with_value(np.inf), ["--missing", "mean"], 1, r"in.h5.*infinity.*\[31, 4\]"),
        (holding(GOOD), ["-k", "7"], 2, "choose 6 or fewer"),
        (holding(GOOD.reshape(40, 2, 3)), [], 2, r"\(40, 2, 3\).*--time"),
        (taken, [], 1, "pca.zarr"),
    ],
)
def test_a_bad_input_gets_one_message(tmp_path, monkeypatch, capsys, make, flags, status, message):
    monkeypatch.chdir(tmp_path)
    make(Path("in.h5"))
    before = set(tmp_path.rglob("*"))
    assert main(["fit", "in.h5", "-o", "pca.zarr", "--scores", "scores.h5", *flags]) == status
    (error,) = re.findall("error: .*", capsys.readouterr().err, re.DOTALL)
    assert re.search(message, error) and error.count("\n") == 1
    assert set(tmp_path.rglob("*")) == before


NONSENSE = [
    *(True, False, -1, 0, 2, 10**30, 1.5, np.nan, np.inf, 1j, b"0", object(), len, slice(2), ..., Path("nowhere")),
    *("", " ", ",", ":", "-", "time", "0,0", "9" * 5000, "a\0b", "\ud800", "{dir}", "{stem}/{", "dff:nan", "é"),
    *([], [[]], [None], ["a"], [[1], [1, 2]], [10**400], {}, {"a": 1}, {0}, (0, 9), range(0)),
    *(np.array(1), np.zeros(0), np.zeros((2, 0)), np.ones((2, 2)), np.ones(3, complex), np.ma.masked_all(3)),
]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "option", [field.name for field in dataclasses.fields(ReadOptions)] + ["sample_weight", "data"]
)
def test_nonsense_in_an_option_is_an_error_of_ours_or_harmless(tmp_path, monkeypatch, option):
    monkeypatch.chdir(tmp_path)
    path, refused = write(tmp_path / "in.h5", GOOD.reshape(40, 2, 3), (8, 2, 3)), 0
    for value in NONSENSE:
        options = {"data": path, "time": 0, option: value}
        data, weights = options.pop("data"), options.pop("sample_weight", None)
        try:
            pca = streampca.PCA(1).fit(streampca.open(data, **options), sample_weight=weights)
        except StreamPCAError:
            refused += 1
        except Exception as error:
            pytest.fail(f"{option}={value!r:.50} raised {error!r}")
        else:
            assert np.isfinite(pca.explained_variance_).all()
    assert refused > len(NONSENSE) / 2


def test_an_unknown_option_and_rival_ones_are_refused():
    for options in ({"normalise": "dff"}, {"samples": 0, "features": 1}, {"period": 2, "bin": 2}):
        with pytest.raises(streampca.UsageError, match=next(iter(options))):
            streampca.open(GOOD, **options)


def texts(rng, words, count=400):
    return ["".join(rng.choice(words, rng.integers(1, 7))) for _ in range(count)]


def test_select_means_what_numpy_means_or_is_refused(rng):
    values, accepted = rng.normal(size=(5, 4, 6, 3)), 0
    for text in texts(rng, [*":::,,,0123- ", "...", "-1", "::2", "99"], 1500):
        with contextlib.suppress(StreamPCAError):
            view = streampca.open(values, select=text, time=0).runs[0].view
            expected = eval(f"values[{re.sub(r'(?<![0-9])0+(?=[0-9])', '', text)}]", {"values": values})
            assert view.header.shape == expected.shape
            box = tuple(slice(0, size) for size in expected.shape)
            np.testing.assert_array_equal(view.read(box, np.empty(expected.shape)), expected)
            accepted += 1
    assert accepted > 100


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("raw", ["int16:", "f4:", ">", "int", ":", ",", "-1", "-1,", "6", "0", "9" * 20, " ", "O"]),
        ("samples", [*"01,- t²_", "time", "9" * 20]),
        ("time", [*"01,- t²_", "time", "9" * 20]),
        ("normalize", ["dff", "dff:", "dff:", "zscore", "1", "e999", "-", ".", "inf", " "]),
        ("memory", [*"019.e- GMiBk", "9" * 400]),
    ],
)
def test_the_small_parsers_accept_or_refuse_any_text(tmp_path, rng, option, words):
    GOOD.tofile(path := tmp_path / "in.bin")
    outcomes = set()
    for text in [*texts(rng, words), "f4:-1,6"]:
        try:
            parse_size(text) if option == "memory" else streampca.open(path, **{"raw": "f8:-1,6", option: text})
            outcomes.add("accepted")
        except StreamPCAError:
            outcomes.add("refused")
    assert outcomes == {"accepted", "refused"}


@pytest.mark.parametrize("flag", ["--mask", "--feature-weights", "--confounds"])
@pytest.mark.parametrize("given", ["data-own.npy", "{dir}/{stem}-own.npy"])
def test_not_even_force_replaces_a_mask_weights_or_confounds(tmp_path, monkeypatch, flag, given):
    monkeypatch.chdir(tmp_path)
    np.save("data.npy", GOOD)
    np.save("data-own.npy", own := np.arange(1.0, 41 if flag == "--confounds" else 7))
    assert main(["fit", "data.npy", flag, given, "-o", "model.zarr", "--scores", "data-own.npy", "--force"]) == 1
    assert not main(["fit", "data.npy", flag, given, "-o", "model.zarr"])
    assert main(["transform", "model.zarr", "data.npy", "-o", "data-own.npy", "--force"]) == 1
    assert np.array_equal(np.load("data-own.npy"), own)


def test_an_update_with_a_flat_table_refuses_options_that_need_axes(tmp_path):
    streampca.fit(streampca.open(GOOD.reshape(40, 2, 3), time=0), tmp_path / "model.zarr")
    with pytest.raises(streampca.UsageError, match="flat table"):
        streampca.update(tmp_path / "model.zarr", GOOD, select=":10")
