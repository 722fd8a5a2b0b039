"""Spike-and-slab loadings: a start from dense ones, and which features are in a component."""

import numpy as np

from pcca.inference.linalg import RANK_TOLERANCE, TINY
from pcca.inference.methods.bound import View
from pcca.inference.methods.problem import Problem
from pcca.inference.methods.reparam import Frame
from pcca.inference.parts.columns import Spikes
from pcca.inference.parts.gamma import Gamma
from pcca.inference.posterior import Posterior
from pcca.inference.summaries import axes


def start(views: tuple[View, ...], sparse: tuple[bool, ...], p: int) -> tuple[View, ...]:
    """A rotation leaves the likelihood alone, but spikes cannot make one. So the factors are first
    turned to simple loadings."""
    joined = np.vstack([view.loadings.mean[:, p:] for view in views])
    joined = joined[np.argsort(-np.sum(joined**2, axis=1))[: axes.MOST_COLUMNS]]
    k, turn = joined.shape[1], np.eye(p + joined.shape[1])
    turn[p:, p:] = axes.turn(np.zeros((1, 1, k, k)), joined[None] + TINY)[0]
    out = []
    for view, is_sparse in zip(views, sparse, strict=True):
        w, width = view.loadings.moved(turn), len(view.loadings.mean)
        squares = w.gram(width).diagonal() / width
        if is_sparse:
            w = Spikes.near(w.mean, error := squares - np.mean(w.mean**2, axis=0), p)
            # A slab is no narrower than an entry's error, even where no entry is in.
            squares = np.maximum(w.gram(width).diagonal() / np.maximum(w.counts(width), 1), error)
        free = Gamma(1.0, squares[len(view.ard.fixed) :])
        out.append(View(w, view.ard._replace(free=free), view.noise))
    return tuple(out)


def rescaled(frame: Frame, problem: Problem, views: tuple[View, ...]) -> Frame:
    """The part of the R move that spikes allow: W_k times r and alpha_k over r^2, at the best r."""
    p, (shapes, rates) = problem.x.shape[1], np.transpose([ard.free for ard in problem.ards])
    alpha = np.array([view.ard.precision()[p:] for view in views])
    r = np.sqrt((frame.uu.diagonal()[p:] + 2 * rates @ alpha) / (problem.n + 2 * shapes.sum()))
    return frame.scaled(r)


def inclusion(posterior: Posterior, loadings: list[np.ndarray]) -> list[np.ndarray]:
    """For components with these loadings: that of the factors, by their shares in each."""
    out, q = [], posterior.factors
    for (w, *_), view, own in zip(q.views, posterior.point, loadings, strict=True):
        mix = np.linalg.lstsq(view.loadings, own, rcond=RANK_TOLERANCE)[0]
        shares = mix**2 * np.sum(view.loadings**2, axis=0)[:, None]
        rates = (
            w.inclusion[:, q.shape.p :] if isinstance(w, Spikes) else np.ones(view.loadings.shape)
        )
        out.append(np.minimum(rates @ (shares / (shares.sum(axis=0) + TINY)), 1))
    return out
