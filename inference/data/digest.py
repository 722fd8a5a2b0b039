"""One pass over the rows. Few are kept as they are; many are packed into blocks of moments."""

from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple

import numpy as np

KEPT_CELLS = 4_000_000  # 32 MB
# Blocks are the units that get resampled: at least one a fold, and more buy nothing past a few
# hundred, where Student's t is normal to within half a percent.
_FEWEST_BLOCKS, _MOST_BLOCKS = 10, 256


class Moments(NamedTuple):
    """Count, mean and centred cross-products of some rows.

    The mean is `origin + offset`, with `origin` an actual row. Differences from it are exact,
    so a mean of 1e9 costs no digits and a constant column has a scatter of exactly zero.
    """

    n_rows: int
    origin: np.ndarray
    offset: np.ndarray
    scatter: np.ndarray

    def select(self, columns: np.ndarray) -> "Moments":
        scatter = take(take(self.scatter, columns).T, columns)
        return Moments(self.n_rows, take(self.origin, columns), take(self.offset, columns), scatter)

    def about_mean(self) -> "Moments":
        """The same moments, with an origin that is nobody's row."""
        mean = self.origin + self.offset
        return self._replace(origin=mean, offset=(self.origin - mean) + self.offset)


def moments(rows: np.ndarray) -> Moments:
    """Summarise one chunk of rows."""
    shifted = rows - rows[0]
    offset = np.ones(len(rows)) @ shifted / len(rows)
    scatter = shifted.T @ shifted - np.outer(len(rows) * offset, offset)
    return Moments(len(rows), rows[0].copy(), offset, scatter)


def merge(a: Moments, b: Moments) -> Moments:
    """The moments of two chunks together."""
    n_rows = a.n_rows + b.n_rows
    gap = (b.origin - a.origin) + (b.offset - a.offset)
    between = np.outer(gap, gap * (a.n_rows * b.n_rows / n_rows))
    offset = a.offset + gap * (b.n_rows / n_rows)
    return Moments(n_rows, a.origin, offset, a.scatter + b.scatter + between)


def take(values: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Some columns. Position -1 gives a column of zeros."""
    out = values.take(columns, axis=-1)
    out[..., columns < 0] = 0
    return out


def most_blocks(width: int) -> int:
    """As many blocks as take the memory of the kept rows."""
    return int(np.clip(KEPT_CELLS // width**2, _FEWEST_BLOCKS, _MOST_BLOCKS))


class Digest(NamedTuple):
    """`loose` rows are as they came. `blocks` are runs of complete rows, in order. `pooled` rows
    came as one total, from a saved digest. Rows with gaps always stay loose."""

    loose: np.ndarray
    blocks: tuple[Moments, ...] = ()
    pooled: Moments | None = None

    @property
    def packed(self) -> list[Moments]:
        return [*self.blocks, *filter(None, [self.pooled])]

    @property
    def n_rows(self) -> int:
        return len(self.loose) + sum(part.n_rows for part in self.packed)

    def select(self, columns: np.ndarray) -> "Digest":
        """The digest of some columns, as `take` picks them."""
        blocks = tuple(block.select(columns) for block in self.blocks)
        pooled = self.pooled and self.pooled.select(columns)
        return Digest(take(self.loose, columns), blocks, pooled)

    def total(self) -> "Digest":
        """With the complete rows as one total, if they outnumber the columns. This alone may be
        saved, since the difference of two blocks' moments can give a row away."""
        has_gap, parts = np.isnan(self.loose).any(axis=1), self.packed
        if not parts and np.sum(~has_gap) <= self.loose.shape[1] + 1:
            return self
        parts += [] if has_gap.all() else [moments(self.loose[~has_gap])]
        return Digest(self.loose[has_gap], (), reduce(merge, parts).about_mean())


def digest(chunks: Iterable[np.ndarray], blocks: Iterable[Moments] = ()) -> Digest:
    """Digest one or more chunks of rows, after any that are in `blocks` already."""
    packed, waiting, gappy = list(blocks), [], []
    for chunk in chunks:
        waiting.append(chunk)
        count, width = sum(map(len, waiting)), chunk.shape[1]
        most = most_blocks(width)
        if packed or count > max(KEPT_CELLS // width, most * width):
            rows = chunk if len(waiting) == 1 else np.concatenate(waiting)
            has_gap, waiting = np.isnan(rows @ np.ones(width)), []
            gappy.append(rows[has_gap])
            packed = _pack(packed, rows[~has_gap] if has_gap.any() else rows, most)
    return Digest(np.concatenate(gappy + waiting), tuple(packed))


def _pack(blocks: list[Moments], rows: np.ndarray, most: int) -> list[Moments]:
    """Add blocks of about the present size, then merge the smallest neighbours."""
    if len(rows):
        share = len(rows) / (len(rows) + sum(block.n_rows for block in blocks))
        pieces = min(int(np.ceil(share * most)), len(rows))
        blocks = [*blocks, *map(moments, np.array_split(rows, pieces))]
    while len(blocks) > most:
        sizes = np.array([block.n_rows for block in blocks])
        first = int(np.argmin(sizes[:-1] + sizes[1:]))
        blocks[first : first + 2] = [merge(*blocks[first : first + 2])]
    return blocks


def combine(a: Digest, b: Digest) -> Digest:
    """The digest of two digests' rows."""
    pooled = merge(a.pooled, b.pooled) if a.pooled and b.pooled else a.pooled or b.pooled
    return digest([a.loose, b.loose], a.blocks + b.blocks)._replace(pooled=pooled)
