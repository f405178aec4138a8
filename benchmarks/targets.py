"""The kinds of target, and whether one is met."""

from collections.abc import Sequence
from dataclasses import dataclass

from benchmarks.cases import Results, Row, Target

EXACT = 1e-6


@dataclass(frozen=True)
class Verdict:
    text: str
    wanted: str = ""
    figure: float | None = None
    unit: str = ""
    met: bool | None = None
    """None if it was not measured."""


def judge(target: Target, results: Results) -> Verdict:
    try:
        figure = target.figure(results)
        bound = target.bound(results) if callable(target.bound) else target.bound
    except LookupError:
        return Verdict(target.text)
    met = figure >= bound if target.relation == "≥" else figure <= bound
    return Verdict(target.text, f"{target.relation} {bound:g}{target.unit}", figure, target.unit, met)


def read(results: Results, label: str, field: str = "seconds") -> float:
    value = getattr(results[label], field)
    if value is None:
        raise LookupError(label)
    return value


def faster(ours: str, other: str, factor: float) -> Target:
    return Target(f"Speed of {ours} over {other}", lambda r: read(r, other) / read(r, ours), "≥", factor)


def within(ours: str, other: str, factor: float, field: str = "seconds") -> Target:
    noun = {"seconds": "Time", "peak": "Peak memory", "error": "Error"}[field]
    return Target(f"{noun} of {ours} over {other}", lambda r: read(r, ours, field) / read(r, other, field), "≤", factor)


def faster_than_exact_peers(ours: str, rows: Sequence[Row], factor: float) -> Target:
    def figure(results: Results) -> float:
        peers = [results[row.label] for row in rows if row.role == "peer"]
        times = sorted(peer.seconds for peer in peers if peer.error is not None and peer.error <= EXACT)
        return times[0] / read(results, ours)

    return Target(f"Speed of {ours} over the fastest peer within {EXACT:g}", figure, "≥", factor)


def peak_under(label: str, megabytes: float) -> Target:
    return Target(f"Peak memory of {label}", lambda r: read(r, label, "peak") / 1e6, "≤", megabytes, " MB")


def share_under(text: str, label: str, figure: str, percent: float) -> Target:
    return Target(text, lambda r: r[label].figures[figure], "≤", percent, "%")


def exact(*labels: str) -> Target:
    def figure(results: Results) -> float:
        errors = [results[label].error for label in labels if label in results]
        return sorted((error for error in errors if error is not None), key=lambda e: (e != e, e))[-1]  # NaN is worst

    return Target(f"Error of {labels[0]}" if len(labels) == 1 else "Our worst error", figure, "≤", EXACT, "")


def all_exact(rows: Sequence[Row]) -> Target:
    return exact(*(row.label for row in rows if row.role == "ours"))
