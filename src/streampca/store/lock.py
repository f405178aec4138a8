"""Merged into `swap`. This file goes once its importers have followed."""

from streampca.store.swap import LockedError, locked

__all__ = ["LockedError", "locked"]
