from dataclasses import replace

import numpy as np
import pytest

from streampca.matrix.selection import View
from streampca.planning.scheduler import fastest


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def cut(tune):
    """Call it to have small data cut into blocks, staged and shared among threads as large data would be."""

    def cut(staging="none", lines=5, threads=1):
        def finely(matrix, cost, engine):
            return replace(
                fastest(matrix, cost, engine),
                staging=staging,
                staging_values=100,
                lines=lines,
                tile_lines=2 * lines,
                task_tiles=(2, 1),
                threads=threads,
                shared=threads == 1,
            )

        tune(scheduler=finely, tile_bytes=2000)

    return cut


@pytest.fixture
def unread(monkeypatch):
    """Call it to fail the test if any input's values are read from then on."""
    return lambda: monkeypatch.setattr(View, "read", lambda *_: pytest.fail("the data was read"))
