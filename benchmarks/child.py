"""The fresh process in which one row runs once: `python -m benchmarks.child FOLDER`."""

import pickle
import sys
from pathlib import Path

import numpy as np

from benchmarks import machine
from benchmarks.cases import Measurement, Row
from benchmarks.trial import Trial, UnavailableError

REQUEST, REPLY = "request.pickle", "reply.pickle"


def run(row: Row, trial: Trial) -> tuple[Measurement, np.ndarray | None]:
    if row.warm_up:
        row.job(trial.rehearsal())
    variances = row.job(trial)
    peak = trial.peak or machine.peak_memory()
    return Measurement(
        "ok", trial.seconds, peak, solver=trial.solver, note=trial.note, figures=trial.figures
    ), variances


def main(exchange: Path) -> None:
    try:
        reply = run(*pickle.loads((exchange / REQUEST).read_bytes()))
    except ModuleNotFoundError as error:
        if (error.name or "").startswith("streampca."):
            raise
        reply = Measurement("unavailable", note=str(error)), None
    except UnavailableError as error:
        reply = Measurement("unavailable", note=str(error)), None
    except Exception as error:
        if type(error).__name__ != "BudgetError":  # by name, so that a peer's process never imports streampca
            raise
        reply = Measurement("refused", note="does not fit the budget"), None
    (exchange / REPLY).write_bytes(pickle.dumps(reply))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
