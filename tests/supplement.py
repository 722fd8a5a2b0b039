"""Supplements A, B and C written out plainly: every row, loops, dense inverses, SciPy's entropies.

It shares no code with the package. The paper's misprints are corrected as docs/models.md lists.
"""

from types import SimpleNamespace

import numpy as np
from numpy.linalg import inv
from scipy import stats
from scipy.linalg import block_diag
from scipy.special import digamma, gammaln, multigammaln


def em_step(x, ys, w, psi):
    y, p = np.hstack(ys), x.shape[1]
    w_x, w_z = w[:, :p], w[:, p:]
    sigma = inv(np.eye(w_z.shape[1]) + w_z.T @ inv(psi) @ w_z)
    z = np.array([sigma @ w_z.T @ inv(psi) @ (y[n] - w_x @ x[n]) for n in range(len(y))])
    u = np.hstack([x, z])
    w = y.T @ u @ inv(u.T @ u + block_diag(np.zeros((p, p)), len(y) * sigma))
    whole = (y.T @ y - w @ u.T @ y) / len(y)
    return w, whole * block_diag(*(np.ones((v.shape[1],) * 2) for v in ys))


class Ascent:
    """Each view has `w` (d, Q), `cov` (d, Q, d, Q), `alpha` and `precision` (d, d)."""

    def __init__(self, x, ys, z, sigma, views, hyper, kind, by_row):
        self.x, self.ys, self.z, self.sigma, self.hyper = x, ys, z, sigma, hyper
        self.views = [SimpleNamespace(**view) for view in views]
        self.kind, self.by_row, self.p = kind, by_row, x.shape[1]

    def moments(self):
        u = np.hstack([self.x, self.z])
        second = block_diag(np.zeros((self.p, self.p)), self.sigma)
        return u, sum(np.outer(row, row) + second for row in u)

    def update_loadings(self):
        u, s = self.moments()
        for v, y in zip(self.views, self.ys, strict=True):
            (d, q), lam = v.w.shape, v.precision
            if self.kind == "full" and not self.by_row:
                cov = inv(np.kron(np.eye(d), np.diag(v.alpha)) + np.kron(lam, s))
                v.w, v.cov = (cov @ (lam @ y.T @ u).ravel()).reshape(d, q), cov.reshape(d, q, d, q)
                continue
            v.w, v.cov = v.w.copy(), np.zeros((d, q, d, q))
            for j in range(d):
                v.cov[j, :, j] = inv(np.diag(v.alpha) + lam[j, j] * s)
                others = sum(lam[j, i] * v.w[i] @ s for i in range(d) if i != j)
                v.w[j] = (lam[j] @ y.T @ u - others) @ v.cov[j, :, j]

    def scatter(self, v, y):
        u, s = self.moments()
        w_z = v.w[:, self.p :]
        errors = [y[n] - v.w @ u[n] for n in range(len(y))]
        total = sum(np.outer(e, e) + w_z @ self.sigma @ w_z.T for e in errors)
        return total + np.einsum("iajb,ab->ij", v.cov, s)

    def update_noise(self):
        for v, y, h in zip(self.views, self.ys, self.hyper, strict=True):
            (n, d), e = y.shape, self.scatter(v, y)
            if self.kind == "full":
                v.df, v.scale = d + h.wishart_df + n, h.wishart_scale * np.eye(d) + e
                v.precision = v.df * inv(v.scale)
                continue
            cells, squares = (n, np.diag(e)) if self.kind == "diagonal" else (n * d, np.trace(e))
            v.shape, v.rate = h.noise_shape + cells / 2, h.noise_rate + squares / 2
            v.precision = np.eye(d) * v.shape / v.rate

    def squares(self, v):
        return np.sum(v.w**2, axis=0) + np.einsum("jaja->a", v.cov)

    def fixed(self, h):
        """The precisions of the covariates' effects, unless they are under ARD as in the paper."""
        return np.array([] if h.effect_sd is None else [h.effect_sd**-2] * self.p)

    def update_ard(self):
        for v, h in zip(self.views, self.hyper, strict=True):
            fixed = self.fixed(h)
            v.a, v.b = h.ard_shape + len(v.w) / 2, h.ard_rate + self.squares(v)[len(fixed) :] / 2
            v.alpha = np.append(fixed, v.a / v.b)

    def update_latent(self):
        p = self.p
        gram = sum(
            v.w.T @ v.precision @ v.w + np.einsum("ij,iajb->ab", v.precision, v.cov)
            for v in self.views
        )
        self.sigma = inv(np.eye(len(gram) - p) + gram[p:, p:])
        self.z = np.zeros_like(self.z)
        for n, x in enumerate(self.x):
            pairs = zip(self.views, self.ys, strict=True)
            data = sum(v.w[:, p:].T @ v.precision @ y[n] for v, y in pairs)
            self.z[n] = self.sigma @ (data - gram[p:, :p] @ x)

    def step(self):
        self.update_loadings()
        self.update_noise()
        self.update_ard()
        self.update_latent()
        return self.bound()

    def bound(self):
        total, log_2pi = 0.0, np.log(2 * np.pi)
        for z in self.z:
            total += stats.norm.logpdf(z).sum() - np.trace(self.sigma) / 2
            total += stats.multivariate_normal(cov=self.sigma).entropy()
        for v, y, h in zip(self.views, self.ys, self.hyper, strict=True):
            n, d = y.shape
            log_alpha = np.append(np.log(self.fixed(h)), digamma(v.a) - np.log(v.b))
            total += np.sum(d * (log_alpha - log_2pi) - v.alpha * self.squares(v)) / 2
            total += stats.multivariate_normal(cov=v.cov.reshape(v.w.size, -1)).entropy()
            total += gamma_terms(v.a, v.b, h.ard_shape, h.ard_rate)
            if self.kind == "full":
                # In terms of the Wishart precision; a KL divergence is the same either way.
                logdet = digamma((v.df - np.arange(d)) / 2).sum()
                logdet -= np.log(np.linalg.det(v.scale / 2))
                df = d + h.wishart_df
                total += ((df - d - 1) * logdet - h.wishart_scale * np.trace(v.precision)) / 2
                total += df * d / 2 * np.log(h.wishart_scale / 2) - multigammaln(df / 2, d)
                total += stats.wishart(v.df, inv(v.scale)).entropy()
            else:
                logdet = d * np.mean(digamma(v.shape) - np.log(v.rate))
                total += gamma_terms(v.shape, v.rate, h.noise_shape, h.noise_rate)
            total += (n * (logdet - d * log_2pi) - np.trace(v.precision @ self.scatter(v, y))) / 2
        return total


def gamma_terms(a, b, a0, b0):
    """<log p> + entropy."""
    expected = a0 * np.log(b0) - gammaln(a0) + (a0 - 1) * (digamma(a) - np.log(b)) - b0 * a / b
    return np.sum(expected + stats.gamma(a, scale=1 / b).entropy())
