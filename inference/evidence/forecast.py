"""Predictions whose shrinkage is chosen on rows that they were not fitted to.

Real noise is seldom low-rank plus diagonal, and then the factor model trusts its inputs too much.
So each column's prediction is a mixture of the model's and ridge regression's. The penalties, the
mixture and the limits all come from errors out of fold.
"""

from typing import NamedTuple

import numpy as np

from pcca.inference.evidence import kernels
from pcca.inference.evidence.folds import FOLDS, deal
from pcca.inference.evidence.regressions import Axes, Blocks, Centred, Ridge, conditioned
from pcca.inference.evidence.study import Study
from pcca.inference.linalg import TINY
from pcca.inference.posterior import Params, Posterior, working
from pcca.inference.spec import Spec
from pcca.inference.summaries.conditional import Moments, each_from_the_rest
from pcca.inference.threads import threads_for

# What a cell is predicted from: the covariates alone, other views too, or its own view too.
ALONE, ACROSS, WITHIN = range(3)
MOST_ROWS = 1000  # kernels cost the cube of this, and shrinkage matters less as it grows
_TUNING_ROWS = 300  # a penalty is a ratio of variances, which more rows would hardly move
_FEWEST_ROWS = 4  # of each view in each refit, to leave an axis beside the mean
_PENALTIES = 14  # neighbours then differ about twofold, and the error is flat near its least


class Rule(NamedTuple):
    """For each column of a view: the model's share of the mixture (`trust`), the mixture's mean
    squared `error`, and the ridge's `nominal` variance on the rows that measured it."""

    ridge: Ridge
    trust: np.ndarray
    error: np.ndarray
    nominal: np.ndarray


class Shrunk(NamedTuple):
    """A forecast without the ridge, whose axes are made of the rows. The model's prediction is
    drawn toward that from the covariates alone, and its variance is scaled to its errors.

    Each view has a `trust` and a `stretch` of shape (kind, column). `axes` has just the covariates.
    """

    axes: Axes
    trust: list[np.ndarray]
    stretch: list[np.ndarray]
    n_rows: int

    def fill(self, model: Params, x: np.ndarray, ys: Blocks) -> list[Moments]:
        """As `Forecast.fill`."""
        out, remoteness = [], _remoteness(self.axes, self.n_rows, x)
        for m, (mean, variance, kind) in enumerate(
            zip(*conditioned(model, x, ys), _kinds(ys), strict=True)
        ):
            plain = model[m].fitted(x.T).T
            mean = np.where(np.isnan(ys[m]), plain + self.trust[m][kind] * (mean - plain), mean)
            out.append((mean, variance * self.stretch[m][kind] * remoteness))
        return out


class Forecast(NamedTuple):
    """Each view has three `rules`: ALONE, ACROSS and WITHIN. `shrunk` is what may be saved without
    the rows; older formats lack it."""

    axes: Axes
    rules: list[list[Rule]]
    n_rows: int
    shrunk: Shrunk | None = None

    def fill(self, model: Params, x: np.ndarray, ys: Blocks) -> list[Moments]:
        """Each view's means and variances: as given and zero, where observed."""
        means, variances = conditioned(model, x, ys)
        every = zip(ys, means, variances, _kinds(ys), strict=True)
        for m, (y, mean, variance, kind) in enumerate(every):
            gaps = np.isnan(y)
            for number in np.unique(kind[gaps.any(axis=1)]):
                rows, rule = (kind == number) & gaps.any(axis=1), self.rules[m][number]
                blocks = [block[rows] for block in (x, *ys)]
                ridge, nominal = self.axes.predict(rule.ridge, m + 1, blocks)
                plain, lost = self._fallback(m, rule, blocks, nominal)
                mixed = ridge + rule.trust * (mean[rows] - ridge)
                mean[rows] = np.where(gaps[rows], mixed + lost * (plain - mixed), y[rows])
                worse = np.maximum(self.rules[m][ALONE].error - rule.error, 0)
                variance[rows] = gaps[rows] * (rule.error + lost * worse)
        remoteness = _remoteness(self.axes, self.n_rows, x)
        return [(mean, own * remoteness) for mean, own in zip(means, variances, strict=True)]

    def _fallback(
        self, m: int, rule: Rule, blocks: Blocks, nominal: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The prediction from the covariates alone, and the share of the rule's gain over it that
        is lost. A rule suits rows like those that measured it, so a row with fewer cells is drawn
        toward that prediction by that share."""
        alone = _given(blocks, ALONE, 0)
        most = self.axes.predict(rule.ridge, m + 1, [block[:1] for block in alone])[1]
        span = np.maximum(most - rule.nominal, TINY)
        plain = self.axes.predict(self.rules[m][ALONE].ridge, m + 1, alone)[0]
        kept = 1 - np.clip(nominal - rule.nominal, 0, span) / span
        # What is nominally kept is a fit in sample, and out of sample about its square holds.
        return plain, 1 - kept**2


def _kinds(ys: Blocks) -> np.ndarray:
    """(view, row): what its missing cells are predicted from."""
    has = np.array([~np.isnan(y).all(axis=1) for y in ys])
    return np.where(has, WITHIN, np.where(has.any(axis=0), ACROSS, ALONE))


def _remoteness(axes: Axes, n_rows: int, x: np.ndarray) -> np.ndarray:
    """(n, 1): one plus each row's leverage among the covariates, over that of a usual new row. A
    central row gains nothing, since the effects may have been shrunk away."""
    distance = (x - axes.means[0]) @ np.linalg.pinv(axes.loadings[0].astype(float)).T
    usual = n_rows / max(n_rows - x.shape[1], 1)
    return np.maximum((1 + np.sum(distance**2, axis=1, keepdims=True) / n_rows) / usual, 1)


TYPES = (Forecast, Shrunk, Rule, Ridge, Axes)


def learn(study: Study, spec: Spec, posterior: Posterior) -> Forecast | None:
    """None where rows are plentiful, or too few to hold any out: the model then predicts alone."""
    sample = study.sample
    if spec.noise.correlated or not sample.is_real:
        return None
    fold, blocks = _folds(study, spec.seed), [sample.x[:, 1:], *sample.ys]
    counts = [np.bincount(fold, ~np.isnan(y).all(axis=1)) for y in blocks[1:]]
    if min(own.sum() - own.max() for own in counts) < _FEWEST_ROWS:
        return None
    with threads_for(max(block.size for block in blocks)):
        return _Lesson(blocks, working(posterior.point, sample.linked), fold).forecast()


def _folds(study: Study, seed: int) -> np.ndarray:
    """Each row's fold. A series is cut into long stretches, of whole batches if it has those,
    since its levels are predicted."""
    design, fold = study.design, np.empty(study.sample.n_rows, int)
    if design.groups is None and design.clock and study.timing.dependent:
        starts = study.timing.starts
        cuts = starts[:: -(-len(starts) // FOLDS)] if starts else FOLDS
        held = np.array_split(design.clock.order, cuts)
    else:
        held = deal(study.adjusted.rows, seed)
    for number, rows in enumerate(held):
        fold[rows] = number
    return fold


def _given(blocks: Blocks, kind: int, target: int) -> Blocks:
    shown = [m == 0 or (kind == ACROSS and m != target) for m in range(len(blocks))]
    return [block if show else block * np.nan for block, show in zip(blocks, shown, strict=True)]


class _Lesson:
    """The rows as they are (`blocks`), and with each view's gaps `filled` from that view alone,
    which cannot carry a target into its predictors. Views are numbered from 1, as blocks."""

    def __init__(self, blocks: Blocks, model: Params, fold: np.ndarray) -> None:
        self.blocks, self.model, self.fold, x = blocks, model, fold, blocks[0]
        self.has = np.array([np.ones(len(x), bool), *(~np.isnan(y).all(1) for y in blocks[1:])])
        self.filled, self.doubts = list(blocks), {}
        for m, (view, y) in enumerate(zip(model, blocks[1:], strict=True), 1):
            if np.isnan(y).any():
                (mean,), (variance,) = conditioned((view,), x, [y])
                self.filled[m], self.doubts[m] = mean * self.has[m][:, None], variance
        self.kernels = np.stack([block @ block.T for block in self.filled])
        self.views, self.edges = range(1, len(blocks)), np.cumsum([b.shape[1] for b in blocks])
        self.ridges = {(m, k): self._tuned(m, k) for m in self.views for k in (ALONE, ACROSS)}
        # From a column that the others all but fix, to ten times the eigenvalues of pure noise.
        self.penalties = np.geomspace(0.01, 10 * (1 + self.edges[-1] / len(x)), _PENALTIES)
        # The `_sums` of the covariates alone against the model, for each kind.
        self.unaided = np.zeros((3, 5, self.edges[-1]))

    def _tuned(self, target: int, kind: int) -> Ridge:
        """Its weights apply to sums over rows, where those of `Axes` apply to means."""
        rows = np.flatnonzero(self.has[target])
        rows = rows[:: -(-len(rows) // _TUNING_ROWS)]
        sources = [0] if kind == ALONE else [m for m in range(len(self.blocks)) if m != target]
        own = self.kernels[np.ix_(np.array([target, *sources]), rows, rows)]
        weights, fold = np.zeros(len(self.blocks)), self.fold[rows]
        weights[sources] = kernels.weights(own[1:], own[0], fold)
        slopes = kernels.slopes(kernels.signal(own[1:], weights[sources]), own[0], fold)
        return Ridge(weights, slopes)

    def _ridge(self, target: int, kind: int, n_rows: int) -> Ridge:
        ridge = self.ridges[target, kind]
        return ridge._replace(weights=ridge.weights * n_rows)

    def _whole(self, rows: np.ndarray) -> Centred:
        """Gaps are filled anew from these rows, since the first fill has seen the held-out ones.
        An absent view gets its ridge predictions, which leaves that ridge as it is."""
        blocks = [block[rows] for block in self.filled]
        for m, doubt in self.doubts.items():
            if (own := doubt[rows[has := self.has[m][rows]]]).any():
                blocks[m][has] = kernels.refilled(blocks[m][has], own)
            if not has.all():
                signal = kernels.signal(self.kernels, self.ridges[m, ACROSS].weights)
                blocks[m][~has] = kernels.smoother(signal, rows[has], rows[~has]) @ blocks[m][has]
        return Centred(blocks)

    def forecast(self) -> Forecast:
        n, width = len(self.fold), self.edges[-1]
        between, within = np.zeros((2, 5, width)), np.zeros((_PENALTIES, 5, width))
        for number in np.unique(self.fold):
            training = self._whole(np.flatnonzero(self.fold != number))
            fitted = training.axes(), training.like(self.model)
            held = [block[self.fold == number] for block in self.blocks]
            self._add_between(between, *fitted, held)
            self._add_within(within, *fitted, held)
        rules, trust, stretch = [], [], []
        for m in self.views:
            own = slice(*self.edges[m - 1 : m + 1])
            best = np.argmin(within[:, 1, own].sum(axis=-1))
            ridges = [self._ridge(m, ALONE, n), self._ridge(m, ACROSS, n)]
            ridges.append(Ridge(np.full(len(self.blocks), 1 / self.penalties[best])))
            rules.append(list(map(_rule, ridges, [*between[..., own], within[best, :, own]])))
            unaided = list(map(_rule, ridges, self.unaided[..., own]))
            trust.append(np.array([rule.trust for rule in unaided]))
            stretch.append(np.array([rule.error / rule.nominal for rule in unaided]))
        axes = self._whole(np.arange(n)).axes()
        known = Axes(axes.means[:1], [axes.loadings[0][:, : self.edges[0]]])
        return Forecast(axes, rules, n, Shrunk(known, trust, stretch, n))

    def _add_between(self, sums: np.ndarray, axes: Axes, model: Params, held: Blocks) -> None:
        for m, kind in self.ridges:
            x, *ys = given = _given(held, kind, m)
            mean, nominal = axes.predict(self._ridge(m, kind, len(self.fold) - len(x)), m, given)
            other, variance = (one[m - 1] for one in conditioned(model, x, ys))
            own = slice(*self.edges[m - 1 : m + 1])
            sums[kind, :, own] += _sums(held[m] - mean, held[m] - other, nominal)
            plain = held[m] - model[m - 1].fitted(x.T).T
            self.unaided[kind, :, own] += _sums(plain, held[m] - other, variance)

    def _add_within(self, sums: np.ndarray, axes: Axes, model: Params, held: Blocks) -> None:
        x, scale = held[0], np.sqrt(np.vstack([view.noise for view in model]))
        whitened = (np.hstack(held[1:]) - np.vstack([v.fitted(x.T) for v in model]).T) / scale.T
        loadings = np.vstack([view.loadings for view in model]) / scale
        for rows, seen, errors, variance in each_from_the_rest(loadings, whitened, np.ones(1)):
            sd = scale[seen, 0]
            self.unaided[WITHIN][:, self.edges[0] + seen] += _sums(
                whitened[np.ix_(rows, seen)] * sd, errors[0] * sd, variance * sd**2
            )
            whitened[np.ix_(rows, seen)] = errors[0]
        other = np.hstack([x, whitened * scale.T])
        loadings, centred = np.vstack(axes.loadings), np.hstack(held) - np.concatenate(axes.means)
        found = each_from_the_rest(loadings.astype(float), centred, self.penalties)
        for rows, seen, errors, nominal in found:
            sums[..., seen] += _sums(errors, other[np.ix_(rows, seen)], nominal[:, None])


def _sums(ridge: np.ndarray, model: np.ndarray, nominal: np.ndarray) -> np.ndarray:
    """What `_rule` needs of two predictors' errors (..., row, column), which are NaN in gaps."""
    seen, error, step = np.ones(model.shape), ridge, ridge - model
    if (gaps := np.isnan(model)).any():
        seen, error, step = (np.where(gaps, 0, own) for own in (seen, error, step))
    terms = (seen, seen), (error, error), (error, step), (step, step), (seen, nominal)
    sums = (np.einsum("...nd,...nd->...d", a, b) for a, b in terms)
    return np.stack(np.broadcast_arrays(*sums), axis=-2)


def _rule(ridge: Ridge, sums: np.ndarray) -> Rule:
    """A column's trust is the slope of the ridge's errors on the step to the model's prediction,
    drawn toward the view's by empirical Bayes (DerSimonian and Laird's moments)."""
    # One average cell more steadies a column that has few.
    cells, errors, products, steps, nominal = sums + sums.sum(1, keepdims=True) / sums[0].sum()
    steps = steps + TINY
    pooled = products.sum() / steps.sum()
    noise = (errors - 2 * pooled * products + pooled**2 * steps) / cells
    spread = max(np.sum((products - pooled * steps) ** 2 / steps - noise) / steps.sum(), 0)
    trust = np.clip((spread * products + noise * pooled) / (spread * steps + noise + TINY), 0, 1)
    left = np.maximum(errors - 2 * trust * products + trust**2 * steps, 0)
    # The variance of Student's t, since the error is itself estimated.
    return Rule(ridge, trust, left / np.maximum(cells - 2, 1), nominal / cells)
