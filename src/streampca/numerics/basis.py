"""Orthonormal rows, and their signs."""

import numpy as np

from streampca.numerics.arrays import Floats, spans

_COLUMNS = 8192


def mix_in_place(mixing: Floats, rows: Floats) -> Floats:
    """`mixing @ rows`, written over the first of `rows`."""
    for columns in spans(rows.shape[1], max(64, min(_COLUMNS, 2**19 // max(1, len(rows))))):
        rows[: len(mixing), columns] = mixing @ rows[:, columns]
    return rows[: len(mixing)]


def products_of(rows: Floats) -> Floats:
    """`rows @ rows.T`, in stretches: threaded syrk crashes on very long rows."""
    total = np.zeros((len(rows), len(rows)))
    for columns in spans(rows.shape[1], _COLUMNS):
        total += rows[:, columns] @ rows[:, columns].T
    return total


def _cholesky_step(rows: Floats) -> float:
    """One round of Cholesky QR in place. Returns the smallest pivot, 0 if it did nothing: near 1 means it is done."""
    products = products_of(rows)
    norms = np.sqrt(products.diagonal())
    if not (norms.min() > 1e-140 and norms.max() < 1e140):
        return 0.0
    products /= np.outer(norms, norms)
    try:
        lower = np.linalg.cholesky(products)
    except np.linalg.LinAlgError:
        return 0.0
    del products
    inverse = np.linalg.inv(lower)
    pivot = 1 / float(np.abs(inverse).max())
    if pivot < 1e-6:
        return 0.0
    inverse /= norms
    mix_in_place(inverse, rows)
    return pivot


def orthonormalize(rows: Floats) -> Floats:
    """Gram-Schmidt's answer, in place: each row less its parts along those before. Dependent rows get new directions.

    Cholesky QR is several times faster than Householder's and needs no copy; repeated, it is as accurate.
    """
    for _ in range(3):
        pivot = _cholesky_step(rows)
        if pivot > 0.5:
            return rows
        if not pivot:
            break
    return _gram_schmidt(rows)


def _gram_schmidt(rows: Floats) -> Floats:
    if len(rows) > 1:
        head, tail = orthonormalize(rows[: len(rows) // 2]), rows[len(rows) // 2 :]
        complete(tail, head)
    elif largest := np.abs(rows).max():
        rows /= largest
        rows /= np.linalg.norm(rows)
    else:
        rows[0] = _random_directions(rows.shape[1], 1, 0)
    return rows


def _random_directions(size: int, count: int, seed: int) -> Floats:
    rows = np.random.default_rng([seed, count, size]).standard_normal((count, size))
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    return rows


def remove(rows: Floats, basis: Floats) -> Floats:
    """Take the parts along the orthonormal `basis` out of `rows`, and return their coefficients."""
    coefficients: Floats = rows @ basis.T
    for columns in spans(rows.shape[1], _COLUMNS):
        rows[:, columns] -= coefficients @ basis[:, columns]
    return coefficients


def complete(rows: Floats, basis: Floats, *, removed: bool = False) -> Floats:
    """Make `rows` orthonormal and orthogonal to `basis`, in place. If `removed`, `remove` has just run on them."""
    if not removed:
        remove(rows, basis)
    for attempt in range(1, 9):
        orthonormalize(rows)
        # A row that was all but inside the basis is rounding noise by now, which may lie along the basis again.
        along = np.square(remove(rows, basis)).sum(axis=1)
        if along.max() < 1e-17:
            return rows
        if (inside := along > 0.99).any():
            rows[inside] = _random_directions(rows.shape[1], int(inside.sum()), attempt)
            remove(rows, basis)
    raise ArithmeticError("no orthonormal completion was found")


def fix_signs(components: Floats) -> Floats:
    """In each row, make the first entry within 0.1% of the largest magnitude positive. In place."""
    for rows in spans(len(components), max(1, 2**18 // components.shape[1])):
        part = components[rows]
        sizes = np.abs(part)
        first = (sizes >= 0.999 * sizes.max(axis=1, keepdims=True)).argmax(axis=1)
        part *= np.where(part[np.arange(len(part)), first] < 0, -1.0, 1.0)[:, None]
    return components
