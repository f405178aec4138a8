"""N-d arrays seen as one matrix: axes, masks, and steps along time."""
