"""N-d arrays seen as one matrix: axes, masks, steps along time, and blocks within a byte limit."""

from streampca.source.inputs import Source, open

__all__ = ["Source", "open"]
