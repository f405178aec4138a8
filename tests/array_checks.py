"""What the tests of the formats share: making values, and reading an `Array` to compare it with them."""

import pickle

import numpy as np

from streampca import formats
from streampca.boxes import shape_of, whole
from streampca.formats.base import allocate

DTYPES = ["u1", "i1", "<i2", ">u2", "<i4", ">i4", "<u8", "<f2", "<f4", ">f4", "<f8", ">f8", "?"]


def read(array, box=None):
    box = box or whole(array.header.shape)
    return array.read(box, allocate(array.header, shape_of(box)))


def values(shape, dtype="f4", seed=0):
    """Return random values that compress well, and are never the fill value 0 unless they are boolean."""
    numbers = np.random.default_rng(seed).integers(1, 100, shape)
    return numbers > 50 if dtype == "?" else numbers.astype(dtype)


def random_layout(rng):
    """Return a shape and a chunk shape. One in four has chunks large enough to be decoded in place, or read in part."""
    if rng.random() < 0.25:
        return (int(rng.integers(300, 700)), 300), (256, int(rng.choice([300, 280])))
    shape = tuple(int(size) for size in rng.integers(1, 10, rng.integers(1, 4)))
    return shape, tuple(int(rng.integers((size + 2) // 3, size + 1)) for size in shape)


def random_box(rng, shape):
    starts = [int(rng.integers(size)) for size in shape]
    return tuple(slice(start, int(rng.integers(start, size)) + 1) for start, size in zip(starts, shape, strict=True))


def assert_reads(array, expected, rng=None):
    """Check that the array reads as `expected`: whole and in random boxes, both into a new array and a strided view."""
    rng = rng or np.random.default_rng(0)
    assert array.header.shape == expected.shape
    np.testing.assert_array_equal(read(array), expected)
    for _ in range(3):
        box = random_box(rng, expected.shape)
        np.testing.assert_array_equal(read(array, box), expected[box])
        strided = np.empty((*shape_of(box)[::-1], 2), array.header.dtype)[..., 0].T
        np.testing.assert_array_equal(array.read(box, strided), expected[box])


def flip(path, offset):
    with open(path, "r+b") as file:
        file.seek(offset)
        byte = file.read(1)[0]
        file.seek(offset)
        file.write(bytes([byte ^ 0xFF]))


def opened(path, **options):
    return formats.open_path(str(path), **options)


def values_of(array):
    """Read all the values through a pickled copy, as a worker would."""
    return read(pickle.loads(pickle.dumps(array)))


def assert_alike(first, second):
    """Check that two arrays have the same values, type, axes, geometry and coordinates."""

    def facts(array):
        header = array.header
        coordinates = [array.coordinate(axis) for axis in range(len(header.shape))]
        labels = [found and (found.values.tolist(), found.attrs) for found in coordinates]
        # Each program spells CIFTI's XML its own way.
        geometry = {**header.geometry, "cifti": {**header.geometry.get("cifti", {}), "xml": None}}
        return header.dtype, header.axes, header.time, geometry, labels

    np.testing.assert_array_equal(values_of(first), values_of(second))
    assert facts(first) == facts(second)
