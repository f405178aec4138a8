"""Time streampca beside its peers and the floor, and say which targets are met."""

import argparse
import json
import platform
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from benchmarks import machine, tables
from benchmarks.cases import Case, Measurement
from benchmarks.runner import SLOW_SECONDS, Runner
from benchmarks.suites import DEFAULT_SUITES, SUITES
from benchmarks.targets import judge


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help=f"of {', '.join(SUITES)}; by default all but the last")
    add("--only", type=re.compile, default="", metavar="REGEX", help="rows whose 'case: contender' matches")
    add("--ours", action="store_true", help="only streampca and the floor")
    add("--list", action="store_true", help="name the rows instead of running them")
    add("--repeat", type=int, default=2, metavar="N", help=f"best of N for rows under {SLOW_SECONDS} s (default 2)")
    add("--scale", type=float, default=1, help="shrink the data, for a smoke run: 0.01, say")
    add("--data", type=Path, metavar="FOLDER", help="keep inputs and answers here (default: a temporary folder)")
    add("--json", type=Path, metavar="FILE", help="write the raw figures here")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"no suite named {', '.join(sorted(unknown))}; choose from {', '.join(SUITES)}")
    if not 0 < arguments.scale <= 1:
        parser.error("--scale must be above 0 and at most 1")
    if not any(chosen_cases(suite, arguments) for suite in arguments.suites or DEFAULT_SUITES):
        parser.error("no row matches --only; --list names them")
    return arguments


def chosen_cases(suite: str, arguments: argparse.Namespace) -> list[Case]:
    cases = []
    for case in SUITES[suite](arguments.scale):
        rows = [row for row in case.rows if arguments.only.search(f"{case.name}: {row.label}")]
        if rows := [row for row in rows if not (arguments.ours and row.role == "peer")]:
            cases.append(replace(case, rows=rows))
    return cases


def run_case(suite: str, case: Case, folder: Path, repeat: int) -> dict[str, Any]:
    tables.print_heading(suite, case)
    results: dict[str, Measurement] = {}
    with tempfile.TemporaryDirectory(dir=folder) as name:
        shared = Path(name)
        runner = Runner(folder if case.keep_data else shared, shared, 1 if case.once else repeat)
        for row in case.rows:
            measured = runner.measure(row, results)
            if measured.status == "refused" and not row.races:
                measured = replace(measured, status="failed")
            results[row.label] = measured
            tables.print_row(row.label, measured, results[case.rows[0].label])
    verdicts = [judge(target, results) for target in case.targets]
    tables.print_verdicts(verdicts)
    return {
        "suite": suite,
        "case": case.name,
        "title": case.title,
        "rows": {label: asdict(measured) for label, measured in results.items()},
        "targets": [asdict(verdict) for verdict in verdicts],
    }


def run_suite(suite: str, arguments: argparse.Namespace) -> Iterator[dict[str, Any]]:
    with ExitStack() as stack:
        # A temporary folder for each suite, so that the disk never holds the data of them all.
        folder = (arguments.data or Path(stack.enter_context(tempfile.TemporaryDirectory()))).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        for case in chosen_cases(suite, arguments):
            yield run_case(suite, case, folder, arguments.repeat)


def main() -> int:
    """Returns 1 if a contender failed. A missed target is a result, not a failure."""
    arguments = parse()
    suites = arguments.suites or DEFAULT_SUITES
    if arguments.list:
        for suite in suites:
            for case in chosen_cases(suite, arguments):
                print(*(f"{suite}/{case.name}: {row.label}" for row in case.rows), sep="\n")
        return 0

    setting = (
        f"{machine.CORES} cores ({platform.machine()}), {machine.total_memory() / 1e9:.0f} GB of RAM, "
        f"Python {platform.python_version()}, scale {arguments.scale:g}, best of {arguments.repeat}"
    )
    print(setting, flush=True)
    cases = []
    for suite in suites:
        for case in run_suite(suite, arguments):
            cases.append(case)
            if arguments.json:  # after every case, so that an interrupted run keeps its figures
                arguments.json.write_text(json.dumps({"setting": setting, "cases": cases}, indent=1))

    verdicts = [target["met"] for case in cases for target in case["targets"]]
    failures = sum(row["status"] == "failed" for case in cases for row in case["rows"].values())
    print(
        f"\nTargets: {verdicts.count(True)} met, {verdicts.count(False)} missed, "
        f"{verdicts.count(None)} not measured. Failed rows: {failures}."
    )
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
