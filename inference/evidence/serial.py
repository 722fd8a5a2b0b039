"""Rows in time order: noticing that they depend on each other, and allowing for it."""

from typing import NamedTuple

import numpy as np
from scipy.fft import next_fast_len, rfft
from scipy.special import chdtrc, ndtr

from pcca.inference.evidence import cycles
from pcca.inference.evidence.adjusted import Adjusted, Space
from pcca.inference.linalg import RANK_TOLERANCE, TINY, basis, principal, unit_columns, without

LEADING = 10  # components of a view that are watched; slow ones gather variance, so they lead
_UNIT_ROOT = 14  # Dickey and Fuller's 5% point of n (1 - phi)
_SPARSEST = 20  # steps for each date, past which `cycles` would not search
_STRETCHES = 8  # a series that grows 250-fold then only doubles within one
_FEWEST_SQUARES = 20  # they give a scale to within a sixth, even from one column
_REWEIGHINGS = 3  # each takes what has spread down by about the leverage
_MOST_LAGS = 24  # a day of hours, or two years of months


def _lags(n_rows: int) -> range:
    return range(1, max(2, min(_MOST_LAGS, n_rows // 8) + 1))


def _autocorrelation(series: np.ndarray, lag: int) -> np.ndarray:
    """Of columns of length one."""
    return np.einsum("nd,nd->d", series[lag:], series[:-lag])


def lag_one(view: np.ndarray) -> float:
    """The columns' mean autocorrelation."""
    return float(_autocorrelation(unit_columns(view), 1).mean())


def watched(view: np.ndarray) -> np.ndarray:
    """A few series that show how a view moves in time.

    A wide view's own components are picked for being smooth, so each half of the rows is seen
    along the other half's axes.
    """
    view = unit_columns(view)
    if view.shape[1] <= LEADING:
        return principal(view)[0]
    halves = np.array_split(view, 2)
    axes = [principal(half.T, LEADING)[0] for half in halves]
    left, _, right = np.linalg.svd(axes[0].T @ axes[1], full_matrices=False)
    return np.vstack([halves[0] @ axes[1] @ right.T, halves[1] @ axes[0] @ left])


def dependence(adjusted: Adjusted, clock: "Clock") -> np.ndarray:
    """A p-value for each view, of its rows being independent in this order.

    Lag 1 is judged in all components alike, in any of them, and in any column; later lags in all
    alike; and cycles by the periodogram. Each of these five gets a fifth of the level.
    """
    order, steps = clock.order, np.rint(clock.steps()).astype(int)
    known, lags, out = adjusted.rows.known[order], _lags(len(order)), []
    for m, (view, df) in enumerate(zip(adjusted.views, adjusted.dfs, strict=True)):
        series, there = adjusted.space(m).vectors[order, :LEADING], adjusted.present[m][order]
        series, own = series[there], known if there.all() else basis(known[there])
        # Taking out covariates that run in blocks makes neighbours differ, even independent ones.
        usual = np.array([-_autocorrelation(own, lag).sum() / df for lag in lags])
        scores = (
            np.array([_autocorrelation(series, lag) for lag in lags]) - usual[:, None]
        ) * df**0.5
        columns = (_autocorrelation(unit_columns(view[order[there]]), 1) - usual[0]) * df**0.5
        alike = 2 * ndtr(-np.abs(scores.sum(axis=1)) / max(series.shape[1], 1) ** 0.5)
        tails = [alike[0], chdtrc(series.shape[1], np.sum(scores[0] ** 2))]
        tails += [2 * len(columns) * ndtr(-np.abs(columns).max()), len(lags) * alike.min()]
        out.append(5 * np.nanmin([*tails, _highest_peak(series, steps[there], df)]))
    return np.array(out)


def _highest_peak(series: np.ndarray, steps: np.ndarray, df: int) -> float:
    """The chance of so high a peak in orthonormal columns' periodogram. Unlike lags, it is not
    thrown by missing or repeated dates."""
    size = next_fast_len(2 * steps.max(initial=4), real=True)
    spectra = (np.abs(rfft(np.bincount(steps, one), size)) ** 2 for one in series.T)
    # Close to half a cycle a step there is no sine, so peaks run high; lag 1 sees those.
    power = sum(spectra, np.zeros(size // 2 + 1))[:-2]
    return len(power) * chdtrc(2 * series.shape[1], 2 * power.max() * df / max(len(series), 1))


def rhythm(series: np.ndarray, steps: np.ndarray, df: int) -> tuple[tuple[float, ...], np.ndarray]:
    """The periods of the cycles in rows at sorted `steps`, in usual gaps; and their waves."""
    dates, first, counts = np.unique(np.rint(steps), return_index=True, return_counts=True)
    found = cycles.lines(np.add.reduceat(series, first) / counts[:, None], dates)
    # A weekly pattern is no sine, and its harmonics confound even when too faint to be found.
    every = list(found)
    for f in (times * f for f in found[:1] for times in (2, 3)):
        every += [f] * bool(f <= 0.5 and np.abs(np.subtract(every, f)).min() > 1 / steps[-1])
    periods = tuple(float(1 / f / np.median(np.diff(dates))) for f in found)
    return periods, cycles.waves(every[: df // 16], steps)


def memory(series: np.ndarray) -> float:
    """How many rows of the slowest column hold as much as one independent row, by summing its
    autocorrelations while they stand clear of chance."""
    series, lags = unit_columns(series), max(1, len(series) // 4)
    spectrum = np.abs(np.fft.rfft(series, 2 * len(series), axis=0)) ** 2
    rho = np.abs(np.fft.irfft(spectrum, axis=0)[1 : lags + 1])
    clear = np.cumprod(rho > 2 / np.sqrt(len(series)), axis=0)
    return float(1 + 2 * np.max(np.sum(rho * clear, axis=0), initial=0))


def persistence(series: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Each column's AR(1) coefficient, shrunk toward the others' as far as they differ by chance.

    Least squares runs low by (1 + phi) / n for each smooth covariate, and by 2 phi / n besides
    (Kendall, 1954).
    """
    span, n = basis(known[1:]), max(len(series) - 1, 1)
    now, before = without(span, series[1:]), without(span, series[:-1])
    phi = np.sum(now * before, axis=0) / (np.sum(before**2, axis=0) + TINY)
    phi += ((1 + phi) * _autocorrelation(span, 1).sum() + 2 * phi) / n
    noise = max(1 - phi.mean() ** 2, 10 / n) / n  # at a unit root the error is about 3 / n
    trust = max(1 - noise / (phi.var() + TINY), 0)
    phi = np.maximum(phi.mean() + trust * (phi - phi.mean()), -1)
    # What a filter leaves of a random walk is a trend, while needless differencing does little.
    return np.where((n * (1 - phi) < _UNIT_ROOT) & (phi > 0.5), 1.0, phi)


def changes(series: np.ndarray, phi: np.ndarray | float) -> np.ndarray:
    """Prais and Winsten's filter, which leaves an AR(1) series white."""
    return np.vstack([series[:1] * np.sqrt(1 - phi**2), series[1:] - phi * series[:-1]])


def loudness(series: np.ndarray, known: np.ndarray, start: int = 0) -> np.ndarray:
    """(n, 1): how large the residuals' changes from `start` on are near each row.

    Least squares spreads a loud stretch over a quiet one, alike in every view, so the fit is
    repeated under the weights found. Changes are deaf to any smooth misfit.
    """
    n, scale = len(series), np.ones((len(series), 1))
    reach = max(n // _STRETCHES, _FEWEST_SQUARES) // 2
    low, high = (
        np.clip(np.arange(n) - start + by, 0, max(n - start - 1, 0)) for by in (-reach, reach)
    )
    for _ in range(_REWEIGHINGS):
        left = scale * without(basis(known / scale), series / scale)
        sums = np.append(0, np.cumsum(np.sum(unit_columns(np.diff(left[start:], axis=0)) ** 2, 1)))
        local = (sums[high] - sums[low]) / np.maximum(high - low, 1)
        scale = np.sqrt(np.maximum(local / (local.max() + TINY), RANK_TOLERANCE))[:, None]
    return scale


def whitened(series: np.ndarray, known: np.ndarray, passes: int = 1) -> np.ndarray:
    """What a view's own past does not predict.

    Columns are filtered first, in some `passes`, since wide random walks have smooth principal
    components however those are filtered afterwards. A slow factor under fast noise survives that,
    so the leading components' pasts are then regressed out, as far back as Akaike's criterion says.
    """
    for done in range(passes):
        series = changes(series, persistence(series[done:], known[done:]))
    scale = loudness(series, known, passes)
    left = without(known := basis(known / scale), series / scale)
    df, pasts = len(left) - known.shape[1], [known]
    components = Space.of(left, df).vectors[:, :LEADING]
    most = min(len(_lags(len(left))), df // (4 * max(components.shape[1], 1)))
    for one in components.T if most else []:
        past = np.column_stack([np.pad(one[:-lag], (lag, 0)) for lag in range(1, most + 1)])
        unexplained = 1 - np.cumsum((np.linalg.qr(past)[0].T @ one) ** 2)
        costs = df * np.log(np.append(1, np.maximum(unexplained, TINY))) + 2 * np.arange(most + 1)
        pasts.append(past[:, : np.argmin(costs)])
    return without(basis(np.hstack(pasts)), left)


class Clock(NamedTuple):
    """The positions that put the rows in order, and their times then."""

    order: np.ndarray
    time: np.ndarray

    @classmethod
    def even(cls, order: np.ndarray) -> "Clock":
        return cls(order, np.arange(len(order), dtype=float))

    def steps(self) -> np.ndarray:
        """From the start: whole steps if the times lie on a grid, else eighths of the mean gap."""
        if not (gaps := np.diff(self.time)).any():
            return np.arange(len(self.order))
        moves = gaps[gaps > 0]
        # Months differ by a tenth, so a step is the usual short gap, give or take a fifth.
        steps = gaps / np.median(moves[moves < 1.5 * moves.min()])
        on_grid = np.abs(steps - steps.round()).max() < 0.2 and steps.sum() < _SPARSEST * len(moves)
        return np.append(0, np.cumsum(steps.round() if on_grid else 8 * gaps / moves.mean()))

    def course(self) -> np.ndarray:
        """The steps, from -1 to 1."""
        steps = self.steps()
        return 2 * steps / max(steps[-1], 1) - 1

    def runs(self, length: float) -> np.ndarray:
        """Each row's number among runs of about this length. Rows of one time stay together."""
        position = np.searchsorted(self.time, self.time)
        runs = position * int(len(position) / length) // len(position)
        return np.unique(runs, return_inverse=True)[1][np.argsort(self.order)]
