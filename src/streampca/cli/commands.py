"""The commands. Each makes one public call, with the flags that were given as its keywords, and prints the result."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

import streampca
from streampca.text import printable, text_table

if TYPE_CHECKING:
    from streampca.jobs.update import Update

Show = Callable[[str], None]
"""Prints a result to stdout."""
Facts = Mapping[str, Any]


def fit(show: Show, inputs: Sequence[str], out: str | None = None, dry_run: bool = False, **given: Any) -> None:
    pca = streampca.fit(inputs, out, dry_run=dry_run, on_plan=lambda plan: show(str(plan)), **_process_budget(given))
    if not dry_run:
        show(f"\n{pca.summary()}")


def update(show: Show, model: str, inputs: Sequence[str], **given: Any) -> None:
    if "every" not in given:
        outcome = streampca.update(model, inputs or None, **_process_budget(given))
        show(_update_text(outcome) if outcome.changed else str(outcome))
        return
    for outcome in streampca.watch(model, inputs or None, **_process_budget(given)):
        if outcome.changed:
            show(_update_text(outcome))
        del outcome  # or its model would count against the budget of the next


def merge(show: Show, inputs: Sequence[str], **given: Any) -> None:
    show(streampca.merge(inputs, **_process_budget(given)).summary())


def transform(show: Show, **given: Any) -> None:
    streampca.transform(**_process_budget(given))


def reconstruct(show: Show, **given: Any) -> None:
    streampca.reconstruct(**_process_budget(given))


def report(show: Show, threads: int | None = None, **given: Any) -> None:
    with _blas_limit(threads):
        streampca.report(**_process_budget(given))


def export(show: Show, threads: int | None = None, **given: Any) -> None:
    with _blas_limit(threads):
        streampca.export(**_process_budget(given))


def info(show: Show, as_json: bool = False, **given: Any) -> None:
    facts = streampca.info(**given)
    show(json.dumps(facts, indent=2, allow_nan=False) if as_json else as_text(facts))


def demo(show: Show, out: str = "streampca-demo", **given: Any) -> None:
    show(f"The report is {streampca.demo(out, **_process_budget(given))}")


def _process_budget(given: dict[str, Any]) -> dict[str, Any]:
    """Make `memory` bound the whole process. In Python it bounds only what the call adds."""
    from streampca.budget import Budget

    return {**given, "memory": Budget.for_process(given.get("memory"))}


def _blas_limit(threads: int | None) -> AbstractContextManager[None]:
    """Apply `--threads` to a call whose only threads are those of BLAS."""
    from streampca.budget import parse_threads
    from streampca.system.blas import blas_threads

    return blas_threads(parse_threads(threads))


def _update_text(outcome: "Update") -> str:
    return f"{outcome}\n\n{outcome.pca.summary()}"


def as_text(facts: Facts) -> str:
    """Lay out what `info` found as a table for people, with the same names as in the JSON."""
    return text_table(list(_fact_rows(facts)))


def _fact_rows(facts: Facts) -> Iterator[tuple[str, str]]:
    for name, value in facts.items():
        for number, line in enumerate(_fact_lines(name, value)):
            yield "" if number else name, line


def _fact_lines(name: str, value: Any) -> list[str]:
    if name == "arrays":
        return _array_table(value).splitlines()
    if name == "inputs":
        return list(map(_one_line, value))
    return (as_text(value) if isinstance(value, Mapping) else _one_line(value)).splitlines()


def _array_table(arrays: Sequence[Facts]) -> str:
    """One row for each array of an input, without the columns that would be empty."""
    datasets = {array["dataset"] for array in arrays} - {None}
    label = "dataset" if len(datasets) == len(arrays) else "name"  # a name repeats the path
    names = (label, "shape", "dtype", "axes", "time", "chunks")
    columns = [[name, *(_one_line(array[name]) for array in arrays)] for name in names]
    return text_table(list(zip(*(column for column in columns if any(column[1:])), strict=True)))


def _one_line(value: Any) -> str:
    if isinstance(value, list) and any(item is not None for item in value):
        return f"({', '.join(_one_line(item) or 'unnamed' for item in value)})"
    return "" if value is None or isinstance(value, list) else printable(str(value))
