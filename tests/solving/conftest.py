import dataclasses

import pytest

from streampca.planning.scheduler import Scheduler


@pytest.fixture(autouse=True)
def as_if_large(tune):
    """Small data takes the paths of large data: float32 products and threads."""
    tune(as_if_large=True)


@pytest.fixture
def force(tune):
    """Make jobs use this side, piece size, width of Krylov's block, staging or sharing of blocks."""

    def choose(side=None, lines=None, width=None, **wanted):
        def scheduler(matrix, cost, engine):
            options = Scheduler(matrix, dataclasses.replace(cost, lines=lines or cost.lines), engine).options()
            option = max(options, key=lambda way: (*(getattr(way, k) == v for k, v in wanted.items()), way.threads))
            is_other_width = width not in (None, cost.width)
            return dataclasses.replace(option, seconds=1e9 * (side not in (None, cost.side)) + 1e6 * is_other_width)

        tune(scheduler=scheduler, tile_bytes=4096)

    return choose
