"""Each command: one public call, and what is printed of it. The keywords are the flags that were given."""

import json
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

import streampca
from streampca.cli.description import as_text

if TYPE_CHECKING:
    from streampca.jobs.update import Update

Show = Callable[[str], None]


def fit(show: Show, inputs: Sequence[str], out: str | None = None, dry_run: bool = False, **given: Any) -> None:
    pca = streampca.fit(inputs, out, dry_run=dry_run, on_plan=lambda plan: show(str(plan)), **_budgeted(given))
    if not dry_run:
        show(f"\n{pca.summary()}")


def update(show: Show, model: str, inputs: Sequence[str], **given: Any) -> None:
    if "every" not in given:
        outcome = streampca.update(model, inputs or None, **_budgeted(given))
        show(_told(outcome) if outcome.changed else str(outcome))
        return
    for outcome in streampca.watch(model, inputs or None, **_budgeted(given)):
        if outcome.changed:
            show(_told(outcome))
        del outcome  # or its model would count against the budget of the next


def merge(show: Show, inputs: Sequence[str], **given: Any) -> None:
    show(streampca.merge(inputs, **_budgeted(given)).summary())


def transform(show: Show, **given: Any) -> None:
    streampca.transform(**_budgeted(given))


def reconstruct(show: Show, **given: Any) -> None:
    streampca.reconstruct(**_budgeted(given))


def report(show: Show, threads: int | None = None, **given: Any) -> None:
    with _limited_to(threads):
        streampca.report(**_budgeted(given))


def export(show: Show, threads: int | None = None, **given: Any) -> None:
    with _limited_to(threads):
        streampca.export(**_budgeted(given))


def info(show: Show, as_json: bool = False, **given: Any) -> None:
    facts = streampca.info(**given)
    show(json.dumps(facts, indent=2, allow_nan=False) if as_json else as_text(facts))


def demo(show: Show, out: str = "streampca-demo", **given: Any) -> None:
    show(f"The report is {streampca.demo(out, **_budgeted(given))}")


def _budgeted(given: dict[str, Any]) -> dict[str, Any]:
    """Here the budget is for the whole process, not for what the call adds."""
    from streampca.budget import Budget

    return {**given, "memory": Budget.for_process(given.get("memory"))}


def _limited_to(threads: int | None) -> AbstractContextManager[None]:
    """For the calls that have no threads of their own, but for those of BLAS."""
    from streampca.budget import parse_threads
    from streampca.system.blas import blas_threads

    return blas_threads(parse_threads(threads))


def _told(outcome: "Update") -> str:
    return f"{outcome}\n\n{outcome.pca.summary()}"
