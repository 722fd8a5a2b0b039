"""What is identified: canonical correlations and loadings of the implied covariance.

Everything goes through G_m = W_z' C_m^-1 W_z, which is K x K, where C_m = W_z W_z' + Psi_m.
All functions take leading axes of draws.
"""

from itertools import combinations

import numpy as np

from pcca.inference.linalg import RANK_TOLERANCE, TINY, leading
from pcca.inference.posterior import Params, ViewParams
from pcca.inference.summaries import axes


def pairs(n_views: int) -> list[tuple[int, int]]:
    return list(combinations(range(n_views), 2))


def products(parts: np.ndarray) -> np.ndarray:
    """For each pair of views, the product of their (views, k) parts."""
    first, second = np.triu_indices(len(parts), 1)
    return parts[first] * parts[second]


def _root(view: ViewParams) -> np.ndarray:
    """G^(1/2), from G = H (I + H)^-1 with H = W_z' Psi^-1 W_z."""
    values, vectors = np.linalg.eigh(view.loadings.mT @ view.solve_noise(view.loadings))
    values = np.maximum(values, 0)[..., None, :]
    return (vectors * np.sqrt(values / (1 + values))) @ vectors.mT


def correlations(params: Params) -> list[np.ndarray]:
    """For each pair of views, the singular values of G_a^(1/2) G_b^(1/2)."""
    roots = [_root(view) for view in params]
    widths = [view.loadings.shape[-2] for view in params]
    return [
        np.linalg.svd(roots[a] @ roots[b], compute_uv=False)[..., : min(widths[a], widths[b])]
        for a, b in pairs(len(params))
    ]


def membership(shares: np.ndarray) -> np.ndarray:
    """m / (m - 1), where m views take part in a direction, given their `shares` (..., views, k)
    of it. It makes the scale of loadings right for any subset of the views."""
    members = 1 / np.maximum(np.sum(shares**2, axis=-2, keepdims=True), TINY)
    return members / np.maximum(members - 1, 1)


def loadings(params: Params, k: int) -> list[np.ndarray]:
    """Each view's loadings on the `k` strongest shared directions, with arbitrary signs.

    With two views these are C_m A_m P^(1/2), as in PPCCA's closed form. With more they come
    from generalised CCA: the leading eigenvectors of the whitened cross-covariances.
    """
    roots = np.stack([_root(view) for view in params], axis=-3)
    *batch, n_views, size, _ = roots.shape

    def from_others(vectors: np.ndarray) -> np.ndarray:
        parts = roots @ vectors.reshape(*batch, n_views, size, vectors.shape[-1])
        return parts.sum(axis=-3, keepdims=True) - parts

    shape = int(np.prod(batch)), n_views * size
    top = leading(lambda block: (roots @ from_others(block)).reshape(block.shape), shape, k, True)
    vectors, others = top.reshape(*batch, n_views, size, k), from_others(top)
    values = np.maximum(np.sum(vectors * (roots @ others), axis=(-3, -2))[..., None, :], 1e-12)
    scale = np.sqrt(membership(np.sum(vectors**2, axis=-2)) / values)
    return [view.loadings @ (others[..., m, :, :] * scale) for m, view in enumerate(params)]


def signs(blocks: list[np.ndarray]) -> np.ndarray:
    """What makes the largest loading of each component positive."""
    joined = np.concatenate(blocks)
    # A column and its complement tie, and rounding must not choose between them.
    tied = np.abs(joined) >= (1 - RANK_TOLERANCE) * np.abs(joined).max(axis=0)
    largest = joined[tied.argmax(axis=0), np.arange(joined.shape[1])]
    return np.where(largest < 0, -1, 1)


def with_fixed_signs(blocks: list[np.ndarray]) -> list[np.ndarray]:
    return [block * signs(blocks) for block in blocks]


def aligned(blocks: list[np.ndarray], reference: list[np.ndarray]) -> list[np.ndarray]:
    """Rotate each draw's loadings as close to the reference as they go (Procrustes)."""
    left, _, right = np.linalg.svd(sum(b.mT @ r for b, r in zip(blocks, reference, strict=True)))
    return [block @ (left @ right) for block in blocks]


def solve_covariance(view: ViewParams, other: np.ndarray) -> np.ndarray:
    """C^-1 @ other, by Woodbury's identity."""
    w = view.loadings
    scaled = view.solve_noise(w)
    inner = np.eye(w.shape[-1]) + w.mT @ scaled
    return view.solve_noise(other) - scaled @ np.linalg.solve(inner, scaled.mT @ other)


def weights(params: Params, blocks: list[np.ndarray]) -> list[np.ndarray]:
    """What combines each view's columns into the variates with these loadings, of variance 1."""
    solved = map(solve_covariance, params, blocks)
    return [
        w / np.sqrt(np.maximum(np.sum(w * block, axis=-2, keepdims=True), TINY))
        for w, block in zip(solved, blocks, strict=True)
    ]


def components(params: Params, k: int) -> list[np.ndarray]:
    """`loadings` on the axes that a model reports; zero past its number of factors.

    With three views or more, components of like strength come out mixed even if different views
    share them, so they are parted.
    """
    size = min(k, params[0].loadings.shape[-1])
    blocks = loadings(params, size)
    if len(params) > 2 and size:
        solved = map(solve_covariance, params, blocks)
        grams = np.stack([w.mT @ block for w, block in zip(solved, blocks, strict=True)], axis=-3)
        turn = axes.turn(grams.reshape(-1, *grams.shape[-3:]))
        blocks = [block @ turn.reshape(grams[..., 0, :, :].shape) for block in blocks]
    return [np.pad(block, [(0, 0)] * (block.ndim - 1) + [(0, k - size)]) for block in blocks]


def along(params: Params, blocks: list[np.ndarray]) -> list[np.ndarray]:
    """For each pair of views, the correlations of the variates that have these loadings."""
    own = [view.loadings.mT @ w for view, w in zip(params, weights(params, blocks), strict=True)]
    return [np.sum(own[a] * own[b], axis=-2) for a, b in pairs(len(params))]


def listed(
    params: Params, blocks: list[np.ndarray] | None, numbers: list[np.ndarray]
) -> list[np.ndarray]:
    """Each pair's correlations in the joint components with these `numbers`, counted from 0.

    A number past the joint components stands for the pair's next canonical correlation.
    """
    own = correlations(params)
    if len(params) == 2 or not blocks or not (k := blocks[0].shape[-1]):
        return [rho[..., : len(n)] for rho, n in zip(own, numbers, strict=True)]
    return [
        np.concatenate([joint[..., n[n < k]], rho[..., np.flatnonzero(n >= k)]], axis=-1)
        for joint, rho, n in zip(along(params, blocks), own, numbers, strict=True)
    ]
