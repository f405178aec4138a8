"""The command line gives the Python calls' answers, and behaves as a Unix tool does."""

import dataclasses
import json
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import servers
import zarr

import streampca
from streampca.cli import main
from streampca.cli.parser import parse
from streampca.model import RULES, ReadOptions
from streampca.solvers import SOLVERS

web = servers.web
PROGRAM = [sys.executable, "-m", "streampca"]
ROWS = np.random.default_rng(0).normal(size=(60, 12)) * np.arange(12, 0, -1) + 100
COMMANDS = ["fit", "update", "merge", "transform", "reconstruct", "report", "export", "info", "demo"]


def dense(rows):
    """The variances and the components."""
    _, singular, components = np.linalg.svd(rows - rows.mean(0), full_matrices=False)
    return singular**2 / (len(rows) - 1), components


def variances(model):
    return zarr.open_array(f"{model}/explained_variance", mode="r")[:]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)  # it would hide what is left in a buffer
    np.save("day1.npy", ROWS[:40])
    np.save("day2.npy", ROWS[40:])


@pytest.fixture
def run(capsys):
    def run(line, status=0):
        """What the command printed."""
        found = main(shlex.split(line))
        printed = capsys.readouterr()
        assert found == status, printed.err
        assert "Traceback" not in printed.err
        return printed

    return run


def test_fit_prints_the_plan_and_then_the_variances(run):
    printed = run("fit day1.npy -o pca.zarr day2.npy --scores scores.npy")
    expected, components = dense(ROWS)
    np.testing.assert_allclose(variances("pca.zarr"), expected[:10], rtol=1e-6)
    np.testing.assert_allclose(abs(np.load("scores.npy")), abs((ROWS - ROWS.mean(0)) @ components[:10].T), atol=1e-4)
    plan, summary = printed.out.split("\n\n", 1)
    assert "covariance" in plan
    assert summary.strip().endswith(streampca.load("pca.zarr").summary().strip())
    assert printed.err == ""


def test_a_dry_run_needs_no_output_and_writes_none(run):
    assert "covariance" in run("fit day1.npy --dry-run").out
    run("fit day1.npy --dry-run -o pca.zarr --scores scores.zarr")
    assert sorted(os.listdir()) == ["day1.npy", "day2.npy"]


@pytest.mark.parametrize("text, count", [("3", 3), ("all", None), ("0.8", 0.8), ("mle", "mle")])
def test_k_is_n_components(run, text, count):
    run(f"fit day1.npy -k {text} -o pca.zarr")
    assert len(variances("pca.zarr")) == streampca.PCA(count).fit(ROWS[:40]).n_components_


def test_every_setting_reaches_the_model(run):
    flags = "--no-center --standardize --whiten --ddof 0 --solver gram --precision float64"
    run(f"fit day1.npy -o pca.zarr -k 2 {flags} --memory 1GB --threads 1 --checkpoint-every 5 --no-progress")
    settings = {"center": False, "standardize": True, "whiten": True, "ddof": 0, "precision": "float64"}
    assert streampca.info("pca.zarr")["settings"] == {"n_components": 2, "solver": "gram", **settings}


@pytest.mark.parametrize("line", ["fit a", "update m", "transform m a -o s", "reconstruct m a -o s", "info a"])
def test_every_reading_option_is_a_flag(line):
    for option in dataclasses.fields(ReadOptions):
        flag = [f"--{option.name.replace('_', '-')}", *([] if option.name == "stack" else ["1"])]
        assert parse([*line.split(), *flag])[1][option.name] in ("1", 1)


def test_a_value_may_start_with_a_minus(run):
    run("fit day1.npy --select -30:,-5: --samples -2 -o pca.zarr")
    np.testing.assert_allclose(variances("pca.zarr"), dense(ROWS[10:40, -5:])[0], rtol=1e-6)
    assert parse(["fit", "a", "--features", "-2,-1"])[1]["features"] == "-2,-1"


def test_update_and_merge_equal_one_fit(run):
    for day in ("day1", "day2"):
        run(f"fit {day}.npy -k 3 -o {day}.zarr")
    run("merge day1.zarr day2.zarr -k 4 -o merged.zarr")
    np.testing.assert_allclose(variances("merged.zarr"), dense(ROWS)[0][:4], rtol=1e-6)
    changed, unchanged = run("update day1.zarr -k 5 'day*.npy'").out, run("update day1.zarr").out
    np.testing.assert_allclose(variances("day1.zarr"), dense(ROWS)[0][:5], rtol=1e-6)
    summary = streampca.load("day1.zarr").summary().strip()
    assert summary in changed
    assert unchanged and summary not in unchanged


def test_transform_and_reconstruct(run):
    run("fit day1.npy -k 5 -o pca.zarr")
    run("transform pca.zarr day2.npy -o scores.npy --select :7")
    run("reconstruct pca.zarr day2.npy -o denoised.npy -k 2")
    mean, components = ROWS[:40].mean(0), dense(ROWS[:40])[1]
    scores = (ROWS[40:] - mean) @ components.T
    np.testing.assert_allclose(abs(np.load("scores.npy")), abs(scores[:7, :5]), atol=1e-4)
    np.testing.assert_allclose(np.load("denoised.npy"), scores[:, :2] @ components[:2] + mean, atol=1e-4)


def test_report_and_export(run):
    np.save("movie.npy", ROWS.reshape(60, 3, 4))
    run("fit movie.npy --time 0 -k 2 -o pca.zarr --scores scores.zarr")
    run("report pca.zarr --scores scores.zarr -o report.html --memory 1GB --threads 1")
    assert "movie.npy" in Path("report.html").read_text()
    run("export pca.zarr -o maps.tif --memory 1GB --threads 1")
    assert streampca.info("maps.tif")["arrays"][0]["shape"] == [2, 3, 4]


def test_info_is_text_or_json(run):
    run("fit 'day*.npy' -o pca.zarr")
    for path in ("day1.npy", "pca.zarr"):
        assert json.loads(run(f"info {path} --json").out) == streampca.info(path)
    assert ["day1.npy", "(40,", "12)", "float64"] in map(str.split, run("info day1.npy").out.splitlines())
    assert ["n_samples", "60"] in map(str.split, run("info pca.zarr").out.splitlines())


def test_demo_names_its_report(run):
    assert Path(run("demo -o shown").out.split()[-1]) == Path("shown/report.html")
    assert "synthetic" in Path("shown/report.html").read_text()


@pytest.mark.parametrize(
    "line, status, word",
    [
        ("", 2, "COMMAND"),
        ("fitt day1.npy", 2, "fitt"),
        ("fit day1.npy", 2, "-o"),
        ("fit day1.npy -o m.zarr --stand", 2, "--stand"),
        ("fit day1.npy -o m.zarr -k 0", 2, "-k"),
        ("fit day1.npy -o m.zarr -k nan", 2, "-k"),
        ("fit day1.npy -o m.zarr --memory lots", 2, "lots"),
        ("fit day1.npy -o m.zarr --memory ''", 2, "memory"),
        ("fit day1.npy -o m.zarr --threads 0", 2, "threads"),
        ("fit day1.npy -o m.zarr --solver best", 2, "covariance"),
        ("fit day1.npy -o m.zarr --period x", 2, "--period"),
        ("fit day1.npy -o m.zarr --checkpoint-every -1", 2, "checkpoint"),
        ("info day1.npy day2.npy", 2, "day2.npy"),
        ("fit absent.h5 -o m.zarr", 1, "absent.h5"),
        ("fit day1.npy -o absent/m.zarr", 1, "absent"),
        ("fit day1.npy -o m.zarr --memory 10MB", 1, "would do"),
        ("fit day1.npy -o day1.npy --force", 1, "never"),
        ("update absent.zarr", 1, "absent.zarr"),
        ("transform day1.npy day2.npy -o s.zarr", 1, "day1.npy"),
    ],
)
def test_a_problem_is_one_line_and_a_status(run, line, status, word):
    (message,) = run(line, status).err.splitlines()
    assert message.startswith("streampca: error: ")
    assert word in message
    assert sorted(os.listdir()) == ["day1.npy", "day2.npy"]


def test_only_force_replaces_an_output(run):
    run("fit day1.npy -k 2 -o pca.zarr")
    assert "--force" in run("fit day1.npy -k 3 -o pca.zarr", 1).err
    assert len(variances("pca.zarr")) == 2
    run("fit day1.npy -k 3 -o pca.zarr --force")
    assert len(variances("pca.zarr")) == 3


def test_running_out_of_memory_is_one_line(run, monkeypatch):
    monkeypatch.setattr("streampca.jobs.info.info", lambda path: np.empty(2**60, np.uint8))
    assert "--memory" in run("info day1.npy", 1).err


def test_control_characters_do_not_reach_the_terminal(run):
    name = "a\x1b[2J\r\x9b\u202e\udcff.h5"
    with h5py.File(name, "w") as file:
        file.create_dataset("b\x1b]0;title\x07", data=ROWS).dims[1].label = "c\x1b[31m"
    lines = [f"fit '{name}' -o pca.zarr", f"info '{name}'", f"info '{name}' --json", "info pca.zarr"]
    said = [run(line) for line in lines] + [run(f"info '{name}\nx'", 1), run(f"info day1.npy '{name}'", 2)]
    for printed in said:
        assert (printed.out + printed.err).replace("\n", "").isprintable()
    assert all(spelled in said[0].out for spelled in (r"a\x1b[2J\r", r"b\x1b]0;title\x07", r"c\x1b[31m"))
    assert said[4].err.count("\n") == 1


@pytest.mark.parametrize(
    "line",
    [
        "URL",
        "info day1.npy URL",
        "info URL",
        "fit URL -o pca.zarr",
        "fit day1.npy -o URL",
        "fit day1.npy -o pca.zarr --scores URL",
        "fit day1.npy -o pca.zarr --unknown=URL",
        "fit day1.npy -o pca.zarr --threads URL",
        "fit day1.npy -o pca.zarr --memory URL",
        "fit day1.npy -o pca.zarr --mask URL",
        "update URL",
        "export URL -o maps.tif",
    ],
)
def test_a_urls_secret_part_is_in_no_message(web, capsys, line):
    url = web.url.replace("://", "://alice:hun\\ter2@") + "/absent.zarr?signature=sesame"
    assert main([word.replace("URL", url) for word in line.split()]) in (1, 2)
    printed = capsys.readouterr()
    assert printed.err.startswith("streampca: error: ")
    assert not [secret for secret in ("alice", "ter2", "sesame") if secret in printed.out + printed.err]


def test_help_lists_every_choice_and_imports_no_numpy():
    code = (
        "import sys; from streampca.cli import main\n"
        f"for words in [[], *([name] for name in {COMMANDS})]:\n"
        "    assert not main([*words, '--help'])\n"
        "sys.exit('numpy' in sys.modules)"
    )
    process = subprocess.run([sys.executable, "-c", code], env={**os.environ, "COLUMNS": "200"}, capture_output=True)
    assert (process.returncode, process.stderr) == (0, b"")
    wanted = [*SOLVERS, *RULES, *(f"usage: streampca {name}" for name in COMMANDS)]
    assert not [text for text in wanted if text not in process.stdout.decode()]


def test_every_public_name_is_what_it_says():
    assert {getattr(streampca, name).__name__ for name in streampca.__all__ if name != "__version__"} == {
        *streampca.__all__
    } - {"__version__"}
    assert {*COMMANDS, "PCA", "load", "open"} <= set(dir(streampca))
    assert not hasattr(streampca, "fitt")


@pytest.mark.parametrize("line", ["fit day1.npy -o pca.zarr", "--help"])
def test_a_closed_pipe_is_quiet_and_the_job_is_done(line):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer) as closed:
        process = subprocess.run([*PROGRAM, *line.split()], stdout=closed, stderr=subprocess.PIPE)
    assert (process.returncode, process.stderr) == (0, b"")
    assert os.path.exists("pca.zarr") == line.startswith("fit")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="no device that is always full")
def test_a_full_stdout_is_a_disk_problem():
    with open("/dev/full", "w") as full:
        process = subprocess.run([*PROGRAM, "info", "day1.npy"], stdout=full, stderr=subprocess.PIPE, text=True)
    assert (process.returncode, len(process.stderr.splitlines())) == (1, 1)
    assert "standard output" in process.stderr


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_a_command_and_leaves_nothing(run, web, stop):
    run("fit day1.npy -o pca.zarr")
    zarr.create_array("rows.zarr", data=ROWS, chunks=(20, 12))
    before = set(os.listdir())

    def stop_once_writing(path, attempt):
        if any(name.startswith(".streampca-new") for name in os.listdir()):
            process.send_signal(stop)  # once for each request in flight

    web.fault = stop_once_writing
    process = subprocess.Popen(
        [*PROGRAM, "transform", "pca.zarr", f"{web.url}/rows.zarr", "-o", "scores.zarr"],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a shell's background jobs ignore it
    )
    assert process.communicate(timeout=120)[1].decode() == f"streampca: stopped by {stop.name}\n"
    assert (process.returncode, set(os.listdir())) == (-stop, before)


def test_the_published_answers(run, reference):
    for case in json.loads((reference / "answers.json").read_text()).values():
        words = [f"{reference}/{word}" if "." in word else word for word in shlex.split(case["arguments"])]
        run(shlex.join(["fit", *words, "-k", "5", "-o", "pca.zarr", "--force"]))
        np.testing.assert_allclose(variances("pca.zarr"), case["explained_variance"], rtol=1e-6)
        facts = json.loads(run("info pca.zarr --json").out)
        assert (facts["n_samples"], facts["n_features"]) == (case["n_samples"], case["n_features"])


def test_watch_takes_in_what_arrives_until_it_is_stopped(run):
    os.rename("day2.npy", "later")
    run("fit 'day*.npy' -o pca.zarr")
    command = [*PROGRAM, "update", "pca.zarr", "--watch", "0.05"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        try:
            os.rename("later", "day2.npy")
            assert any("day2.npy" in line for line in process.stdout)
        finally:
            process.terminate()
    assert process.returncode == -signal.SIGTERM
    np.testing.assert_allclose(variances("pca.zarr"), dense(ROWS)[0][:10], rtol=1e-6)


def test_the_batch_example_fits_a_folder_and_can_be_run_again():
    script = Path(__file__).parents[1] / "scripts" / "batch_example.py"
    command = [sys.executable, script, ".", "results", "-k", "3"]
    for name, rows in (("day 1.h5", ROWS[:25]), ("day 2.H5", ROWS[25:])):
        with h5py.File(name, "w") as file:
            file["rows"] = rows
        Path("broken.h5").write_text("not HDF5")
        process = subprocess.run(command, capture_output=True, text=True)
        assert (process.returncode, process.stderr.count("\n")) == (1, 1)
        assert "broken.h5" in process.stderr
    np.testing.assert_allclose(variances("results/all.zarr"), dense(ROWS)[0][:3], rtol=1e-6)
