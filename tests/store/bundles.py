"""Bundles for the store's tests."""

import numpy as np

from streampca.store.bundle import Bundle, PublicArray


def numbered(number: int) -> Bundle:
    """A small bundle, every part of which says which one it is."""
    public = {
        "components": PublicArray(("component", "x"), np.full((2, 3), float(number))),
        "x": PublicArray(("x",), np.array([f"{number}{letter}" for letter in "abc"])),
    }
    return Bundle(public, {"number": number}, {"moments.sum": np.full(4, number)}, {"number": number})


def number_of(bundle: Bundle) -> int:
    """Which `numbered` bundle this is. Fails on a mix."""
    number = bundle.attrs["number"]
    assert_same(bundle, numbered(number))
    return number


def assert_same(found: Bundle, saved: Bundle) -> None:
    assert found.record == saved.record
    assert saved.attrs.items() <= found.attrs.items()
    assert list(found.public) == list(saved.public)
    assert list(found.private) == list(saved.private)
    for name, variable in saved.public.items():
        assert (found.public[name].dims, found.public[name].attrs) == (variable.dims, variable.attrs)
        np.testing.assert_array_equal(found.public[name].values, variable.values, strict=True)
    for name, values in saved.private.items():
        np.testing.assert_array_equal(found.private[name], values, strict=True)
