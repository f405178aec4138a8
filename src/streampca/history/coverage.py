"""Which parts of an array some selections cover."""

import bisect
import math
from collections.abc import Iterable

from streampca.boxes import Shape
from streampca.matrix.selection import as_range
from streampca.model import Picks


def along(picks: Picks, axis: int, part: range) -> Picks:
    """Return the selection `picks` with its indices along `axis` replaced by `part`."""
    return (*picks[:axis], part, *picks[axis + 1 :])


def part_before(picks: Picks, axis: int | None, end: int) -> Picks | None:
    """Return the part of `picks` before the index `end` along `axis`, or None if it is empty.

    Without an axis, that is all of `picks`.
    """
    if axis is None:
        return picks
    points = as_range(picks[axis])
    count = bisect.bisect_left(points, end)
    return along(picks, axis, points[:count]) if count else None


def shared_count(first: Picks, second: Picks) -> int:
    """Count the values that two selections of one array have in common."""

    def common(a: range, b: range) -> int:
        inside = a[bisect.bisect_left(a, b.start) : bisect.bisect_left(a, b.stop)]
        start = next((point for point in inside[: b.step] if point in b), None)
        return 0 if start is None else len(range(start, inside[-1] + 1, math.lcm(a.step, b.step)))

    return math.prod(common(as_range(a), as_range(b)) for a, b in zip(first, second, strict=True))


def uncovered(picks: Picks, taken: Iterable[Picks], axis: int) -> list[Picks] | None:
    """Return what `picks` holds beyond the selections `taken`, as stretches along `axis`.

    The result is None if what is left cannot be written as such stretches.
    """
    shares = {other: count for other in taken if (count := shared_count(picks, other))}
    if not shares:
        return [picks]
    wanted, size, covered = as_range(picks[axis]), shared_count(picks, picks), []
    for other, count in shares.items():
        points = as_range(other[axis])
        start, stop = bisect.bisect_left(wanted, points[0]), bisect.bisect_right(wanted, points[-1])
        if count * len(wanted) != (stop - start) * size:  # not a whole stretch, though together they may be all
            return [] if sum(shares.values()) == size else None
        covered.append((start, stop))
    left, reached = [], 0
    for start, stop in (*sorted(covered), (len(wanted), len(wanted))):
        if start > reached:
            left.append(along(picks, axis, wanted[reached:start]))
        reached = max(reached, stop)
    return left


def selected_shape(picks: Picks) -> Shape:
    """Return the shape of a selection. An axis that is picked by a single number is dropped."""
    return tuple(len(pick) for pick in picks if isinstance(pick, range))


def time_count(picks: Picks, time: int | None) -> int:
    """Count the time points in a selection. An array without time counts as one time point."""
    return 1 if time is None else len(as_range(picks[time]))


def picks_without_length(picks: Picks, time: int | None) -> object:
    """Return a key that is equal for two selections if one is the start of the other along time."""
    if time is None:
        return picks
    points = as_range(picks[time])
    return picks[:time], points.start, points.step, picks[time + 1 :]
