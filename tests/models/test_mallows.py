import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

from jaxrank import FitError, Rankings, distances
from jaxrank.inference import Status
from jaxrank.models import mallows
from tests import oracles

CONCENTRATIONS = [0, 1e-8, 1e-3, 0.07, 0.49, 0.51, 1, 8, 30]


@pytest.mark.parametrize("size", [2, 200])
def test_normalizer_and_its_derivatives_are_the_moments(size, x64):
    def moments(concentration):
        """Summed over the independent digits of the Lehmer code."""
        total = np.zeros(3)
        for digits in map(np.arange, range(1, size + 1)):
            weights = np.exp(-concentration * digits)
            mean = np.average(digits, weights=weights)
            total += np.log1p(weights[1:].sum()), -mean, np.average((digits - mean) ** 2, weights=weights)
        return total

    def function(concentration):
        return mallows.log_normalizer(concentration, size)

    expected = np.array([moments(c) for c in CONCENTRATIONS]).T
    for order, rtol in enumerate([1e-12, 1e-11, 1e-10] if x64 else [2e-6, 1e-5, 1e-4]):
        assert_allclose(jax.jit(jax.vmap(function))(jnp.array(CONCENTRATIONS, float)), expected[order], rtol=rtol)
        function = jax.grad(function)


def test_known_normalizers():
    assert_allclose(mallows.log_normalizer(1.0, 4), 1.161057, atol=1e-6)
    assert_allclose(mallows.log_normalizer([0, np.inf], 200), [math.lgamma(201), 0], rtol=1e-6)
    with jax.enable_x64():
        assert_allclose(mallows.log_normalizer(1e-8, 200), 863.231888, atol=1e-6)


@pytest.mark.parametrize("size", [1, 3, 7])
def test_log_prob_equals_enumeration(rng, size):
    full, center = oracles.all_rankings(size), rng.permutation(size)
    ranks, where = oracles.incomplete_rankings(rng, 40, size)
    for concentration in (0.0, 0.6, 30.0):
        probabilities = oracles.mallows(full, center, concentration)
        assert_allclose(mallows.log_prob(full, center, concentration), np.log(probabilities), rtol=1e-6, atol=1e-5)
        for mask in (np.ones_like(where), where):
            expected = [probabilities[oracles.completes(full, *row)].sum() for row in zip(ranks, mask, strict=True)]
            found = mallows.log_prob(np.where(mask, ranks, np.nan), center, concentration, where=mask)
            assert_allclose(found, np.log(expected), rtol=1e-6, atol=1e-5)


def test_infinite_concentration_leaves_only_the_center():
    ranks = [[1, 2, 0], [0, 1, 2], [1, 1, 0], [0, 0, 1]]
    assert_array_equal(mallows.log_prob(ranks, [1, 2, 0], np.inf), [0, -np.inf, 0, -np.inf])
    assert_array_equal(mallows.log_prob(ranks, [1, 2, 0], np.inf, where=[True, False, True]), [0, -np.inf, 0, -np.inf])
    assert_array_equal(mallows.sample(jax.random.key(0), [1, 2, 0], np.inf), [1, 2, 0])


def test_missing_items_are_refused_past_the_limit():
    ranks, where = np.arange(17), np.arange(17) > np.array([[-1], [0]])
    with pytest.raises(ValueError, match="beyond 16 items"):
        mallows.log_prob(ranks, ranks, 1.0, where=where)
    assert_array_equal(np.isnan(jax.jit(mallows.log_prob)(ranks, ranks, 1.0, where=where)), [False, True])


@pytest.mark.parametrize("concentration", [0, 1e-7, 0.5])
def test_samples_follow_the_model(concentration):
    center = np.array([3, 0, 4, 1, 2])
    draws = mallows.sample(jax.random.key(2), center, concentration, shape=(100_000,))
    assert oracles.chi_square_pvalue(draws, oracles.mallows(oracles.all_rankings(5), center, concentration)) > 1e-3


@pytest.mark.parametrize(("size", "concentration"), [(100, 0.1), (3000, 0.0), (3000, 1e-3), (3000, 2.0)])
def test_long_samples_have_the_right_mean_distance(rng, size, concentration):
    center, slope = rng.permutation(size), jax.grad(mallows.log_normalizer)
    found = distances.kendall(mallows.sample(jax.random.key(0), center, concentration, shape=(100,)), center)
    assert stats.ttest_1samp(np.asarray(found, float), -float(slope(concentration, size))).pvalue > 1e-3


@pytest.mark.parametrize("kind", ["top-2", "tied"])
@pytest.mark.slow
def test_fit_equals_a_search_over_all_centers(rng, kind):
    full, weights = oracles.all_rankings(5), rng.integers(1, 4, 25)
    ranks = np.asarray(mallows.sample(jax.random.key(0), [2, 0, 4, 1, 3], 0.5, shape=(25,)))
    ranks = {"top-2": np.minimum(ranks, 2), "tied": ranks // 2}[kind]
    completions = np.array([oracles.completes(full, row) for row in ranks])

    def loss(concentration, center):
        return -weights @ np.log(completions @ oracles.mallows(full, center, concentration))

    best = min((optimize.minimize_scalar(loss, bounds=(0, 5), args=(c,)) for c in full), key=lambda r: r.fun)
    data = Rankings(ranks, weights=weights)
    fit = mallows.fit(data)
    assert_allclose(fit.params.concentration, best.x, atol=2e-5)
    assert_allclose([fit.log_likelihood, weights @ fit.log_prob(data)], -best.fun, rtol=1e-5)
    curvature = np.diff([loss(best.x + h, np.asarray(fit.params.center)) for h in (-1e-3, 0, 1e-3)], 2)[0] / 1e-6
    assert_allclose(fit.standard_errors.concentration, curvature**-0.5, rtol=1e-4)
    assert fit.optimal


@pytest.mark.parametrize("odds", [1.0, 1.001, 3.0, 1e12])
def test_two_items_give_the_log_odds(odds):
    def estimate(weight):
        return mallows.fit(Rankings([[0, 1], [1, 0]], weights=jnp.array([weight, 1]))).params.concentration

    assert_allclose(estimate(odds), np.log(odds), rtol=1e-6, atol=1e-6)
    if odds > 1:
        assert_allclose(jax.grad(estimate)(odds), 1 / odds, rtol=1e-4)


@pytest.mark.slow
def test_a_long_center_is_recovered_but_not_called_optimal(rng):
    center = rng.permutation(40)
    fit = mallows.fit(mallows.sample(jax.random.key(0), center, 0.3, shape=(3000,)))
    assert_array_equal(fit.params.center, center)
    assert abs(fit.params.concentration - 0.3) < 3 * fit.standard_errors.concentration
    assert "optimal=False" in fit.summary()


@pytest.mark.slow
def test_columns_may_be_labeled_by_items(rng):
    ranks, items = np.minimum(oracles.random_rankings(rng, 31, 4), 2), oracles.random_rankings(rng, 31, 4)
    labeled = Rankings(np.take_along_axis(ranks, items, axis=1), items=items)
    fit = mallows.fit(labeled)
    assert_allclose(fit.log_likelihood, mallows.fit(ranks).log_likelihood, rtol=1e-6)
    assert_allclose(fit.log_prob(labeled), fit.log_prob(ranks), rtol=1e-6)


def test_fits_without_an_estimate_are_reported():
    with pytest.raises(FitError, match="nothing bounds the concentration"):
        mallows.fit([[1, 0, 2], [1, 0, 1]])
    fit = jax.jit(mallows.fit)(jnp.array([[1, 0, 2], [1, 0, 1]]))
    assert fit.status == Status.NO_ESTIMATE and np.isnan(fit.params.concentration)
