"""Opening data for a model: later inputs are read by the options of the first."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from streampca.errors import UsageError
from streampca.matrix.options import PLAIN, with_options
from streampca.matrix.source import Source, as_source, locations
from streampca.matrix.steps import differing_step
from streampca.model import FittedModel, Overlay


def source_for(data: Any, fitted: FittedModel | None, options: Mapping[str, Any] | None = None) -> Source:
    """Open `data` with the model's reading options, if there is a model, overridden by `options`.

    A `Source` keeps its own options instead of the model's.
    """
    if isinstance(data, Source):
        return data.with_options(options) if options else data
    if fitted is None:
        return as_source(data, with_options(PLAIN, options or {}))
    source = as_source(data, with_options(fitted.reading, options or {}), fitted.features)
    check_options_carry_over(source, fitted)
    return source


def batches_of(source: Source) -> Iterator[Any]:
    """The batches of an iterator, less the empty ones that a filter may well yield."""
    return (batch for batch in source.batches or () if not _has_no_rows(batch))


def _has_no_rows(batch: object) -> bool:
    shape = getattr(batch, "shape", None)
    return isinstance(shape, tuple) and any(isinstance(size, int) and not size for size in shape[:1])  # Dask's is lazy


def check_options_carry_over(source: Source, fitted: FittedModel) -> None:
    """Refuse reading options that cannot be carried over to this source from the model's first input."""
    for name in ("select", "mask", "feature_weights"):
        given = getattr(source.reading, name)
        if given not in (None, getattr(fitted.reading, name)) and source.batches is None and source.are_flat():
            raise UsageError(f"a flat table is read as the model's rows, so {name} does not apply: leave it out")
    if isinstance(source.reading.confounds, Overlay) and source.reading.confounds is fitted.reading.confounds:
        own = fitted.inputs[0] if fitted.inputs else None
        if not own or not own.location or locations(source.arrays) != own.files:
            raise UsageError(
                "the model's confounds belong to the one input that it was fitted on: give this input's own with "
                "--confounds (in Python, streampca.open(data, confounds=...))"
            )


def remembering_paths(fitted: FittedModel, source: Source) -> FittedModel:
    """Return the model with the source's new paths and globs noted, for an update that is given no inputs."""
    part = (source.reading.dataset, source.reading.select)
    known = {pattern for group, old in fitted.patterns if (old.dataset, old.select) == part for pattern in group}
    new = tuple(pattern for pattern in source.patterns if pattern not in known)
    if not new or differing_step(source.reading, fitted.reading):
        return fitted
    return fitted.having(patterns=(*fitted.patterns, (new, replace(source.reading, stack=source.stacked))))
