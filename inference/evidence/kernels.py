"""Ridge regression of one view on blocks of columns, each with a penalty of its own.

It works on kernels, the rows' inner products, so the number of columns costs nothing here.
"""

import numpy as np

from pcca.inference.linalg import RANK_TOLERANCE, TINY

_STEPS = 12  # enough to move a weight a hundredfold, and then settle it to a few percent
_FILLING_STEPS = 3  # from a fair start, more change the fill by far less than its error
_FREE = 1e4  # a prior variance so far above the noise's that the mean is not shrunk


def weights(kernels: np.ndarray, target: np.ndarray, fold: np.ndarray) -> np.ndarray:
    """Each block's inverse penalty, by descent on the out-of-fold error of the `target` kernel's
    columns. Each step follows the gradient's sign, and is halved when that turns."""
    # At the start the blocks together are expected to explain as much as they leave.
    found = len(fold) / len(kernels) / (np.trace(kernels, axis1=1, axis2=2) + len(fold))
    step, last = np.ones(len(found)), np.zeros(len(found))
    for _ in range(_STEPS):
        sign = np.sign(gradient(kernels, found, target, fold))
        step = np.where(sign * last < 0, step / 2, step)
        found, last = found * np.exp(-sign * step), sign
    return found


def gradient(
    kernels: np.ndarray, weights: np.ndarray, target: np.ndarray, fold: np.ndarray
) -> np.ndarray:
    """Of the squared out-of-fold errors, which are B P Y: P is the inverse of the rows'
    covariance, and B that of P's blocks within folds."""
    precision = np.linalg.inv(signal(kernels, weights) + np.eye(len(fold)))
    blocks = [np.flatnonzero(fold == number) for number in np.unique(fold)]
    errors, twice = np.empty(precision.shape), np.empty(precision.shape)
    for rows in blocks:
        inverse = np.linalg.inv(precision[np.ix_(rows, rows)])
        errors[rows] = inverse @ precision[rows]
        twice[rows] = inverse @ errors[rows]
    inner = twice @ target
    for rows in blocks:
        inner[np.ix_(rows, rows)] -= inner[rows] @ errors[rows].T
    return -2 * np.tensordot(kernels, precision @ inner @ precision)


def signal(kernels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The prior covariance of the rows' fitted values, in units of the noise."""
    return np.tensordot(weights, kernels, 1) + _FREE


def smoother(signal: np.ndarray, known: np.ndarray, new: np.ndarray) -> np.ndarray:
    """The matrix that takes the target's `known` rows to predictions of the `new` ones."""
    own = signal[np.ix_(known, known)] + np.eye(len(known))
    return np.linalg.solve(own, signal[np.ix_(known, new)]).T


def slopes(signal: np.ndarray, target: np.ndarray, fold: np.ndarray) -> np.ndarray:
    """For the target's principal components in order, the slope of new rows' values on their
    predictions. Ranks are pooled by octave (1, 2-3, 4-7, ...), since close ones trade places."""
    octave = np.log2(np.arange(len(fold)) + 1).astype(int)
    sums = np.zeros((2, len(fold)))
    for number in np.unique(fold):
        known, new = np.flatnonzero(fold != number), np.flatnonzero(fold == number)
        centred = target[:, known] - target[np.ix_(known, known)].mean(axis=0)
        centred -= centred.mean(axis=1, keepdims=True)
        squares, vectors = np.linalg.eigh(centred[known])
        rank = np.sum(squares > RANK_TOLERANCE * squares[-1] + TINY)
        values, vectors = np.sqrt(squares[::-1][:rank]), vectors[:, ::-1][:, :rank]
        predicted = smoother(signal, known, new) @ vectors * values
        actual = centred[new] @ vectors / values
        sums[:, :rank] += np.sum(predicted * [actual, predicted], axis=1)
    products, squares = (np.bincount(octave, own) for own in sums)
    return np.clip(products / (squares + TINY), 0, 1)[octave]


def refilled(filled: np.ndarray, doubt: np.ndarray) -> np.ndarray:
    """A view's gaps, where `doubt` gives a first fill's variance, predicted anew from the same
    column in other rows. The rows' covariance is their expected kernel, as in EM."""
    gaps = doubt > 0
    rest = np.diag(doubt.sum(axis=1) + doubt[gaps].mean()) + _FREE
    for _ in range(_FILLING_STEPS):
        filled = _likelier(filled, gaps, np.linalg.inv(filled @ filled.T + rest))
    return filled


def _likelier(filled: np.ndarray, gaps: np.ndarray, precision: np.ndarray) -> np.ndarray:
    """Conjugate gradients on y' P y over the gaps, for all columns y at once."""
    left, direction, last = gaps * -(precision @ filled), 0.0, 1.0
    for _ in range(_FILLING_STEPS):
        size = np.sum(left**2, axis=0) + TINY
        direction, last = left + size / last * direction, size
        change = gaps * (precision @ direction)
        step = size / (np.sum(direction * change, axis=0) + TINY)
        filled, left = filled + step * direction, left - step * change
    return filled
