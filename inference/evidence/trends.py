"""The shapes that an effect of time, or of a covariate, may take: curves and sudden steps."""

from collections.abc import Iterator

import numpy as np

from pcca.inference.data.terms import CURVES, Term, curve, evaluate, step
from pcca.inference.evidence.serial import LEADING, changes, loudness
from pcca.inference.linalg import RANK_TOLERANCE, TINY, basis, unit_columns, without

_WALK = 5  # a term fitted to a random walk gains about 3.5 in deviance, which must not pay
_PHIS = (0.0, 0.5, 0.8, 1.0)  # each within 5% of the innovations' variance between
_MOST_STEPS = 10  # jumps that come oftener are the noise of a walk, which its changes remove
_FEWEST_BEYOND = 5  # signs of fewer rows cannot reach 5%, and their mean would all but show them
_SWELL = 2  # chance alone changes the loudness of one column of 100 rows by about this much
_LONGEST_BATCH = 500  # it bounds the search, and a longer one is merely found in pieces
_TRIAL = 4 * _LONGEST_BATCH  # rows that show whether the search of all is worth its time


def likeliest_steps(
    x: np.ndarray, columns: list[int], known: np.ndarray, y: np.ndarray, phi: float = 0.0
) -> Iterator[list[Term]]:
    """In each of these columns, any step that best fits `y`, given `known` and AR(1) errors.

    A step's product with a column is a running sum, so trying all costs no more than sorting.
    """
    span = basis(changes(known, phi))
    filtered = np.hstack([span, unit_columns(without(span, changes(y, phi)))])
    # By the filter's transpose, so that the steps themselves need no filtering.
    back = np.vstack([filtered[:1] * np.sqrt(1 - phi**2), filtered[1:]])
    back[:-1] -= phi * filtered[1:]
    for j, values in zip(columns, x.T[columns], strict=True):
        order = np.argsort(values, kind="stable")
        below = np.flatnonzero(np.diff(values[order])) + 1
        if not len(below := below[np.minimum(below, len(x) - below) >= _FEWEST_BEYOND]):
            yield []
            continue
        cuts = (values[order[below - 1]] + values[order[below]]) / 2
        spent, fitted = np.hsplit(back[order].cumsum(axis=0)[below - 1] ** 2, [span.shape[1]])
        inner = np.searchsorted(np.sort(values[1:-1]), cuts)
        both = np.searchsorted(np.sort(np.maximum(values[1:], values[:-1])), cuts)
        # A filtered step's squared length, outside the span.
        sizes = below + phi**2 * inner - 2 * phi * both - spent.sum(axis=1)
        left = 1 - fitted / np.where(sizes > RANK_TOLERANCE, sizes, np.inf)[:, None]
        yield [step(j, float(cuts[np.log(np.maximum(left, RANK_TOLERANCE)).sum(axis=1).argmin()]))]


def trend(views: list[np.ndarray], known: np.ndarray, time: np.ndarray) -> np.ndarray:
    """The curve of time, with any steps, that BIC prefers under AR(1) errors.

    A random walk looks like a curve only to a criterion that takes rows as independent.
    """
    n, time = len(time), ((time - time.min()) / max(np.ptp(time), TINY))[:, None]
    room, price = (n - known.shape[1]) // 5, max(np.log(n), _WALK)
    curves = [evaluate(curve(0, time[:, 0], level), time) for level in range(CURVES)]
    curves = [own for own in curves if own.shape[1] <= room] or curves[:1]
    rng = np.random.default_rng(0)
    # Random mixtures stand for a wide view; its own components are picked for being smooth.
    y = np.hstack([unit_columns(v) @ rng.standard_normal((v.shape[1], LEADING)) for v in views])

    # A misfit that is lost in a loud stretch would stand out in a quiet one.
    scale = loudness(y, np.hstack([known, curves[-1]]))
    ys = _filtered(y, scale)

    def cost(columns: np.ndarray) -> tuple[np.ndarray, float]:
        """For each view; and the phi that suits most."""
        x = np.hstack([known, columns])
        pairs = zip(_filtered(x, scale), ys, strict=True)
        left = (without(basis(terms), own) for terms, own in pairs)
        misfit = np.log([np.sum(own**2, axis=0) + TINY for own in left])
        mean = misfit.min(axis=0).reshape(len(views), -1).mean(axis=1)
        return n * mean + price * columns.shape[1], (*_PHIS, 1.0)[misfit.sum(axis=1).argmin()]

    def best(steps: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        """Each view's least cost, and the richest curve that any wants, with its phi."""
        costs, phis = zip(*(cost(np.hstack([own, steps])) for own in curves), strict=True)
        level = np.argmin(costs, axis=0).max()
        # BIC leaves a misfit that is small in each column, but adds up over a wide view.
        level = min(level + (level > 0), len(curves) - 1)
        return np.min(costs, axis=0), np.hstack([curves[level], steps]), phis[level]

    least, columns, phi = best(steps := time[:, :0])
    for _ in range(min(room - columns.shape[1], _MOST_STEPS)):
        (new,) = likeliest_steps(time, [0], np.hstack([known, columns]), y, phi)
        tried = best(steps := np.hstack([steps, evaluate(new, time)]))
        # A step's date is a parameter too.
        if np.all(tried[0] + price > least):
            break
        least, columns, phi = tried
    return columns


def _filtered(rows: np.ndarray, scale: np.ndarray) -> list[np.ndarray]:
    """By each phi; and differenced twice, for a series whose slope wanders."""
    every = [*(changes(rows, phi)[2:] for phi in _PHIS), np.diff(rows, 2, axis=0)]
    return [own / scale[2:] for own in every]


def growth(
    views: list[np.ndarray], present: list[np.ndarray], known: np.ndarray, time: np.ndarray
) -> np.ndarray:
    """(n, 1): the smooth scale of views that grow or fade together, or ones if no two do.

    It has a mean square of one. Its log is a cubic in `time`, which runs from -1 to 1.
    """
    powers, logs = np.vander(time, 4), []
    for view, there in zip(views, present, strict=True):
        log, own, x = np.zeros((len(time), 1)), powers[there], known[there]
        for _ in range(6 * (len(own) > 2 * (x.shape[1] + 4))):  # each about halves the error
            scale = np.exp(log[there])
            # By second differences, since the first of a wandering slope swell and fade by chance.
            terms = basis(np.diff(np.hstack([x / scale, x, own]), 2, axis=0))
            left = without(terms, np.diff(view[there] / scale, 2, axis=0))
            sizes = np.linalg.norm(unit_columns(left), axis=1, keepdims=True)
            # In logs a few jumps count for little; and rows that repeat must not count for much.
            sizes = np.log(sizes + np.median(sizes) / 10 + RANK_TOLERANCE)
            # Beyond a view's first and last rows, where a cubic would run wild, it stays level.
            fitted = own @ np.linalg.lstsq(own[1:-1], sizes - sizes.mean())[0]
            log += np.interp(time, time[there], fitted[:, 0])[:, None]
        logs += [log] * bool(np.ptp(log) > np.log(_SWELL))
    if len(logs) < 2 or np.ptp(log := np.mean(logs, axis=0)) < np.log(_SWELL):
        return np.ones((len(time), 1))
    return np.exp(log) / np.sqrt(np.mean(np.exp(2 * log)))


def batches(series: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """The rows at which all columns take new levels, if that is likelier than autoregressions
    about these `terms` of time. The columns should be close to uncorrelated."""
    n, count, none = len(series), 1, np.zeros(0, int)
    if n > _TRIAL and not len(batches(series[:_TRIAL], terms[:_TRIAL])):
        return none
    series = unit_columns(series - series.mean(axis=0))
    # Few neighbours lie in different batches, so their differences give a first noise.
    noise = np.mean(np.diff(series, axis=0) ** 2, axis=0) / 2 + RANK_TOLERANCE**2
    for _ in range(2):
        ratio = np.maximum(1 / (n * noise) - 1, 0)
        # Saying which k of n rows start a batch takes about log(e n / k) for each.
        starts, cost = _partition(series / np.sqrt(noise), ratio, 2 + 2 * np.log(n / count))
        cost += n * np.sum(np.log(noise) - 1)
        count, sizes = len(starts), np.diff(starts, append=n)
        left = series - np.repeat(np.add.reduceat(series, starts) / sizes[:, None], sizes, axis=0)
        noise = np.sum(left**2, axis=0) / max(n - count, 1) + RANK_TOLERANCE**2
    rest = without(span := basis(np.column_stack([np.ones(n), terms])), series)
    plain, about = (np.array([_autoregressive(one) for one in own.T]) for own in (series, rest))
    # The terms' coefficients are priced as the levels are, by a variance that is fitted to them.
    k = max(span.shape[1] - 1, 1)
    gains = np.maximum((plain - about) / k, 1)
    return starts[1:] if cost < np.sum(plain - k * (gains - 1 - np.log(gains))) else none


def _autoregressive(one: np.ndarray) -> float:
    """Akaike's criterion for the best number of lags, by the rows that have them all."""
    n, most = len(one), int(np.log(len(one)))
    rows = np.lib.stride_tricks.sliding_window_view(one, most + 1)[:, ::-1]
    gains = np.cumsum((rows[:, 0] @ np.linalg.qr(rows[:, 1:])[0]) ** 2)
    noise = np.maximum((rows[:, 0] @ rows[:, 0] - np.append(0, gains)) / len(rows), 0)
    return float(np.min(n * np.log(noise + RANK_TOLERANCE**2) + 2 * np.arange(most + 1)))


def _partition(series: np.ndarray, ratio: np.ndarray, price: float) -> tuple[np.ndarray, float]:
    """The likeliest batches' first rows, by dynamic programming, and their deviance with a `price`
    for each. The noise has a variance of one, and each column's levels have one of its `ratio`."""
    n, sums = len(series), np.vstack([0 * series[:1], series.cumsum(axis=0)])
    spread = 1 + np.arange(_LONGEST_BATCH, 0, -1)[:, None] * ratio
    shrink, prices = ratio / spread, np.log(spread).sum(axis=1) + price
    least, start = np.zeros(n + 1), np.zeros(n + 1, int)
    for end in range(1, n + 1):
        first = max(end - _LONGEST_BATCH, 0)
        gains = np.einsum("nd,nd->n", (sums[end] - sums[first:end]) ** 2, shrink[-end:])
        costs = least[first:end] + prices[-end:] - gains
        least[end], start[end] = costs.min(), first + costs.argmin()
    starts = [start[n]]
    while starts[-1]:
        starts.append(start[starts[-1]])
    return np.array(starts[::-1]), float(least[n] + np.sum(series**2))
