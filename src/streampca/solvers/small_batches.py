"""Adding plain rows in memory to a narrow scatter matrix, where a plan and a pass would cost more than the products."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from streampca.execution.pool import thread_pool
from streampca.model import Settings, State
from streampca.numerics.arrays import even_spans
from streampca.numerics.products import Precision
from streampca.numerics.workspace import Workspace
from streampca.solvers.states import CovarianceState
from streampca.system.blas import blas_threads

_PIECE_ROWS, _PIECE_VALUES = 1024, 1 << 17  # a piece has the larger of the two
_MOST_FEATURES = 512


def _piece_rows(features: int) -> int:
    return max(_PIECE_ROWS, _PIECE_VALUES // features)


def thread_bytes(state: State | None) -> int | None:
    """The memory that each thread of `with_rows` takes, or None if rows must reach this state through a pass."""
    if not isinstance(state, CovarianceState) or (features := len(state.matrix)) > _MOST_FEATURES:
        return None
    return 3 * state.nbytes + (16 * _piece_rows(features) + 1600) * features + (5 << 20)


def with_rows(state: State, rows: NDArray[Any], settings: Settings, workspaces: Sequence[Workspace]) -> State:
    """Return a new state of the old data and the finite `rows`. Each of the `workspaces` serves one thread."""
    assert isinstance(state, CovarianceState)
    precision = Precision("float64" if settings.precision == "float64" else "exact")
    length = _piece_rows(rows.shape[1])

    def summed(share: tuple[slice, Workspace]) -> CovarianceState:
        own, part = rows[share[0]], CovarianceState.empty(rows.shape[1])
        for piece in even_spans(len(own), length):
            part.add(own[piece], None, precision, share[1])
        return part

    shares = even_spans(len(rows), max(length, -(-len(rows) // len(workspaces))))
    first, *rest = zip(shares, workspaces, strict=False)
    with blas_threads(1), thread_pool(max(1, len(rest))) as pool:
        others = pool.map(summed, rest)
        total = summed(first)  # here, since a new thread takes a good part of a share's time to get going
        for other in (*others, state):
            total.merge(other, workspaces[0])
        total.forget_samples(workspaces[0])
    return total
