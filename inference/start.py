"""Starting values for Z."""

from collections.abc import Iterator

import numpy as np

from pcca.inference.compress import Compressed, principal


def starts(
    data: Compressed, k: int, count: int, seed: int, *, whiten: bool, random: bool = False
) -> Iterator[np.ndarray]:
    """`count` values of Z with Z'Z = n I, as far as the data's rank allows.

    The first holds the residuals' principal components, each view weighing the same, and the
    rest are rotations of it. Full noise absorbs whatever lies within a view, so there `whiten`
    starts from canonical variates. With `random`, each start is a random projection instead.
    """
    rng = np.random.default_rng(seed)
    parts = [principal(r)[0] if whiten else r / np.linalg.norm(r) for r in data.residuals()]
    joined = np.hstack(parts)
    leading = _leading(joined, k)
    for index in range(count):
        if random:
            z = _leading(joined @ rng.standard_normal((joined.shape[1], k)), k)
        else:
            z = leading @ np.linalg.qr(rng.standard_normal((k, k)))[0] if index else leading
        yield z * np.sqrt(data.n)


def _leading(rows: np.ndarray, k: int) -> np.ndarray:
    vectors = principal(rows)[0][:, :k]
    # Fix the signs by the data, so that they do not hang on rounding inside LAPACK.
    vectors = vectors * np.where(np.sum((rows.T @ vectors) ** 3, axis=0) < 0, -1, 1)
    return np.pad(vectors, ((0, 0), (0, k - vectors.shape[1])))
