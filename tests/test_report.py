import base64
import re
import subprocess
import sys
from html.parser import HTMLParser

import matplotlib
import nibabel
import numpy as np
import pytest
import xarray

import streampca
from streampca.budget import parse_size
from streampca.errors import BudgetError, DataError, OutputExistsError, StoreError, UsageError
from streampca.figures import layout
from streampca.figures.contents import report_contents, report_style
from streampca.figures.fields import open_scores

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.texts.append(data)

    def fact(self, name):
        return self.texts[self.texts.index(name) + 1]


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape)


def named(dims, *shape, **coords):
    return xarray.DataArray(noise(*shape), coords, dims.split())


@pytest.fixture
def job(tmp_path):
    """The paths of a table, its model and its scores."""
    data, model, scores = (tmp_path / name for name in ("data.npy", "pca.zarr", "scores.zarr"))
    np.save(data, noise(200, 10) * np.arange(1, 11))
    streampca.fit(data, model, scores=scores, n_components=2)
    return data, model, scores


def test_the_page_is_self_contained_and_its_numbers_are_the_dense_ones(job, tmp_path):
    data, model, scores = job
    streampca.report(model, tmp_path / "report.html", scores=scores)
    report = Page(tmp_path / "report.html")
    links = [value for _, attrs in report.tags for key, value in attrs.items() if key in ("src", "href")]
    assert len(links) == 8  # density, scree, cumulative, mean, and two components with their scores
    assert all(base64.b64decode(link.removeprefix("data:image/png;base64,"))[1:4] == b"PNG" for link in links)

    values = np.load(data)
    squares = np.linalg.svd(values - values.mean(0), compute_uv=False) ** 2
    assert report.fact("variance lost") == f"{squares[2:].sum() / squares.sum():.1%}"
    assert report.fact("compression") == f"{2000 / (2 * 210 + 10):.2f}×"
    assert float(report.fact("1")) == pytest.approx(squares[0] / 199, rel=1e-5)
    assert report.fact("Inputs").endswith("data.npy: 200 × 10, float64")
    assert report.fact("Reading") == "the defaults"


def cifti(folder):
    axes = nibabel.cifti2.cifti2_axes
    left, right = (
        axes.BrainModelAxis.from_surface(np.arange(n), n, side) for n, side in [(30, "CortexLeft"), (40, "CortexRight")]
    )
    image = nibabel.Cifti2Image(noise(12, 70).astype("f4"), (axes.SeriesAxis(0, 0.7, 12), left + right))
    image.to_filename(path := folder / "run.dtseries.nii")
    return path


DAYS = np.arange("2020-01-01", "2020-03-01", dtype="M8[D]").astype("M8[ns]")
SHAPES = {
    "one feature": (noise(30, 1), 1, {}),
    "constant": (np.full((8, 4, 5), 7), 2, {"time": 0}),
    "k = 1 over masked pixels": (noise(6, 9, 8), 1, {"time": 0, "features": "time", "mask": noise(9, 8) > 0}),
    "volume": (named("time z y x", 5, 40, 6, 9), 2, {}),
    "tiny values in a sliver": (1e-20 * noise(5, 2, 900), 2, {"time": 0}),
    "pixels of two planes": (named("time z y x", 6, 2, 87, 76), 2, {"features": "time"}),
    "long names on a flat image": (named(f"time {'row' * 20} {'column' * 9}", 6, 8, 30), 2, {}),
    "inputs of volumes": ([noise(6, 3, 5, 4), 2 * noise(6, 3, 5, 4)], 2, {"time": 0, "features": "time"}),
    "time among the features": (named("trial time cell", 9, 30, 4), 2, {"samples": "trial"}),
    "dates and names": (named("time $_$", 60, 20, time=DAYS, **{"$_$": [f"$^${n}" * 9 for n in range(20)]}), 2, {}),
    "CIFTI": (cifti, 2, {}),
}


@pytest.mark.parametrize("case", SHAPES)
def test_every_shape_is_drawn_whole_and_labelled(case, tmp_path):
    data, count, options = SHAPES[case]
    source = streampca.open(data(tmp_path) if callable(data) else data, **options)
    pca = streampca.PCA(count).fit(source)
    pca.transform(source, out=tmp_path / "scores.zarr")
    with report_style():
        contents = report_contents(pca, open_scores(tmp_path / "scores.zarr", pca.fitted_model), "title", 2)
        panels = [*contents.overview, contents.polar, contents.density, contents.components[0], contents.scores[0]]
        for panel in filter(None, panels):
            figure = layout.panel_figure(panel)
            figure.draw_without_rendering()
            [ax] = figure.axes
            assert ax.get_title()
            assert ax.get_xlabel()
            assert ax.get_ylabel()
            assert all(figure.bbox.padded(1).contains(*corner) for corner in ax.get_tightbbox().corners()), panel
    if case == "CIFTI":
        [ax] = layout.panel_figure(contents.components[0]).axes
        assert [(text.get_text(), text.get_position()[0]) for text in ax.texts] == [
            ("cortex left", 15),
            ("cortex right", 50),
        ]


@pytest.mark.parametrize(("name", "start"), [("sheet.PNG", b"\x89PNG"), ("sheet.pdf", b"%PDF"), ("page.html", b"<!DO")])
def test_names_stay_text(tmp_path, name, start):
    path = tmp_path / "<img src=x>$\\nope$&amp;\n魚.npy"
    np.save(path, noise(9, 4))
    streampca.report(streampca.PCA(1).fit(path), tmp_path / name)
    assert (tmp_path / name).read_bytes().startswith(start)
    if name == "page.html":
        report = Page(tmp_path / name)
        assert report.texts.count("Principal components of <img src=x>$\\nope$&amp;\\n魚.npy") == 2
        assert ("img", {"src": "x"}) not in report.tags


def test_a_long_title_stays_on_the_sheet():
    with report_style():
        figure = layout.sheet_figure(report_contents(streampca.PCA(1).fit(noise(9, 4)), None, "W" * 300, 1))
        figure.draw_without_rendering()
        assert figure.get_tightbbox().x1 <= figure.get_figwidth()


@pytest.mark.parametrize("name", ["scores.zarr", "scores.h5"])
def test_scores_from_before_an_update_are_refused(job, tmp_path, name):
    data, model, _ = job
    streampca.transform(model, data, tmp_path / name, overwrite=True)
    np.save(tmp_path / "more.npy", noise(30, 10))
    streampca.update(model, tmp_path / "more.npy")
    with pytest.raises(DataError, match=f"{name} came from another model.*transform again"):
        streampca.report(model, tmp_path / "report.html", scores=tmp_path / name)
    assert not list(tmp_path.glob("*report.html"))


def test_scores_that_name_no_model_are_checked_by_shape_and_flagged(job, tmp_path):
    data, model, _ = job
    with pytest.raises(DataError, match=r"shape \(200, 10\)"):
        streampca.report(model, tmp_path / "report.html", scores=data)
    with pytest.raises(DataError, match="model, not scores"):
        streampca.report(model, tmp_path / "report.html", scores=model)
    streampca.transform(model, data, tmp_path / "scores.npy")
    streampca.report(model, tmp_path / "report.html", scores=tmp_path / "scores.npy")
    assert "only their shape was checked" in (tmp_path / "report.html").read_text()


def test_an_output_is_replaced_only_on_request_and_only_whole(job, tmp_path, monkeypatch):
    _, model, _ = job
    (out := tmp_path / "report.png").write_text("mine")
    before = set(tmp_path.iterdir())
    with pytest.raises(OutputExistsError, match="--force"):
        streampca.report(model, out)
    with pytest.raises(StoreError, match="inside"):
        streampca.report(model, model / "report.png")
    with pytest.raises(UsageError, match=r"\.html, \.png or \.pdf"):
        streampca.report(model, tmp_path / "report.docx")

    def fill_the_disk(contents, path, kind):
        path.write_text("half")
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(layout, "write_sheet", fill_the_disk)
        with pytest.raises(StoreError, match="no space left"):
            streampca.report(model, out, overwrite=True)
    assert (out.read_text(), set(tmp_path.iterdir())) == ("mine", before)
    streampca.report(model, out, overwrite=True)
    assert out.read_bytes().startswith(b"\x89PNG")


def test_the_users_matplotlib_settings_neither_matter_nor_change(job, tmp_path):
    streampca.report(job[1], tmp_path / "plain.png")
    with matplotlib.rc_context({"text.usetex": True, "savefig.bbox": "tight", "axes.facecolor": "black"}):
        before = dict(matplotlib.rcParams.copy())
        streampca.report(job[1], tmp_path / "styled.png")
        assert dict(matplotlib.rcParams.copy()) == before
    assert (tmp_path / "plain.png").read_bytes() == (tmp_path / "styled.png").read_bytes()


def test_a_report_chooses_no_backend(job, tmp_path, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "template")
    script = (
        "import sys, streampca, matplotlib; streampca.report(*sys.argv[1:]); "
        "print(matplotlib.get_backend(), 'matplotlib.pyplot' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script, job[1], tmp_path / "a.pdf"], capture_output=True, text=True)
    assert done.stdout.split() == ["template", "False"], done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_scores_larger_than_the_budget_fit_in_the_budget_that_a_refusal_names(job, tmp_path):
    values = np.lib.format.open_memmap(many := tmp_path / "many.npy", "w+", "f8", (3584, 3584, 2))
    values[::100] = noise(36, 3584, 2)  # the rest takes no disk
    with pytest.raises(BudgetError, match="would do") as refusal:
        streampca.report(job[1], tmp_path / "report.pdf", scores=many, memory="10MB")
    budget = re.search(r"--memory (\S+)", str(refusal.value))[1]
    script = """if True:
        import re, sys
        from streampca import report
        def status(key):
            return 1024 * int(re.search(key + r":\\s*(\\d+)", open("/proc/self/status").read())[1])
        before = status("VmRSS")
        report(sys.argv[1], sys.argv[2], scores=sys.argv[3], memory=sys.argv[4])
        print(status("VmHWM") - before)
    """
    added = subprocess.check_output([sys.executable, "-c", script, job[1], tmp_path / "report.pdf", many, budget])
    assert int(added) <= parse_size(budget) < values.nbytes
