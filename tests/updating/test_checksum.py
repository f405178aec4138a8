"""The checksum of the record: it adds up over any cut, sees any change, and stays the same in every release."""

import math
import tracemalloc

import numpy as np
import pytest

from streampca.boxes import Grid, whole
from streampca.matrix.fingerprint import legacy_block_hash, legacy_checksum, legacy_checksums_along
from streampca.numerics.checksum import PRIME, checksum, checksums_along, complex_limbs, limb_worths, multiplier

DTYPES = pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "f2", "u4", "i4", "f4", "u8", "i8", "f8"])
SHAPES = [(1, 1), (700,), (3, 600), (600, 3), (270, 31), (5, 40, 7), (3, 4, 3, 5)]


def noise(shape, dtype, rng):
    return np.frombuffer(rng.bytes(math.prod(shape) * np.dtype(dtype).itemsize), dtype).reshape(shape).copy()


def by_definition(values, box):
    """Compute the checksum from its definition, in Python's integers."""
    words = 2 if values.itemsize == 8 else 1
    total = values.view(f"i{min(4, values.itemsize)}").astype(object)
    if words == 2:
        total = total[..., ::2] + limb_worths(2)[1] * total[..., 1::2]
    for axis in reversed(range(values.ndim)):
        total = total @ np.array([multiplier(words, axis, i) for i in range(box[axis].start, box[axis].stop)], object)
    return total % PRIME


@DTYPES
def test_it_is_its_definition_anywhere_in_an_array_and_in_any_memory_order(dtype):
    rng = np.random.default_rng(0)
    for shape in SHAPES:
        values = noise(shape, dtype, rng)
        starts = rng.choice([0, 255, 65_500, 2**33 + 1], len(shape)).tolist()
        box = tuple(slice(start, start + size) for start, size in zip(starts, shape, strict=True))
        layouts = [values, np.asfortranarray(values), values.repeat(2, -1)[..., ::2], values[::-1].copy()[::-1]]
        assert {checksum(each, box) for each in layouts} == {by_definition(values, box)}


@pytest.mark.parametrize("dtype", ["i4", "i8"])
def test_the_largest_possible_sums_are_exact(dtype):
    limbs = complex_limbs(1).view(np.float64).reshape(2, 256)
    signs = np.vstack([limbs * np.tile([1, -1], 128), limbs.reshape(2, 128, 2)[..., ::-1].reshape(2, 256)]) > 0
    values = np.tile(np.where(signs, 2**31 - 1, 1 - 2**31).astype("i4"), (80, 2)).view(dtype)
    assert checksum(values, whole(values.shape)) == by_definition(values, whole(values.shape))


@pytest.mark.parametrize("dtype", ["u1", "i2", "f4", "f8"])
@pytest.mark.parametrize("shape", [(70_000, 3), (9000, 70), (3, 70_000), (40, 30, 300)])
def test_it_adds_up_over_any_cut(dtype, shape):
    rng = np.random.default_rng(1)
    values, everything = noise(shape, dtype, rng), whole(shape)
    total = checksum(values, everything)
    for _ in range(3):
        tile = tuple(int(rng.integers(size // 4 + 1, size + 1)) for size in shape)
        assert sum(checksum(values[box], box) for box in Grid(everything, tile)) % PRIME == total


@pytest.mark.parametrize("dtype", ["u2", "f8"])
@pytest.mark.parametrize("shape", SHAPES)
def test_slices_that_are_kept_apart_have_their_own_checksums(dtype, shape):
    values, box = noise(shape, dtype, np.random.default_rng(2)), tuple(slice(7, 7 + size) for size in shape)
    for axis, size in enumerate(shape):
        parts = Grid(box, (*shape[:axis], 1, *shape[axis + 1 :]), (-7,) * len(shape))
        slices = list(zip(np.split(values, size, axis), parts, strict=True))
        assert checksums_along(values, box, axis) == [checksum(*each) for each in slices]
        assert legacy_checksums_along(values, box, axis) == [legacy_checksum(*s) for s in slices]


def changes(bits):
    """Copies of unsigned `bits`, changed in ways that cancel in simple sums."""
    rows, columns = np.indices(bits.shape)
    board, top = (rows + columns) % 2 == 0, 8 * bits.itemsize - 1
    places = [board, ~board, rows < 256, columns == 3, (rows == columns), (rows < 2) & (columns < 2)]
    places += [(rows == columns) & (rows < 2), (rows % 256 == 0) & (columns % 256 == 0), columns % 128 == 1]
    for bit in range(top + 1):
        step = bits.dtype.type(1 << bit)
        for place in places:
            yield np.where(place, bits ^ step, bits)
        yield np.where(board, bits + step, bits - step)
    for other in (1, 2, 128, 256):
        order = np.arange(len(bits))
        order[[0, other]] = other, 0
        yield from (bits[order], bits[:, order], np.roll(bits, other, 0), np.roll(bits, other, 1))
    yield bits.T


@pytest.mark.parametrize("dtype", ["u1", "u2", "u4", "u8"])
def test_every_change_moves_about_half_of_the_64_bits(dtype):
    bits, box = noise((258, 258), dtype, np.random.default_rng(3)), whole((258, 258))
    before = checksum(bits, box)
    moved = np.array([checksum(changed, box) ^ before for changed in changes(bits)], np.uint64)
    assert np.bitwise_count(moved).min() >= 14
    shares = np.unpackbits(moved.view(np.uint8).reshape(-1, 8), axis=1).mean(axis=0)
    assert np.abs(shares - 0.5).max() < 0.25


def test_top_bits_of_no_two_pairs_of_places_cancel():
    """2¹⁹ pairs would collide 32 times over in a hash of 32 bits."""
    top = np.full((1, 1), -(2**31), "i4")
    singles = [checksum(top, box) for box in Grid(whole((32, 32)), (1, 1))]
    pairs = {(a + b) % PRIME for number, a in enumerate(singles) for b in singles[:number]}
    assert len(pairs) == math.comb(1024, 2) and 0 not in pairs


@pytest.mark.parametrize("dtype", ["u1", "f8"])
@pytest.mark.parametrize("shape", [(1_000_000, 3), (3, 1_000_000), (12_000, 240), (12,) * 6])
def test_its_working_memory_is_small(dtype, shape):
    values = np.ones(shape, dtype)
    checksum(values, whole(shape))
    tracemalloc.start()
    try:
        checksum(values, whole(shape))
        assert tracemalloc.get_traced_memory()[1] < 1.6e6
    finally:
        tracemalloc.stop()


def known_values(dtype):
    values = np.arange(2100).reshape(3, 700) ** 2 % 251 - 99 * (dtype != "u1")
    return values.astype(dtype), (slice(5, 8), slice(70_001, 70_701))


@pytest.mark.parametrize(
    ("dtype", "total"),
    [
        ("u1", 0xC2B20D74BDCD498E),
        ("i2", 0xEA690B3082AE97E1),
        ("f4", 0x796AE271F93A9EAD),
        ("f8", 0xD6EC6963889C5C2D),
    ],
)
def test_the_checksums_in_stored_models_stay_valid(dtype, total):
    assert checksum(*known_values(dtype)) == total


@pytest.mark.parametrize(
    ("dtype", "total", "block"),
    [
        ("u1", 0x62BAF88700000000, 0xF98FABEEF98FE3DA),
        ("i2", 0x91FA54FB00000000, 0xC0BDA044B7425C9F),
        ("f4", 0x63DE000000000000, 0x691E4FE01D422FE9),
        ("f8", 0xFC7BC00000000000, 0xE9709D4939360000),
    ],
)
def test_the_old_hashes_are_those_of_the_release_that_wrote_format_1(dtype, total, block):
    assert legacy_checksum(*known_values(dtype)) == total
    assert legacy_block_hash(*known_values(dtype)) == block
