"""Starting values for Z."""

from collections.abc import Iterator

import numpy as np

from pcca.inference.data.compressed import Compressed
from pcca.inference.linalg import TINY, count_spikes, principal

CLEAR = 2  # times the edge of the noise's eigenvalues, which unequal noise levels do not reach


def starts(
    data: Compressed, k: int, count: int, seed: int, whiten: bool, random: bool = False, d: int = 0
) -> Iterator[np.ndarray]:
    """`count` values of Z with Z'Z = n I, as far as the data's rank allows.

    The first holds the residuals' principal components, each view weighing the same; the rest,
    and with `random` all, are random projections. Full noise absorbs whatever lies within a
    view, so there `whiten` uses canonical variates, and restarts stay near them.
    `d` is the true number of columns, if the views were narrowed.
    """
    rng = np.random.default_rng(seed)
    whiten = whiten and not random  # a random mix of whitened columns is nearly all noise
    left = data.residuals() if data.residual_df > 1 else data.ys  # lags can outnumber the rows
    scaled = [principal(r)[0] if whiten else r / (np.linalg.norm(r) + TINY) for r in left]
    joined = np.hstack(scaled)
    vectors, values = principal(joined, None if min(joined.shape) < 500 else 4 * k)
    # Fix the signs by the data, so that they do not hang on rounding inside LAPACK.
    vectors = vectors * np.where(np.sum(vectors**2 * vectors, axis=0) < 0, -1, 1)
    # A column started on the largest noise component lingers there; a random one soon dies.
    few = whiten or len(values) < 4 * k
    shape = (data.residual_df, max(joined.shape[1], d))
    spikes = count_spikes(values, shape, np.sum(joined**2), CLEAR)
    leading = np.arange(k) < (k if few else spikes)
    for index in range(count):
        mix = values[:, None] * rng.standard_normal((len(values), k)) / np.linalg.norm(values)
        if not random and (index == 0 or whiten):
            mix = np.where(leading, np.eye(len(values), k) + 0.3 * (index > 0) * mix, mix)
        z = vectors @ np.linalg.qr(mix)[0]
        yield np.pad(z, ((0, 0), (0, k - z.shape[1]))) * np.sqrt(data.n)
