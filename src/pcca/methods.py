"""Running the closed-form methods: maximum likelihood, coordinate ascent and Gibbs sampling."""

import numpy as np

from pcca import choose
from pcca.errors import InputError
from pcca.inference import calibration, cavi, conjugate, gibbs, ppcca
from pcca.inference.compress import count_spikes, principal
from pcca.inference.params import Draws, independent, with_intercept, with_mean_error
from pcca.job import Job, Outcome

_FIRST_BOUND = 10


def dimension(job: Job) -> int:
    """PPCCA's dimension, where it is a number."""
    most = choose.most_components("ppcca", job.data)
    if isinstance(job.n_components, int) and job.n_components > most:
        raise InputError(
            f"views this wide can share at most {most} dimensions; lower n_components to that"
        )
    return job.n_components if isinstance(job.n_components, int) else most


def maximum_likelihood(job: Job) -> Outcome:
    """PPCCA. Maximum likelihood counts all N rows, where a Bayesian fit counts N - 1."""
    data, k = job.data._replace(n=job.data.n + 1), dimension(job)
    if job.method == "exact" or k == 0:
        params, log_likelihood = ppcca.closed_form(data, k)
        return Outcome(params, np.array([log_likelihood]), True, k)
    given = job.options.given("tolerance", "max_iterations")
    n_starts = job.options.starts or (1 if len(data.ys) == 2 else 3)
    ascent = ppcca.em(data, k, n_starts, job.seed, **given)
    return Outcome(ascent.state.params(job.p), ascent.objective, ascent.converged, k)


def bootstrap(job: Job, outcome: Outcome) -> Draws:
    """Maximum-likelihood estimates from data simulated at the estimate."""
    data, k = job.data._replace(n=job.data.n + 1), outcome.n_components
    count = job.options.draws or job.affordable_draws(k, 1000 if len(data.ys) == 2 else 400)
    params = ppcca.bootstrap(data, outcome.estimate, k, count, job.seed)
    return independent(params, "parametric bootstrap", {}, {})


def ascend(job: Job, at_least: int = 0) -> Outcome:
    """Coordinate ascent. Without a bound on the factors, raise one until some go unused.

    Under full noise only shared factors count, and `at_least` says how many the tests suggest.
    """
    options, most = job.options, choose.most_components(job.model, job.data)
    settings = cavi.Settings(
        random_starts=options.random_starts,
        relative=options.relative,
        until_repeated=options.starts is None,
        scheme=cavi.Scheme(options.shift, options.rotate, options.by_row),
        **options.given("starts", "tolerance", "max_iterations"),
    )
    given = isinstance(job.n_components, int)
    k = job.n_components if isinstance(job.n_components, int) else _bound(at_least + 1, most)

    def is_full(state: cavi.State) -> bool:
        used = (
            at_least >= k
            if job.kind == "full"
            else bool(state.active(job.p, job.data.widths).all())
        )
        return k < most and used

    def go_on(state: cavi.State) -> bool:
        bar.update()
        return given or not is_full(state)

    while True:
        with job.bar(f"Fitting with up to {k} factors", settings.starts) as bar:
            ascent = cavi.run(job.data, job.kind, job.hyper, k, settings, job.seed, go_on)
        if given or not is_full(ascent.state):
            break
        k = _bound(max(k + 1, _spikes(job)), most)
    notes: tuple[str, ...] = (
        f"All {k} factors are in use, so n_components may be limiting the answer.",
    )
    state, trace, converged = ascent
    notes = notes * is_full(state)
    return Outcome(state.params(job.p), trace, converged, k, state, notes=notes, bound=trace[-1])


def _bound(needed: int, most: int) -> int:
    """Bounds double, so that few shapes are ever compiled."""
    doublings = max(0, int(np.ceil(np.log2(needed / _FIRST_BOUND))))
    return min(most, _FIRST_BOUND * 2**doublings)


def _spikes(job: Job) -> int:
    residuals = np.hstack(job.data.residuals())
    return count_spikes(principal(residuals)[1], max(job.data.n, residuals.shape[1])) // 2


def mean_field(job: Job, outcome: Outcome) -> Draws:
    assert outcome.state is not None
    count = job.options.draws or job.affordable_draws(outcome.n_components, 1000)
    params, alpha, log_q = conjugate.mean_field(outcome.state, job.p, count, job.seed)
    log_prior = conjugate.log_prior(params, alpha, job.kind, job.hyper)
    stats = {}
    if job.data.gaps is None:
        log_joint = conjugate.log_likelihood(params, job.data) + sum(log_prior.values())
        stats["log_ratio"] = log_joint - log_q
    kind = "mean-field approximation, narrower than the posterior"
    return with_means(job, independent(params, kind, log_prior, stats))


def with_means(job: Job, draws: Draws) -> Draws:
    """Fill in mu, which the compressed data hold as a covariate or not at all."""
    if job.data.gaps is not None:
        return draws._replace(params=with_intercept(draws.params))
    rng = np.random.default_rng([job.seed, 1])
    return draws._replace(params=with_mean_error(draws.params, job.data.n + 1, rng))


def sample(job: Job, outcome: Outcome, calibrate: bool, thin: int = 1) -> Draws:
    """Gibbs draws from the model's posterior or, to `calibrate`, with W_x left unshrunk."""
    options, data, hyper, start = job.options, job.data, job.hyper, outcome.estimate
    precision = None
    if calibrate:
        precision = calibration.covariate_precision(data)
        start, hyper = calibration.balanced(start, hyper) if job.kind == "full" else (start, hyper)
        if options.scale:
            data, start = (
                calibration.snapped_data(data),
                tuple(map(calibration.snapped_start, start)),
            )
    costly = job.sweep_milliseconds(outcome.n_components) >= 1
    chains = options.chains or (2 if calibrate and costly else 4)
    total = job.affordable_draws(outcome.n_components, 1000 if calibrate else 4000)
    draws = options.draws or max(4, total // chains)
    warmup = (
        max(100 if calibrate else 200, draws // 5) * thin
        if options.warmup is None
        else options.warmup
    )
    with job.bar("Gibbs sampling", chains * (warmup + draws * thin)) as bar:
        params, alpha = gibbs.run(
            data,
            job.kind,
            hyper,
            start,
            chains=chains,
            warmup=warmup,
            draws=draws,
            thin=thin,
            covariate_precision=precision,
            seed=job.seed,
            advance=bar.update,
        )
    log_prior = conjugate.log_prior(params, alpha, job.kind, hyper, job.p * calibrate)
    kind = "Gibbs sampling" + (", with covariate effects unshrunk" if calibrate else "")
    return with_means(job, Draws(params, kind, log_prior, {}))
