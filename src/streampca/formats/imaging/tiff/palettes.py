"""Whether the numbers of a palette image are measurements, or only stand for colours."""

from typing import Any

import numpy as np

_PALETTE = 3
_SHOW_RAW_DATA = ("imagej", "ome", "lsm", "stk", "fluoview", "nih", "micromanager", "sis", "metaseries")
"""tifffile's flags for the programs that save measurements with the lookup table by which they were shown."""


def has_colour_indices(page: Any) -> bool:
    """False for a ramp, in which red, green and blue each only rise or only fall."""
    if page.photometric != _PALETTE or page.colormap is None:
        return False
    if any(getattr(page.parent, f"is_{flag}") for flag in _SHOW_RAW_DATA):
        return False
    colours = np.reshape(page.colormap, (3, -1)).astype(np.int64)
    used = np.flatnonzero(colours.any(axis=0)).max(initial=0) + 1  # writers pad the map with black
    steps = np.diff(colours[:, :used])
    return bool(((steps > 0).any(axis=1) & (steps < 0).any(axis=1)).any())
