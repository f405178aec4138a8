"""Merged into `guard`. This file goes once its importers have followed."""

from streampca.store.guard import has_manifest, read_output_attrs

__all__ = ["has_manifest", "read_output_attrs"]
