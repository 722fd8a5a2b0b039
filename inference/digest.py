"""One pass over the rows: chunks become a digest, and a digest becomes compressed data."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from pcca.inference.compress import INTERCEPT, Compressed, Gaps, alike, contrasts, root


class Moments(NamedTuple):
    """Count, mean and centred cross-products of some rows.

    The mean is `origin + offset`, with `origin` an actual row. Differences from it are exact,
    so a mean of 1e9 costs no digits and a constant column has a scatter of exactly zero.
    """

    n_rows: int
    origin: np.ndarray
    offset: np.ndarray
    scatter: np.ndarray


def moments(rows: np.ndarray) -> Moments:
    """Summarise one chunk of rows."""
    shifted = rows - rows[0]
    offset = np.ones(len(rows)) @ shifted / len(rows)
    scatter = shifted.T @ shifted - len(rows) * np.outer(offset, offset)
    return Moments(len(rows), rows[0].copy(), offset, scatter)


def merge(a: Moments, b: Moments) -> Moments:
    """The moments of two chunks together."""
    n_rows = a.n_rows + b.n_rows
    gap = (b.origin - a.origin) + (b.offset - a.offset)
    between = np.outer(gap, gap * (a.n_rows * b.n_rows / n_rows))
    offset = a.offset + gap * (b.n_rows / n_rows)
    return Moments(n_rows, a.origin, offset, a.scatter + b.scatter + between)


def about_mean(a: Moments) -> Moments:
    """The same moments, with an origin that is nobody's row."""
    mean = a.origin + a.offset
    return a._replace(origin=mean, offset=(a.origin - mean) + a.offset)


class Digest(NamedTuple):
    """Complete rows are `packed` as moments once they outnumber the columns. Until then, and
    if they have gaps, rows stay `loose`, so wide data never form their cross-products."""

    packed: Moments | None
    loose: np.ndarray

    @property
    def n_rows(self) -> int:
        return len(self.loose) + (self.packed.n_rows if self.packed else 0)

    def select(self, columns: np.ndarray) -> "Digest":
        """The digest of some columns. Position -1 gives a column of zeros."""
        packed = self.packed
        if packed:
            scatter = take(take(packed.scatter, columns).T, columns)
            packed = Moments(
                packed.n_rows, take(packed.origin, columns), take(packed.offset, columns), scatter
            )
        return digest([take(self.loose, columns)], packed)


def take(values: np.ndarray, columns: np.ndarray) -> np.ndarray:
    out = values.take(columns, axis=-1)
    out[..., columns < 0] = 0
    return out


def digest(chunks: Iterable[np.ndarray], packed: Moments | None = None) -> Digest:
    """Digest one or more chunks of rows, on top of any that are `packed` already."""
    waiting, gappy = [], []
    for chunk in chunks:
        width = chunk.shape[1]
        has_gap = np.isnan(chunk @ np.ones(width))
        gappy.append(chunk[has_gap])
        waiting.append(chunk[~has_gap] if has_gap.any() else chunk)
        if sum(map(len, waiting)) > (0 if packed else width + 1):
            new = moments(waiting[0] if len(waiting) == 1 else np.concatenate(waiting))
            packed, waiting = merge(packed, new) if packed else new, []
    return Digest(packed, np.concatenate(waiting + gappy))


def combine(a: Digest, b: Digest) -> Digest:
    """The digest of two digests' rows."""
    packed = merge(a.packed, b.packed) if a.packed and b.packed else a.packed or b.packed
    return digest([a.loose, b.loose], packed)


def stand_in(whole: Digest, p: int, widths: Sequence[int]) -> tuple[Compressed, np.ndarray]:
    """The compressed data, and the column means that were taken off."""
    packed, loose = whole
    edges = np.cumsum(widths[:-1], dtype=int)
    if not np.isnan(loose).any():
        rows = root(packed.scatter) if packed else contrasts(loose)
        mean = packed.origin + packed.offset if packed else loose.mean(axis=0)
        ys = tuple(np.split(rows[:, p:], edges, axis=1))
        return Compressed(rows[:, :p], ys, whole.n_rows - 1), mean

    n_packed = packed.n_rows if packed else 0
    origin = packed.origin if packed else np.nan_to_num(np.fmin.reduce(loose))
    shifted, missing = loose - origin, np.isnan(loose)
    total = np.nansum(shifted, axis=0) + (n_packed * packed.offset if packed else 0)
    offset = total / np.maximum(np.sum(~missing, axis=0) + n_packed, 1)
    shifted = np.where(missing, 0.0, shifted - offset)

    groups = [(missing[rows[0]], len(rows), _group(shifted[rows])) for rows in alike(missing)]
    if packed:
        none = np.zeros(len(origin), bool)
        groups.append((none, n_packed, _from_moments(packed, packed.offset - offset)))
    masks, counts, blocks = zip(*groups, strict=True)
    pattern = np.repeat(np.arange(len(blocks)), list(map(len, blocks)))
    rows = np.concatenate(blocks)
    gaps = Gaps(tuple(np.split(np.array(masks)[:, p:], edges, axis=1)), pattern, np.array(counts))
    x = np.column_stack([rows[:, :p], INTERCEPT * rows[:, -1]])
    ys = tuple(np.split(rows[:, p:-1], edges, axis=1))
    return Compressed(x, ys, whole.n_rows, gaps), origin + offset


def _group(rows: np.ndarray) -> np.ndarray:
    """Stand-ins for [rows 1]."""
    if len(rows) <= rows.shape[1] + 1:
        return np.column_stack([rows, np.ones(len(rows))])
    summary = moments(rows)
    return _from_moments(summary, summary.origin + summary.offset)


def _from_moments(summary: Moments, mean: np.ndarray) -> np.ndarray:
    spread = np.pad(root(summary.scatter), ((0, 0), (0, 1)))
    return np.vstack([spread, np.sqrt(summary.n_rows) * np.append(mean, 1.0)])


def compress(x: np.ndarray, ys: Sequence[np.ndarray]) -> Compressed:
    """Centre and compress arrays as they are scaled. NaN marks a missing cell of a view."""
    whole = digest([np.hstack([x, *ys], dtype=np.float64)])
    return stand_in(whole, x.shape[1], [y.shape[1] for y in ys])[0]
