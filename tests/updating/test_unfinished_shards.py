"""`merge` says what it merged, and never leaves out a model that is still being fitted."""

import logging
import os
from pathlib import Path

import faults
import numpy as np
import pytest
from updating.lab import assert_holds, fit, recording, write

import streampca
from streampca.cli import main
from streampca.errors import DataError, OutputExistsError
from streampca.store.atomic import locked

VALUES = recording(90)


@pytest.fixture(autouse=True)
def two_of_three(in_own_folder):
    os.mkdir("shards")
    for number, share in enumerate(np.split(VALUES, [20, 50])):
        write(f"{number}.npy", share)
    for number in range(2):
        fit(f"{number}.npy", f"shards/{number}.zarr")


def test_what_was_merged_is_listed(capsys, caplog):
    listing = ["merged shards/0.zarr: 20 samples", "merged shards/1.zarr: 30 samples"]
    with caplog.at_level(logging.INFO, "streampca"):
        streampca.merge("shards/*.zarr", "m.zarr")
    assert caplog.messages == listing
    assert main(["merge", "shards/*", "-o", "m.zarr", "--force"]) == 0
    assert capsys.readouterr().err.splitlines() == [f"streampca: {line}" for line in listing]


@pytest.mark.parametrize("trace", ["2.zarr.partial", ".streampca-lock-2.zarr", ".streampca-new-0123abcd-2.zarr"])
@pytest.mark.parametrize(
    "models",
    ["shards/*.zarr", "shards/*", "shards/*.zarr/", "sh*/[0-9].zarr", "**/?.zarr", ["shards/0.zarr", "shards/2.zarr"]],
)
def test_a_shard_that_is_not_saved_yet_stops_the_merge(trace, models):
    os.mkdir(f"shards/{trace}")
    with pytest.raises(DataError, match=r"yet: shards/2\.zarr is unfinished \([^;]*\)\. Wait.*run it again"):
        streampca.merge(models, "m.zarr")
    assert not os.path.exists("m.zarr")


def test_wherever_a_fit_is_killed_the_merge_is_whole_or_refused():
    def fit_third():
        streampca.fit("2.npy", "shards/2.zarr", n_components=3, checkpoint_every=0, overwrite=True)

    refusals = 0
    for position in range(1, 200, 9):  # the first operation makes the lock
        faults.run(fit_third, "kill", position)
        try:
            streampca.merge("shards/*.zarr", "m.zarr", overwrite=True)
        except DataError as error:
            refusals += "shards/2.zarr is unfinished" in str(error)
        else:
            assert_holds(VALUES)
    fit_third()
    streampca.merge("shards/*.zarr", "m.zarr", overwrite=True)
    assert_holds(VALUES)
    assert refusals


def test_a_shard_that_is_being_fitted_again_stops_the_merge():
    with locked("shards/1.zarr"):
        error = faults.run(lambda: streampca.merge("shards/*.zarr", "m.zarr") and None).error
    assert "shards/1.zarr is unfinished (another job is writing it)" in str(error)
    os.mkdir("shards/1.zarr.partial")
    for models in (["shards/0.zarr", "shards/1.zarr"], ["shards/0.zarr", "shards/1.zarr.partial"]):
        with pytest.raises(DataError, match=r"shards/1\.zarr\.partial exists"):
            streampca.merge(models, "m.zarr")


def test_what_killed_jobs_left_beside_whole_models_or_elsewhere_stops_nothing():
    for name in (".streampca-lock-1.zarr", ".streampca-lock-all.zarr", "other.partial"):
        Path("shards", name).touch()
    streampca.merge("shards/*.zarr", "shards/all.zarr")
    assert_holds(VALUES[:50], "shards/all.zarr")


def test_a_glob_that_the_shell_expanded_gets_a_warning(caplog):
    os.mkdir("shards/2.zarr.partial")
    streampca.merge(["shards/0.zarr", "shards/1.zarr"], "m.zarr")
    assert_holds(VALUES[:50])
    assert "left out: shards/2.zarr is unfinished" in caplog.text


def test_an_output_that_the_glob_matches_is_never_replaced():
    streampca.merge("shards/*.zarr", "shards/all.zarr")
    with pytest.raises(OutputExistsError, match="is the input"):
        streampca.merge("shards/*.zarr", "shards/all.zarr", overwrite=True)
