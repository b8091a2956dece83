"""Paired comparisons, and Plackett-Luce with item features."""

import functools

import choix
import evalica
import jax
import numpy as np
from job import Job, rankings
from scipy.special import log_expit

from jaxrank.data import Comparisons, Rankings
from jaxrank.models import bradley_terry, plackett_luce


def schedule(num_rows, size, rng):
    """Random pairs of different items, and the items' scores."""
    first = rng.integers(0, size, num_rows, np.int32)
    return first, (first + rng.integers(1, size, num_rows, np.int32)) % size, rng.standard_normal(size, np.float32)


def games(num_rows, size, rng):
    first, second, scores = schedule(num_rows, size, rng)
    return first, second, np.float32(scores[first] - scores[second] + rng.logistic(size=num_rows) > 0)


def fit(size, first, second, outcome, covariates=None, **options):
    return bradley_terry.fit(Comparisons(first, second, outcome, num_items=size, covariates=covariates), **options)


def fitted_scores(size, *rows, **options):
    return fit(size, *rows, **options).params.scores


def evalica_scores(size, first, second, outcome):
    winners = np.array([evalica.Winner.Y, evalica.Winner.X], object)[outcome.astype(int)]
    worths = evalica.bradley_terry(first.tolist(), second.tolist(), winners.tolist(), limit=1000).scores
    scores = np.log(worths[np.arange(size)].to_numpy())
    return scores - scores.mean()


def choix_scores(size, first, second, outcome):
    cells = np.where(outcome == 1, first * size + second, second * size + first)
    return choix.ilsr_pairwise_dense(np.bincount(cells, minlength=size**2).reshape(size, size).astype(float))


def fit_jobs():
    for size, name, peer, floor in [(10_000, "evalica", evalica_scores, 40), (200, "choix", choix_scores, 0.4)]:
        ours, theirs = (functools.partial(function, size) for function in (fitted_scores, peer))
        data = functools.partial(games, 10**6, size)
        yield Job(f"bradley_terry.fit, 10⁶ of {size:,} items", ours, data, name, theirs, floor)

    def season(rng):
        first, second, scores = schedule(10**6, 1000, rng)
        home = rng.choice(np.float32([-1, 0, 1]), 10**6)
        lead = scores[first] - scores[second] + 0.3 * home
        utilities = np.c_[-lead / 2, np.full(10**6, -0.5), lead / 2] + rng.gumbel(size=(10**6, 3))
        return first, second, np.float32(utilities.argmax(1) / 2), home

    alone = {
        # Among so many items, a few never win or never lose.
        "10⁷ of 100,000 items": (
            functools.partial(fitted_scores, 100_000, penalty=0.1),
            functools.partial(games, 10**7, 100_000),
        ),
        "probit, 10⁶ of 1,000 items": (
            functools.partial(fitted_scores, 1000, link="probit"),
            functools.partial(games, 10**6, 1000),
        ),
        "draws and a covariate, 10⁶ of 1,000 items": (lambda *rows: fit(1000, *rows).params, season),
    }
    for name, (ours, data) in alone.items():
        yield Job(f"bradley_terry.fit, {name}", ours, data, "none", None, None)


def distribution_jobs():
    def rows(rng):
        return *schedule(10**6, 10_000, rng), np.float32(rng.integers(0, 2, 10**6))

    def log_prob(first, second, scores, outcome):
        return bradley_terry.log_prob(Comparisons(first, second, outcome, num_items=len(scores)), scores)

    def numpy_log_prob(first, second, scores, outcome):
        return log_expit((2 * outcome - 1) * (scores[first] - scores[second]))

    def sample(first, second, scores, outcome):
        data = Comparisons(first, second, outcome, num_items=len(scores))
        return bradley_terry.sample(jax.random.key(0), data, scores).outcome

    yield Job("bradley_terry.log_prob, 10⁶ of 10,000 items", log_prob, rows, "NumPy", numpy_log_prob, None)
    yield Job("bradley_terry.sample, 10⁶ of 10,000 items", sample, rows, "none", None, None)


def feature_jobs():
    def lists(rng):
        items, features = rankings(rng, 100_000, 1000)[:, :10], rng.standard_normal((1000, 8), np.float32)
        utilities = (features @ np.linspace(-0.5, 0.5, 8))[items] + rng.gumbel(size=items.shape)
        return np.take_along_axis(items, np.argsort(-utilities), axis=1), features

    def coefficients(orders, features):
        data = Rankings.from_orders(orders, num_items=len(features), unlisted="absent")
        return plackett_luce.fit(data, features=features).coefficients

    yield Job("plackett_luce.fit, 8 features, 100,000 lists of 10", coefficients, lists, "none", None, None)


JOBS = [*fit_jobs(), *distribution_jobs(), *feature_jobs()]
