import dataclasses

import pytest

from streampca.planning import planner, scheduler
from streampca.solvers import base


@pytest.fixture(autouse=True)
def as_if_large(monkeypatch):
    """Small data takes the paths of large data: float32 products and threads."""
    monkeypatch.setattr(base, "_WORTH_ROUNDING", 0)
    monkeypatch.setattr(scheduler, "_ALONE", 0)


@pytest.fixture
def force(monkeypatch):
    """Make the planner use this side, piece size, staging or sharing of blocks."""

    def choose(side=None, lines=None, **wanted):
        def arrange(matrix, demand, engine):
            demand = dataclasses.replace(demand, lines=lines or demand.lines)
            options = list(scheduler._Pricer(matrix, demand, engine).options())
            option = max(options, key=lambda way: (*(getattr(way, k) == v for k, v in wanted.items()), way.threads))
            return dataclasses.replace(option, seconds=1e9 * (side not in (None, demand.side)))

        monkeypatch.setattr(planner, "arrange", arrange)
        monkeypatch.setattr(scheduler, "TILE_BYTES", 4096)

    return choose
