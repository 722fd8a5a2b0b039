"""Deterministic cycles: lines that stand out of a series' continuous spectrum.

Each column is an autoregression plus a trend and sinusoids. A line is kept if it makes that model
likelier than the best of all frequencies would by chance. A broad peak gains nothing from a line,
since the autoregression already describes it. But a long autoregression can imitate a weak line,
so each model has the lags that Schwarz's criterion picks for it, and pays that price for them.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np
from scipy.special import gammaincc

from pcca.inference.linalg import RANK_TOLERANCE, principal, unit_columns, without

# Lines hide each other until all are fitted. The days of the week make three.
_LOOK_AHEAD = 3
# Enough for every harmonic of an hourly pattern, and as many again.
_MOST = 24
# A line's main lobe is two Fourier frequencies wide. Anything closer is part of a broad peak.
_APART = 2
# A grid four times finer than Fourier's misses at most 5% of a peak's height.
_FINER = 4
# Working days, days, months and hours repeat after these. Testing such a pattern whole finds it
# while each harmonic is still too weak to be seen.
_CALENDAR = (5, 7, 12, 24)
# Times that fill less of their span than this are too irregular to be called steps.
_LEAST_FILLED = 0.05
# The noise left in columns of length one that have none.
_FLOOR = RANK_TOLERANCE**2


def waves(frequencies: Sequence[float], time: np.ndarray) -> np.ndarray:
    """(n, 2f): the cosines, then the sines. The sine of half a cycle a step is exactly zero."""
    angles = 2 * np.pi * (np.outer(time, frequencies) % 1)
    return np.hstack([np.cos(angles), np.sin(angles)]).round(15)


def columns_used(n: int) -> int:
    """How many leading components `lines` looks at. Each further one dilutes its test."""
    return min(10, n // 8)


def lines(values: np.ndarray, time: np.ndarray, level: float = 0.01) -> list[float]:
    """The frequencies, in cycles a step, of the cycles in (n, d) series at sorted whole `time`s.

    Series without any show one with a chance of about `level`. Columns are better than their
    principal components, which for many random walks are all but sinusoids.
    """
    n = len(time)
    # Eight rows for each line's three parameters leave most of the rows to judge it by.
    most = min(_MOST, n // 8)
    if most < 2 or not _LEAST_FILLED * np.ptp(time) < n <= 2 * np.ptp(time):
        return []
    time = np.rint(time - time[0]).astype(int)
    # The axes of the changes, since those of the levels would seek out whatever looks slow.
    rest = without(_span([], time), values - values[0])
    axes, spread = principal(np.diff(rest, axis=0).T, columns_used(n))
    axes = axes[:, spread > RANK_TOLERANCE * np.linalg.norm(values - values[0])]
    if not axes.size:
        return []
    if len(axes) == axes.shape[1]:
        # Mixed columns are harder to model, and this is the least mixing that decorrelates them.
        rest = rest / np.linalg.norm(np.diff(rest, axis=0), axis=0)
        spread, right = np.linalg.svd(np.diff(rest, axis=0), full_matrices=False)[1:]
        axes = right.T / spread @ right
    values = unit_columns(rest @ axes)
    order, d = int(np.log(n)), values.shape[1]
    # Columns that lead one another peak together, so each is also predicted from the others, with
    # no more parameters than the lines may have.
    shared = min(order, most // d)

    def misfit(frequencies: list[float]) -> float:
        return remembered(*frequencies)

    @cache
    def remembered(*frequencies: float) -> float:
        left, price = _innovations(values, _span(frequencies, time), order)
        past = [np.roll(left, lag + 1, axis=0) for lag in range(shared)]
        both = np.hstack([*past, left])
        root = np.linalg.cholesky(both.T @ both + _FLOOR * np.eye(both.shape[1]))[-d:]
        rests = (root[:, d * lags :] for lags in range(shared + 1))
        sizes = [np.linalg.slogdet(rest @ rest.T)[1] for rest in rests]
        return price + np.min(sizes + np.arange(shared + 1) * d * d * np.log(n) / n)

    def chance(gain: float, count: int, slowest: float, fixed: int = 0) -> float:
        """Bartlett's test of the last of `count` lines, times Davies's (1987) number of looks;
        or of the last `fixed` waves, which took no search."""
        added = fixed or 2
        z = max(gain, 0) * (n - 2 * order - 2 * count - 2 + (added - d - 1) / 2) / 2
        # A random walk seems to swing once or twice, with twice the gain (Enders and Lee, 2012).
        z /= 2 if round(slowest * time[-1]) <= 2 else 1
        looks = len(_CALENDAR) if fixed else 1 + np.sqrt(np.pi * z) * time.std()
        return gammaincc(d * added / 2, z) * looks

    found: list[float] = []
    before, clear = misfit(found), 0
    while len(found) < min(most, clear + _LOOK_AHEAD):
        # A long autoregression can swallow a strong line, and a short one can miss a weak line.
        span = _span(found, time)
        peaks = {_peak(_innovations(values, span, p)[0], time[p:], found) for p in (0, 1, order)}
        found = _refined([*found, min(peaks, key=lambda f: misfit([*found, f]))], values, time)
        after = misfit(found)
        clear = len(found) if chance(before - after, len(found), found[-1]) < level / 2 else clear
        before = after
    found = found[:clear]
    while found:
        found = _refined(found, values, time)
        gains = [misfit([g for g in found if g != f]) - misfit(found) for f in found]
        chances = [chance(gain, len(found), f) for gain, f in zip(gains, found, strict=True)]
        if max(chances) < level / 2:
            break
        del found[np.argmax(chances)]
    for period in (period for period in _CALENDAR if period // 2 <= most):
        harmonics = np.arange(1, period // 2 + 1) / period
        # The search has the same line already if it came within half a Fourier frequency. The
        # exact one takes its place unless estimating it was worth Schwarz's price.
        exact = [
            next((float(f) for f in harmonics if abs(f - g) * time[-1] <= 0.5), g) for g in found
        ]
        found = exact if misfit(exact) < misfit(found) + np.log(n) / n else found
        new = [float(f) for f in harmonics if all(abs(f - g) * time[-1] > 0.5 for g in found)]
        added, gain = 2 * len(new) - (0.5 in new), misfit(found) - misfit(found + new)
        if added and chance(gain, len(found + new), new[0], added) < level / 2:
            found += new
    return sorted(found)


def _span(frequencies: Sequence[float], time: np.ndarray) -> np.ndarray:
    terms = [np.ones(len(time)), time / time[-1], waves(frequencies, time)]
    return principal(np.column_stack(terms))[0]


def _innovations(values: np.ndarray, span: np.ndarray, order: int) -> tuple[np.ndarray, float]:
    """What neither the `span` nor up to `order` own rows predict of each column; their price."""
    span, rest = principal(span[order:])[0], np.ascontiguousarray(without(span, values).T)
    lags = np.lib.stride_tricks.sliding_window_view(rest, len(span), axis=1)[:, ::-1]
    known = np.stack([lags[:, lag] @ span for lag in range(order + 1)], axis=1)
    cross = np.einsum("din,djn->dij", lags, lags) - known @ known.mT + _FLOOR * np.eye(order + 1)
    # With the past made orthonormal, nearest first, each lag's gain is a square.
    root = np.linalg.cholesky(cross[:, 1:, 1:])
    gains = np.linalg.solve(root, cross[:, 1:, :1])
    left = cross[:, :1, 0] - np.cumsum(np.insert(gains[..., 0] ** 2, 0, 0, axis=1), axis=1)
    price = np.log(len(span)) / len(span)
    used = np.argmin(np.log(np.maximum(left, _FLOOR)) + price * np.arange(order + 1), axis=1)
    slopes = np.linalg.solve(root.mT, gains * (np.arange(order) < used[:, None])[..., None])
    predicted = np.einsum("din,di->nd", lags[:, 1:], slopes[..., 0])
    rest = without(span, lags[:, 0].T - predicted)
    # Lags would pass on noise at the floor, so they do not make an exact cycle free.
    passed = _FLOOR * np.sum(slopes**2, axis=(1, 2)) / (np.sum(rest**2, axis=0) + _FLOOR)
    return rest, price * used.sum() + np.log1p(passed).sum()


def _peak(rows: np.ndarray, time: np.ndarray, found: list[float]) -> float:
    """Where the whitened columns' periodograms are highest in sum, away from the lines `found`."""
    size = 1 << int(_FINER * time[-1]).bit_length()
    power = np.zeros(size // 2 + 1)
    for column in principal(rows)[0].T:
        power += np.abs(np.fft.rfft(np.bincount(time, column), size)) ** 2
    reach = _APART * size // (time[-1] + 1)
    power[: reach // _APART] = 0  # less than one swing is a trend
    for centre in (round(f * size) for f in found):
        power[max(centre - reach, 0) : centre + reach] = 0
    return float(power.argmax()) / size


def _refined(frequencies: list[float], values: np.ndarray, time: np.ndarray) -> list[float]:
    """Least squares by Gauss-Newton, which from the grid reaches rounding error in three steps."""
    f, k, length = np.array(frequencies), len(frequencies), time[-1] + 1
    for _ in range(3):
        span, basis = _span(f.tolist(), time), waves(f.tolist(), time)
        rest = without(span, values)
        scale = np.maximum(np.linalg.norm(rest, axis=0), RANK_TOLERANCE)
        sizes = np.linalg.lstsq(basis.T @ basis, basis.T @ values / scale, RANK_TOLERANCE)[0]
        slopes = without(span, 2 * np.pi * time[:, None] * np.hstack([-basis[:, k:], basis[:, :k]]))
        normal = (slopes.T @ slopes * (sizes @ sizes.T)).reshape(2, k, 2, k).sum(axis=(0, 2))
        score = np.sum(slopes.T @ (rest / scale) * sizes, axis=1).reshape(2, k).sum(axis=0)
        step = np.clip(np.linalg.lstsq(normal, score)[0] * length, -1 / _FINER, 1 / _FINER)
        moved = np.minimum(f + step / length, 0.5)
        # Each line keeps its own lobe, or a comb of them could imitate any broad peak.
        crowded = (
            np.abs(moved[:, None] - np.append(moved, -1 / length)) * length < _APART - 1 / _FINER
        )
        f = np.where(crowded.sum(axis=1) > 1, f, moved)
    return f.tolist()
