"""Models, outputs and checkpoints on disk: written whole or not at all, and checked when read."""
