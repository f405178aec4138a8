"""What a stored model will take in memory, worked out from its metadata before any array is read."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from streampca.model import Features, ReadOptions, Settings, State
from streampca.model.sharing import STREAMING_BYTES
from streampca.numerics.arrays import Arrays, under
from streampca.solvers.states import STATES
from streampca.store.bundle import MASK, Bundle, is_over_features
from streampca.store.commit import outline
from streampca.store.disk import AnyPath
from streampca.store.schema import decode_features, decode_settings, held_rows, is_overlay
from streampca.store.schema_inputs import decode_inputs


@dataclass(frozen=True, eq=False)
class Footprint:
    """The sizes and options of a stored model that has not been opened."""

    bundle: Bundle
    """An outline: its arrays have their shapes, and no values."""

    @classmethod
    def of(cls, path: AnyPath) -> "Footprint":
        return cls(outline(path))

    @cached_property
    def features(self) -> Features:
        """The features, without their mask, weights and labels."""
        count = self.bundle.attrs["n_features"]
        return replace(decode_features(self.bundle), mask=None, absent=None, coords={}, unloaded_count=count)

    @property
    def components(self) -> int:
        return int(self.bundle.attrs["n_components"])

    @property
    def settings(self) -> Settings:
        return decode_settings(self.bundle.attrs["settings"])

    @property
    def solver(self) -> str:
        return str(self.bundle.attrs["solver"])

    @property
    def state(self) -> type[State]:
        return STATES[self.bundle.record["state"]]

    @property
    def state_arrays(self) -> Arrays:
        return under("state.", self.bundle.private)

    @property
    def number_bytes(self) -> int:
        """The size of the state, the results and the held rows."""
        features = self.features
        size = sum(values.nbytes for values in self.bundle.private.values()) - sum(self.overlay_sizes.values())
        for name, variable in self.bundle.public.items():
            own = variable.values.nbytes
            size += own // features.size * features.count if is_over_features(name, variable.dims) else own
        return size

    @property
    def overlay_bytes(self) -> int:
        """The size of the masks, weights and confounds, before those that are equal come to share their memory."""
        return sum(self.overlay_sizes.values()) + 8 * self.features.size * ("feature_weights" in self.bundle.public)

    @property
    def loading_bytes(self) -> int:
        """The peak while the model is opened."""
        # Format 1 kept overlays in their files' order, and putting one in C order copies it.
        copying = sum(self.overlay_sizes.values()) if self.bundle.attrs["format"] == 1 else 0
        return self.number_bytes + self.overlay_bytes + copying + STREAMING_BYTES * (MASK in self.bundle.private)

    @property
    def working_bytes(self) -> int:
        """An upper bound on what a job sets aside for the open model, with a few temporaries over the features."""
        return self.loading_bytes + 64 * self.features.count

    @property
    def reading(self) -> ReadOptions:
        """The reading options. The overlays that they hold by value have their shapes, and no values."""
        reading: ReadOptions = self._options["reading"]
        return reading

    @property
    def patterns(self) -> tuple[tuple[tuple[str, ...], ReadOptions], ...]:
        """As in `FittedModel`, but the overlays in the options have no values."""
        return tuple(self._options["patterns"])

    @cached_property
    def _options(self) -> dict[str, Any]:
        return decode_inputs({**self.bundle.record, "inputs": []}, self.bundle.private)

    @cached_property
    def overlay_sizes(self) -> dict[str, int]:
        """Each overlay's size, by its stored name. For one given as an option, that holds a digest of its values."""
        return {name: values.nbytes for name, values in self.bundle.private.items() if is_overlay(name)}

    @property
    def held_bytes(self) -> int:
        return sum(rows.nbytes for rows in held_rows(self.bundle))
