"""Data and priors, in the form that the updates take."""

from typing import NamedTuple

import numpy as np

from pcca.inference.arrays import Array
from pcca.inference.data.compressed import Compressed
from pcca.inference.parts.ard import Ard
from pcca.inference.parts.cells import Holes
from pcca.inference.parts.known import Known
from pcca.inference.parts.noise import Noise
from pcca.models.priors import Hyper

_PATTERNS = 600  # enough to outweigh Python's own time


class Patterns(NamedTuple):
    """For each view, its holes and which patterns have some of it; one that a row lacks has no
    holes there. Then each row's pattern, and the real rows that each pattern has."""

    holes: tuple[Holes, ...]
    present: tuple[np.ndarray, ...]
    pattern: np.ndarray
    counts: np.ndarray


class Problem(NamedTuple):
    """Each tuple has an entry for each view; `ards`, `noises` and `known` are its priors.

    With many patterns of gaps, `chunks` has some rows at a time, and a problem of those alone.
    """

    x: Array
    ys: tuple[Array, ...]
    yy: tuple[Array, ...]
    n: int
    rows: tuple[int, ...]
    widths: tuple[int, ...]
    ards: tuple[Ard, ...]
    noises: tuple[Noise, ...]
    gaps: Patterns | None
    known: tuple[Known | None, ...]
    chunks: tuple[tuple[np.ndarray, "Problem"], ...] = ()

    def with_priors(
        self, hyper: tuple[Hyper, ...], widths: tuple[int, ...], intercepts: int
    ) -> "Problem":
        """On the loadings of views with these widths."""
        ards = tuple(Ard.prior(h, self.x.shape[1], intercepts) for h in hyper)
        known = tuple(Known.of(h, intercepts) for h in hyper)
        return self._replace(widths=widths, ards=ards, known=known)


def pose(
    data: Compressed, noise: type[Noise], hyper: tuple[Hyper, ...], widths: tuple[int, ...] = ()
) -> Problem:
    """`widths` are the views' true ones, if their columns were compressed."""
    widths, gaps = widths or data.widths, None
    if data.gaps is not None:
        (missing, pattern, counts), present = data.gaps, data.gaps.present()
        masks = (mask & own[:, None] for mask, own in zip(missing, present, strict=True))
        holes = tuple(Holes(mask, pattern, counts) for mask in masks)
        gaps = Patterns(holes, tuple(own.astype(float) for own in present), pattern, counts)
    ys = tuple(map(np.ascontiguousarray, data.ys))
    yy = tuple(noise.outer(y.T, y.T) for y in data.ys)
    noises = tuple(map(noise.prior, hyper, widths))
    problem = Problem(data.x, ys, yy, data.n, data.view_rows, widths, (), noises, gaps, ())
    return problem.with_priors(hyper, widths, data.intercepts)


def chunked(problem: Problem) -> Problem:
    """Each pattern has matrices of its own, which a chunk's keep in cache. Like numbers of holes
    go together, since all of a chunk's are padded to the most."""
    if (gaps := problem.gaps) is None or len(gaps.counts) < 2 * _PATTERNS:
        return problem
    order, chunks = np.argsort(sum(own.mask.sum(axis=1) for own in gaps.holes), kind="stable"), []
    place = np.argsort(order)[gaps.pattern]
    for start in range(0, len(order), _PATTERNS):
        some = order[start : start + _PATTERNS]
        rows = np.flatnonzero((start <= place) & (place < start + _PATTERNS))
        pattern, counts = place[rows] - start, gaps.counts[some]
        holes = tuple(Holes(own.mask[some] > 0, pattern, counts) for own in gaps.holes)
        own = Patterns(holes, tuple(present[some] for present in gaps.present), pattern, counts)
        ys = tuple(y[rows] for y in problem.ys)
        chunks.append((rows, problem._replace(x=problem.x[rows], ys=ys, gaps=own)))
    return problem._replace(chunks=tuple(chunks))
