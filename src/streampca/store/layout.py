"""Merged into `bundle`. This file goes once its importers have followed."""

from streampca.store.bundle import FORMAT

__all__ = ["FORMAT"]
