"""Markdown, printed a line at a time."""

from collections.abc import Sequence

from benchmarks.cases import Case, Measurement
from benchmarks.targets import Verdict

MET = {True: "met", False: "**missed**", None: "not measured"}


def print_heading(suite: str, case: Case) -> None:
    print(f"\n### {suite}/{case.name}: {case.title}", flush=True)
    _print_header("Contender", "Time", "Over first row", "Peak memory", "Error", "Notes")


def print_row(label: str, measured: Measurement, first: Measurement) -> None:
    status = measured.status if measured.status != "ok" else ""
    _print_cells(
        label,
        _duration(measured.seconds) if measured.seconds else status,
        f"{_number(measured.seconds / first.seconds)}×" if measured.seconds and first.seconds else "",
        f"{measured.peak / 1e6:,.0f} MB" if measured.peak else "",
        f"{measured.error:.0e}" if measured.error is not None else "",
        ", ".join(filter(None, [measured.solver, measured.note])),
    )


def print_verdicts(verdicts: Sequence[Verdict]) -> None:
    if verdicts:
        _print_header("Target", "Wanted", "Measured", "Result")
    for verdict in verdicts:
        figure = "" if verdict.figure is None else _number(verdict.figure) + verdict.unit
        _print_cells(verdict.text, verdict.wanted, figure, MET[verdict.met])


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _duration(seconds: float) -> str:
    return f"{_number(seconds)} s" if seconds >= 0.1 else f"{_number(seconds * 1e3)} ms"


def _print_header(*names: str) -> None:
    print()
    _print_cells(*names)
    _print_cells(*["---"] * len(names))


def _print_cells(*cells: str) -> None:
    print("| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |", flush=True)
