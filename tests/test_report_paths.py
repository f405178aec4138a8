"""Reports are passed around, so they show no folder above the inputs' common one."""

import html
import os
from dataclasses import replace

import numpy as np
import pytest
import tifffile
from matplotlib.text import Text

import streampca
from streampca.figures import layout
from streampca.figures.contents import input_lines, report_contents, report_style
from streampca.figures.fields import open_scores
from streampca.figures.paths import ShownPaths

MOVIE = np.random.default_rng(0).normal(size=(12, 5, 6))


@pytest.fixture
def home(tmp_path, monkeypatch):
    """With two equal recordings, of which the model has a note, and a mask for each."""
    home = tmp_path / "Jane Roe"
    for folder in ("study/a", "study/<b>", "masks", "work"):
        (home / folder).mkdir(parents=True)
    for folder in ("a", "<b>"):
        np.savez(home / "study" / folder / "run.npz", x=MOVIE)
    np.save(home / "masks/run.npy", np.ones((5, 6)))
    monkeypatch.chdir(home / "work")
    return home


@pytest.mark.parametrize("is_absolute", [True, False])
def test_paths_are_relative_to_the_common_folder(home, is_absolute):
    root = home if is_absolute else "../../Jane Roe"
    inputs = [f"{root}/study/{folder}/run.npz" for folder in ("a", "<b>")]
    options = {"time": 0, "features": "time", "mask": f"{root}/masks/{{stem}}.npy", "n_components": 2}
    streampca.fit(inputs, home / "work/m.zarr", scores=home / "work/s.zarr", **options)
    streampca.report(home / "work/m.zarr", "r.html", scores=home / "work/s.zarr", title="/my/own <title>")
    page = (home / "work/r.html").read_text()
    assert "Jane Roe" not in page
    note = "a/run.npz:x and <b>/run.npz:x hold the same values"
    for text in (note, "a/run.npz:x: 12 × 5 × 6", "mask={stem}.npy", "/my/own <title>"):
        assert html.escape(text) in page
    assert ">s.zarr:scores: " in page


def test_a_sheet_shows_no_more_in_its_notes_or_its_labels(home):
    inputs = [home / "study" / folder / "run.npz" for folder in ("a", "<b>")]
    pca = streampca.fit(inputs, "m.zarr", scores="s.zarr", time=0, features="time", select=":,0", n_components=2)
    scores = open_scores(home / "work/s.zarr", pca.fitted_model)
    assert list(scores.dimensions[0].labels) == ["a/run.npz:x", "<b>/run.npz:x"]
    with report_style():
        texts = [
            text.get_text() for text in layout.sheet_figure(report_contents(pca, scores, "title", 2)).findobj(Text)
        ]
    assert "a/run.npz:x: 12 × 5 × 6, float64" in texts
    assert not [text for text in texts if "Roe" in text or "study" in text]


def test_a_stack_shows_its_first_and_last_file(home):
    for time in range(3):
        tifffile.imwrite(home / f"study/a/{time}.tif", MOVIE[time])
    pca = streampca.fit(home / "study/a/*.tif", "m.zarr")
    assert input_lines(pca) == ["0.tif to 2.tif: 3 × 5 × 6, float64"]


def test_inputs_that_have_moved_or_are_not_the_models_are_shortened_too(home):
    pca = streampca.fit(home / "study/*/run.npz", "m.zarr", time=0, n_components=2)
    os.rename(home / "study", home / "moved")
    fitted = streampca.update("m.zarr", home / "moved/*/run.npz").pca.fitted_model
    paths = ShownPaths(fitted.inputs)
    assert "Roe" in (note := pca.fitted_model.notes[-1])
    assert paths.note(note) == "run.npz:x and run.npz:x hold the same values, and both were counted"
    assert paths.labels([f"{home}/new/1/a.h5", f"{home}/new/2/a.h5"]) == ["1/a.h5", "2/a.h5"]


@pytest.mark.parametrize(
    ("locations", "shown"),
    [
        (["s3://lab/roe/a.zarr", "s3://lab/roe/more/b.zarr/"], ["a.zarr", "more/b.zarr"]),
        (["/data/run1/a.h5", "/data/run10/a.h5"], ["run1/a.h5", "run10/a.h5"]),
        (["/a.h5", "/mnt/b.h5"], ["a.h5", "mnt/b.h5"]),
    ],
)
def test_the_common_folder(locations, shown):
    record = streampca.PCA(2).fit(MOVIE[:, 0]).fitted_model.inputs[0]
    records = [replace(record, location=location) for location in locations]
    assert list(map(ShownPaths(records).input, records)) == shown
