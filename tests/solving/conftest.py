import dataclasses

import pytest

from streampca.planning.scheduler import Scheduler


@pytest.fixture(autouse=True)
def as_if_large(tune):
    """Small data takes the paths of large data: float32 products and threads."""
    tune(as_if_large=True)


@pytest.fixture
def force(tune):
    """Make jobs use this side, piece size, staging or sharing of blocks."""

    def choose(side=None, lines=None, **wanted):
        def scheduler(matrix, cost, engine):
            options = Scheduler(matrix, dataclasses.replace(cost, lines=lines or cost.lines), engine).options()
            option = max(options, key=lambda way: (*(getattr(way, k) == v for k, v in wanted.items()), way.threads))
            return dataclasses.replace(option, seconds=1e9 * (side not in (None, cost.side)))

        tune(scheduler=scheduler, tile_bytes=4096)

    return choose
