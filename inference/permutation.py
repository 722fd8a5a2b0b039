"""Stepwise permutation tests that hold with covariates and with more columns than rows.

Residuals are not exchangeable, so rows are rearranged in Theil's basis of the residual space,
and each later component is tested with the earlier ones removed (Winkler et al., 2020).
"""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import qr

from pcca.inference.compress import principal

_GIVE_UP_AT = 0.5
_ENOUGH_EXCEEDANCES = 50


def theil(x: np.ndarray, ys: list[np.ndarray]) -> tuple[list[np.ndarray], np.ndarray]:
    """Uncorrelated residuals of `ys` on `x`, and the rows that they belong to.

    Of all orthonormal bases of the residual space, this one stays closest to the kept rows.
    """
    basis = principal(x / np.maximum(np.linalg.norm(x, axis=0), 1e-300))[0]
    rank = basis.shape[1]
    if rank == 0:
        return ys, np.arange(len(x))
    pivots = qr(basis.T, mode="r", pivoting=True)[1]
    dropped, kept = pivots[:rank], np.sort(pivots[rank:])
    left, values, right = np.linalg.svd(basis[dropped])
    carry = (right.T / (1 + values)) @ left.T
    residuals = [y - basis @ (basis.T @ y) for y in ys]
    return [r[kept] - basis[kept] @ (carry @ r[dropped]) for r in residuals], kept


def subspace(rows: np.ndarray) -> np.ndarray:
    """An orthonormal basis for a view; for a wide one, of the components that rise above noise.

    It looks at one view alone, so it takes nothing from the test's validity.
    """
    vectors, values = principal(rows)
    n, rank = vectors.shape
    if 6 * rank <= n:
        return vectors
    most = max(1, min(rank, int(0.45 * n)))
    return vectors[:, : int(np.clip(count_spikes(values, max(rows.shape)), min(5, most), most))]


def count_spikes(values: np.ndarray, longer_side: int) -> int:
    """How many singular values stand clear of the Marchenko-Pastur edge of those below them."""
    squares, k = values**2, np.arange(len(values))
    short, long = len(values) - k, longer_side - k
    noise = np.cumsum(squares[::-1])[::-1] / (short * long)
    clear = squares > 1.1 * noise * (np.sqrt(short) + np.sqrt(long)) ** 2
    return int(np.max(k[clear & (2 * k < len(values))] + 1, initial=0))


def stepwise(
    a: np.ndarray,
    b: np.ndarray,
    count: int,
    rng: np.random.Generator,
    blocks: np.ndarray | None = None,
) -> np.ndarray:
    """A p-value for each canonical correlation of two orthonormal bases, by Roy's largest root.

    Each is the larger of two: by permuting rows, and by flipping their signs. The second holds
    when the views share only their scale, as with rows that are outliers in both.
    """
    left, rho, right = np.linalg.svd(a.T @ b)
    a, b = a @ left, b @ right.T
    p_values = np.ones(len(rho))
    for k, observed in enumerate(rho):
        schemes = (_permuted(b[:, k:], rng, blocks), _flipped(b[:, k:], rng))
        p_values[k] = max(_p_value(a[:, k:], scheme, observed, count) for scheme in schemes)
        if p_values[k] > _GIVE_UP_AT:
            break
    return np.maximum.accumulate(p_values)


def _batch(rows: np.ndarray) -> int:
    return int(np.clip(2_000_000 // rows.size, 1, 100))


def _permuted(
    rows: np.ndarray, rng: np.random.Generator, blocks: np.ndarray | None
) -> Iterator[np.ndarray]:
    blocks = np.zeros(len(rows)) if blocks is None else blocks
    home = np.argsort(np.argsort(blocks, kind="stable"))
    while True:
        yield rows[np.argsort(blocks + rng.random((_batch(rows), len(rows))), axis=1)[:, home]]


def _flipped(rows: np.ndarray, rng: np.random.Generator) -> Iterator[np.ndarray]:
    while True:
        yield rows * rng.choice([-1.0, 1.0], (_batch(rows), len(rows), 1))


def _p_value(a: np.ndarray, batches: Iterator[np.ndarray], observed: float, count: int) -> float:
    """Stops early once the answer is plainly large (Besag and Clifford, 1991)."""
    hits = np.zeros(0, bool)
    while len(hits) < count and hits.sum() < _ENOUGH_EXCEEDANCES:
        hits = np.append(hits, reaches(a.T @ next(batches), observed))[:count]
    if hits.sum() >= _ENOUGH_EXCEEDANCES:
        return _ENOUGH_EXCEEDANCES / (np.flatnonzero(hits)[_ENOUGH_EXCEEDANCES - 1] + 1)
    return (hits.sum() + 1) / (count + 1)


def reaches(cross: np.ndarray, observed: float) -> np.ndarray:
    """Which matrices have a singular value of at least `observed`."""
    gram = cross @ cross.mT if cross.shape[-2] < cross.shape[-1] else cross.mT @ cross
    # The fourth power's trace bounds the largest root, and spares most eigendecompositions.
    square = gram @ gram
    maybe = np.einsum("nab,nab->n", square, square) >= observed**8 * (1 - 1e-9)
    maybe[maybe] = np.linalg.eigvalsh(gram[maybe])[:, -1] >= observed**2 * (1 - 1e-10)
    return maybe
