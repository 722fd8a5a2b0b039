"""Turning components of like strength to axes that another sample would give too."""

from collections.abc import Iterator

import numpy as np

from pcca.inference.linalg import TINY

MOST_COLUMNS = 1000  # varimax weighs fourth powers, so the largest loadings decide it
_NATS = 2  # what simple loadings may cost in fit: as much as a test at 5% lets pass
_SETTLED = 1e-3  # radians, which is far below any axis's sampling error
_MOST_SWEEPS = 30  # axes that still drift then are ones that the criterion cannot tell apart


def _rounds(k: int) -> Iterator[np.ndarray]:
    """Every pair of `k` components, in rounds of pairs that have none in common."""
    seats = list(range(k + k % 2))
    for _ in range(len(seats) - 1 if k > 1 else 0):
        facing = zip(seats[: len(seats) // 2], reversed(seats), strict=False)
        yield np.array([pair for pair in facing if max(pair) < k]).T
        seats = [seats[0], seats[-1], *seats[1:-1]]


def turn(grams: np.ndarray, loadings: np.ndarray | None = None, df: float = 1.0) -> np.ndarray:
    """The (fit, k, k) rotations that best make each view's (fit, views, k, k) Gram diagonal.

    With two views that gives canonical axes. With more, it parts components that different views
    share. Given (fit, columns, k) `loadings` from `df` rows, it also favours simple ones, by
    varimax: turning two components whose Fisher correlations differ by D through an angle t costs
    df D^2 (1 - cos 4t) / 8 nats, so only those that the rows cannot tell apart move.

    Both criteria are sinusoids of 4t, so Jacobi's method has each pair's angle in closed form.
    """
    fits, _, k, _ = grams.shape
    out = np.tile(np.eye(k), (fits, 1, 1))
    own = np.zeros((fits, k, 1)) if loadings is None else loadings.mT.copy()
    grams = grams.copy()
    usual = np.mean((2 * np.mean(own**2, axis=1)) ** 2, axis=-1)[:, None] + TINY
    for _ in range(_MOST_SWEEPS):
        largest = 0.0
        for p, q in _rounds(k):
            fit = (grams[..., p, p] - grams[..., q, q] + 2j * grams[..., p, q]) ** 2
            squares = (own[:, p] + 1j * own[:, q]) ** 2
            simple = np.mean(squares * squares, axis=-1) - np.mean(squares, axis=-1) ** 2
            angle = np.angle(df * fit.sum(axis=1) / 16 + _NATS * simple / usual) / 4
            cos, sin = np.cos(angle), np.sin(angle)
            for rows in (out.mT, own, grams, grams.mT):
                c, s = (
                    np.expand_dims(one, (1, -1) if rows.ndim == 4 else -1) for one in (cos, sin)
                )
                first, second = rows[..., p, :], rows[..., q, :]
                rows[..., p, :], rows[..., q, :] = c * first + s * second, c * second - s * first
            largest = max(largest, np.abs(angle).max())
        if largest < _SETTLED:
            break
    # The strongest come first; within two standard errors, those that explain the most.
    variance = np.sum(own**2, axis=-1)
    share = variance / (variance.max(axis=-1, keepdims=True, initial=0) + TINY)
    rank = np.einsum("fmkk->fk", grams) / 2 + 2 * share / np.sqrt(df)
    return np.take_along_axis(out, np.argsort(-rank, axis=-1, kind="stable")[:, None], axis=-1)
