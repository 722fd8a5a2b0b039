"""Stepwise permutation tests that hold with covariates and with more columns than rows.

Residuals are not exchangeable, so rows are rearranged in Theil's basis of the residual space,
and each later component is tested with the earlier ones removed (Winkler et al., 2020).
"""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import qr

from pcca.inference.compress import RANK_TOLERANCE, count_spikes, principal

_LARGEST_ROW = 2.0
_RELATED = 2.5
_GIVE_UP_AT = 0.5
_ENOUGH_EXCEEDANCES = 50


def _has_outsized_rows(residuals: list[np.ndarray]) -> bool:
    sizes = [np.einsum("nd,nd->n", own, own) for own in residuals]
    return any(own.max() > 3 * _LARGEST_ROW * np.median(own) for own in sizes)


def tamed(x: np.ndarray, ys: list[np.ndarray]) -> tuple[np.ndarray, list[np.ndarray]]:
    """Scale down whole rows whose residuals are outsized, as weighted least squares would.

    Otherwise the covariates spread such a row over all the residuals, alike in both views, and
    no rearrangement would reproduce that.
    """
    weight = np.ones((len(x), 1))
    for _ in range(3):
        inverse = np.linalg.pinv(weight * x, rtol=RANK_TOLERANCE) * weight.T
        sizes = [np.sum((y - x @ (inverse @ y)) ** 2, axis=1, keepdims=True) for y in ys]
        size = sum(own / max(own.mean(), 1e-300) for own in sizes)
        size /= np.maximum(1 - np.sum(x * inverse.T, axis=1, keepdims=True), 0.05)
        cap = _LARGEST_ROW * np.median(size[size > 1e-12 * size.max()])
        weight = np.sqrt(cap / np.maximum(size, cap))
    return weight * x, [weight * y for y in ys]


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


def subspace(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An orthonormal basis for a view, and each row's level of noise outside it.

    A wide view keeps only the components that rise above its noise. This looks at one view
    alone, so it takes nothing from the test's validity.
    """
    vectors, values = principal(rows)
    if 6 * len(values) <= len(rows):
        return vectors, np.zeros(len(rows))

    def reduce(rows: np.ndarray, vectors: np.ndarray, values: np.ndarray) -> tuple:
        # Real spectra fall off slowly, and many faint components would align by chance.
        faint, plain = (count_spikes(values, max(rows.shape), margin) for margin in (1.1, 3))
        wanted = max(5, plain, min(faint, max(10, len(rows) // 6)))
        basis = vectors[:, : min(wanted, max(1, int(0.45 * len(rows))))]
        return basis, (rows - basis @ (basis.T @ rows)) ** 2

    basis, squares = reduce(rows, vectors, values)
    if basis.shape[1] == len(values):
        return basis, np.zeros(len(rows))
    # Weak components stand out better once every column has about the same noise.
    rows = rows / np.sqrt(squares.sum(axis=0) + 0.3 * squares.sum(axis=0).mean())
    basis, squares = reduce(rows, *principal(rows))
    return basis, squares.sum(axis=1) / np.maximum(1 - np.sum(basis**2, axis=1), 1e-6)


def stepwise(
    x: np.ndarray,
    ys: list[np.ndarray],
    count: int,
    rng: np.random.Generator,
    blocks: np.ndarray | None = None,
) -> np.ndarray:
    """A p-value for each canonical correlation of two views given `x`, by Roy's largest root.

    Permuting rows fails if the views share their scale, as when rows are outliers in both.
    Flipping signs does not, but has less power. So the first component must pass both ways, and
    so must later ones unless the views' noise shows that their scales are unrelated. If it shows
    otherwise, large rows have leaked into the others through the covariates. Flips would break
    that up, so the correlation is discounted by half the covariates' mean leverage.
    """
    residuals, rows = theil(x, ys)
    (a, noise_a), (b, noise_b) = map(subspace, residuals)
    measurable = min(noise_a.std(), noise_b.std()) > 1e-9
    unrelated = measurable and np.corrcoef(noise_a, noise_b)[0, 1] * np.sqrt(len(a)) < _RELATED
    if not unrelated or _has_outsized_rows(residuals):
        residuals, rows = theil(*tamed(x, ys))
        (a, _), (b, _) = map(subspace, residuals)
    discount = 1 - (1 - len(rows) / len(x)) / 2 * (measurable and not unrelated)
    blocks = None if blocks is None else blocks[rows]

    left, rho, right = np.linalg.svd(a.T @ b)
    a, b = a @ left, b @ right.T
    p_values = np.ones(len(rho))
    for k, observed in enumerate(rho):
        # Each earlier component uses up a row, just as a covariate does.
        (rest_a, rest_b), kept = theil(a[:, :k] + b[:, :k], [a[:, k:], b[:, k:]])
        permuted = _permuted(rest_b, rng, None if blocks is None else blocks[kept])
        p_values[k] = _p_value(rest_a, permuted, observed, count)
        if k == 0 or not unrelated:
            flipped = _p_value(rest_a, _flipped(rest_b, rng), observed * discount, count)
            p_values[k] = max(p_values[k], flipped)
        if p_values[k] > _GIVE_UP_AT:
            break
    return p_values


def _batch(rows: np.ndarray) -> int:
    return int(np.clip(2_000_000 // rows.size, 1, 100))


def _permuted(
    rows: np.ndarray, rng: np.random.Generator, blocks: np.ndarray | None
) -> Iterator[np.ndarray]:
    """Batches of shape (row, rearrangement, column), which one product can take whole."""
    shape = (_batch(rows), len(rows))
    while blocks is None:
        yield rows.take(
            rng.permuted(np.broadcast_to(np.arange(len(rows)), shape), axis=1).T, axis=0
        )
    home = np.argsort(np.argsort(blocks, kind="stable"))
    while True:
        yield rows.take(np.argsort(blocks + rng.random(shape), axis=1).T[home], axis=0)


def _flipped(rows: np.ndarray, rng: np.random.Generator) -> Iterator[np.ndarray]:
    while True:
        yield rows[:, None] * rng.choice([-1.0, 1.0], (len(rows), _batch(rows), 1))


def _p_value(a: np.ndarray, batches: Iterator[np.ndarray], observed: float, count: int) -> float:
    """Stops early once the answer is plainly large (Besag and Clifford, 1991)."""
    hits = np.zeros(0, bool)
    while len(hits) < count and hits.sum() < _ENOUGH_EXCEEDANCES:
        cross = np.tensordot(a, next(batches), (0, 0)).swapaxes(0, 1).copy()
        hits = np.append(hits, _reaches(cross, observed))[:count]
    if hits.sum() >= _ENOUGH_EXCEEDANCES:
        return _ENOUGH_EXCEEDANCES / (np.flatnonzero(hits)[_ENOUGH_EXCEEDANCES - 1] + 1)
    return (hits.sum() + 1) / (count + 1)


def _reaches(cross: np.ndarray, observed: float) -> np.ndarray:
    """Which matrices have a singular value of at least `observed`."""
    gram = cross @ cross.mT if cross.shape[-2] < cross.shape[-1] else cross.mT @ cross
    # The trace of a high power bounds the largest root, and spares most eigendecompositions.
    power = np.linalg.matrix_power(gram, 4)
    maybe = np.einsum("nab,nab->n", power, power) >= observed**16 * (1 - 1e-8)
    maybe[maybe] = np.linalg.eigvalsh(gram[maybe])[:, -1] >= observed**2 * (1 - 1e-10)
    return maybe
