"""What an array behind the formats' contract gives, for comparing with another library's reading."""

import pickle

import numpy as np

from streampca import formats
from streampca.boxes import whole
from streampca.formats.base import allocate


def opened(path, **options):
    return formats.open_path(str(path), **options)


def values_of(array):
    """All the values, read by a pickled copy as a worker would."""
    header = array.header
    return pickle.loads(pickle.dumps(array)).read(whole(header.shape), allocate(header, header.shape))


def assert_alike(first, second):
    """The two have the same values, type, axes, geometry and coordinates."""

    def facts(array):
        header = array.header
        coordinates = [array.coordinate(axis) for axis in range(len(header.shape))]
        labels = [found and (found.values.tolist(), found.attrs) for found in coordinates]
        # Each program spells CIFTI's XML its own way.
        geometry = {**header.geometry, "cifti": {**header.geometry.get("cifti", {}), "xml": None}}
        return header.dtype, header.axes, header.time, geometry, labels

    np.testing.assert_array_equal(values_of(first), values_of(second))
    assert facts(first) == facts(second)
