"""The Gibbs sampler's random numbers.

They come from NumPy, ahead of time: JAX's generators would double the time spent compiling.
"""

from typing import NamedTuple

import numpy as np

from pcca.inference.compress import Compressed, Gaps
from pcca.inference.factors import NoiseKind
from pcca.inference.problem import padded
from pcca.models.priors import Hyper

_SHEARS = 4


class Innovations(NamedTuple):
    """The random numbers of one sweep. Gamma variates have rate one.

    `sheared` picks the latent columns to mix with the rest: a few are enough in each sweep.
    """

    latent: np.ndarray
    shift: np.ndarray
    sheared: np.ndarray
    shear: np.ndarray
    scale: np.ndarray
    weights: tuple[np.ndarray, ...]
    ard: np.ndarray
    noises: tuple[np.ndarray, ...]


def bartlett(rng: np.random.Generator, batch: int, df: float, size: int) -> np.ndarray:
    """Square upper triangles T with T'T ~ Wishart(df, I), which is singular if df < size."""
    left = np.maximum(df - np.arange(size), 0)
    out = np.triu(rng.standard_normal((batch, size, size)), 1) * (left > 0)[:, None]
    out[:, range(size), range(size)] = np.sqrt(2 * rng.standard_gamma(left / 2, (batch, size)))
    return out


def _row_innovations(rng: np.random.Generator, sweeps: int, data: Compressed, k: int) -> np.ndarray:
    """Standard normals for each row's z, and with gaps for its cells too.

    The rows that compression left out are zero, so they add only a Wishart draw to the
    cross-products. Further rows, from Bartlett's decomposition, stand for them.
    """
    if data.gaps is None:
        own = rng.standard_normal((sweeps, len(data.x), k))
        return np.concatenate([own, bartlett(rng, sweeps, data.n - len(data.x), k)], axis=1)
    unknown = np.hstack([np.ones((len(data.gaps.counts), k), bool), *data.gaps.missing])
    own = np.zeros((sweeps, len(data.x), unknown.shape[1]))
    cells = unknown[data.gaps.pattern]
    own[:, cells] = rng.standard_normal((sweeps, cells.sum()))
    blocks = [own]
    for pattern, df, size in _left_out(data.gaps, k):
        blocks.append(np.zeros((sweeps, size, unknown.shape[1])))
        blocks[-1][..., unknown[pattern]] = bartlett(rng, sweeps, df, size)
    return padded(np.concatenate(blocks, axis=1), data, axis=1)


def _left_out(holes: Gaps, k: int) -> list[tuple[int, int, int]]:
    """For each compressed pattern: its number, the rows left out, and the unknowns in a row."""
    df = holes.counts - np.bincount(holes.pattern)
    unknowns = k + sum(missing.sum(axis=1) for missing in holes.missing)
    return [(int(g), int(df[g]), int(np.asarray(unknowns)[g])) for g in np.flatnonzero(df)]


def with_zero_rows(data: Compressed, k: int) -> Compressed:
    """The data with gaps, and a row for each of those Bartlett rows."""
    if data.gaps is None:
        return data
    extra = [pattern for pattern, _, size in _left_out(data.gaps, k) for _ in range(size)]
    x, *ys = (np.pad(rows, ((0, len(extra)), (0, 0))) for rows in (data.x, *data.ys))
    pattern = np.concatenate([data.gaps.pattern, np.array(extra, int)])
    return Compressed(x, tuple(ys), data.n, data.gaps._replace(pattern=pattern))


def innovations(
    rng: np.random.Generator,
    sweeps: int,
    data: Compressed,
    kind: NoiseKind,
    hyper: tuple[Hyper, ...],
    k: int,
) -> Innovations:
    """Random numbers for several sweeps. No Gamma's shape depends on the state."""
    p, views = data.x.shape[1], list(zip(hyper, data.widths, strict=True))

    def normal(*shape: int) -> np.ndarray:
        return rng.standard_normal((sweeps, *shape))

    def gamma(shape: float, *size: int) -> np.ndarray:
        # A tiny shape can underflow to zero, and the state divides by these.
        return np.maximum(rng.standard_gamma(shape, (sweeps, *size)), 1e-300)

    def noise(h: Hyper, d: int, n: int) -> np.ndarray:
        if kind == "full":
            return bartlett(rng, sweeps, d + h.wishart_df + n, d)
        if kind == "diagonal":
            return gamma(h.noise_shape + n / 2, d, 1)
        return gamma(h.noise_shape + n * d / 2, 1, 1)

    return Innovations(
        latent=_row_innovations(rng, sweeps, data, k),
        shift=normal(p, k),
        sheared=np.argsort(normal(k), axis=1)[:, :_SHEARS],
        shear=normal(min(k, _SHEARS), k - 1),
        scale=gamma(data.n / 2 + sum(h.ard_shape for h in hyper), k),
        weights=tuple(normal(d, p + k) for d in data.widths),
        ard=np.stack([gamma(h.ard_shape + d / 2, p + k) for h, d in views], axis=1),
        noises=tuple(map(noise, hyper, data.widths, data.view_rows)),
    )
