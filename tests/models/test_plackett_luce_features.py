import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from jaxrank import FitError, Rankings, inference
from jaxrank.models import plackett_luce
from tests import oracles

FEATURES = np.array([[0.5, 0], [0.5, 10], [1, 0], [0, 10]])


def sample(rows):
    """As many rows as the salad data have, so that tests share compiled code."""
    return Rankings(np.resize(np.float32(rows), (32, 4)))


@pytest.mark.slow
def test_reference(reference, x64):
    case = reference("plackett_luce.json", "salad_features")
    features = np.loadtxt(case["data"].with_name("salad_features.csv"), delimiter=",", skiprows=1, usecols=(1, 2))
    fit = plackett_luce.fit(sample(np.loadtxt(case["data"], delimiter=",", skiprows=1)), features=features)
    assert_allclose([fit.coefficients, fit.coefficient_errors], [case["coef"], case["se"]], rtol=1e-6 if x64 else 1e-4)
    assert_allclose([fit.log_likelihood, fit.aic], [case["loglik"], 4 - 2 * case["loglik"]], rtol=1e-5)
    assert fit.summary().splitlines()[-2].split() == ["coefficients[0]", "3.274", "0.5765"]


@pytest.mark.slow
def test_incomplete_penalized_fits_and_their_gradients_follow_log_prob(rng):
    (ranks, where), weights = oracles.incomplete_rankings(rng, 32, 4), rng.random(32)
    data, change = Rankings(ranks, where=where, weights=weights), rng.normal(size=(4, 2))

    def loss(coefficients, features):
        scores = (features - features.mean(0)) @ coefficients
        return jnp.sum(scores**2) - weights @ plackett_luce.log_prob(ranks, scores, where=where)

    def fitted(features):
        fit = plackett_luce.fit(data, features=features, penalty=2.0)
        return fit.coefficients, fit

    coefficients, slope, fit = jax.jvp(fitted, (jnp.array(FEATURES),), (jnp.array(change),), has_aux=True)
    gradient, (hessian, cross) = jax.jit(lambda *x: (jax.grad(loss)(*x), jax.jacfwd(jax.grad(loss), (0, 1))(*x)))(
        coefficients, FEATURES
    )
    inverse, centered = np.linalg.inv(hessian), FEATURES - FEATURES.mean(0)
    assert_allclose(inverse @ gradient, 0, atol=1e-5)
    assert_allclose(slope, -inverse @ np.tensordot(cross, change), rtol=1e-3)
    assert_allclose(fit.params.scores, centered @ coefficients, atol=1e-6)
    assert_allclose(fit.coefficient_covariance, inverse, rtol=1e-4)
    assert_allclose(fit.covariance, centered @ inverse @ centered.T, atol=1e-6)


def test_an_unbeaten_item_and_the_units_of_the_features_are_no_obstacle():
    data, features = sample([[0, 1, 2, 3], [0, 3, 2, 1], [0, 2, 3, 1]]), np.array([[1.0, 1], [3, 0], [0, 0], [0, 2]])
    fit, moved = (plackett_luce.fit(data, features=x) for x in (features, features * [1e-15, 1] + [0, 2**40]))
    assert_allclose(moved.coefficients * np.array([1e-15, 1]), fit.coefficients, rtol=1e-4)
    assert_allclose(moved.params.scores, fit.params.scores, atol=1e-5)


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ([7, 7, 7, 7], "feature 1 .*constant"),
        ([1, 3, 7, 5], "features 0 and 1 are collinear"),
        ([1, 0, 0, 0], "feature 1 favors always won"),
        ([1, 1, 3, 2], "combination of the features"),
    ],
)
def test_missing_coefficients_name_the_cause(second, message):
    with pytest.raises(FitError, match=f"no finite estimate.*{message}"):
        plackett_luce.fit(sample([[0, 1, 2, 3], [0, 3, 2, 1]]), features=np.c_[[0.0, 1, 3, 2], second])


def test_bad_features_name_the_cause():
    data = sample([[0, 1, 2, 3], [3, 2, 1, 0]])
    for features, message in [(FEATURES.T, "a row for each of 4"), (FEATURES * [1, np.nan], "features must be finite")]:
        with pytest.raises(ValueError, match=message):
            plackett_luce.fit(data, features=features)


@pytest.mark.slow
def test_resamples_have_their_own_coefficients_and_errors():
    data = Rankings([[0, 1], [1, 0]], weights=[7, 2])

    def analyze(resample):
        fit = plackett_luce.fit(resample, features=[[5.0], [3.0]])
        return fit, resample.weights, fit.coefficient_errors

    draws, counts, errors = inference.bootstrap(jax.random.key(0), analyze, data, 200)
    exists = np.all(counts > 0, axis=1)
    assert_array_equal(draws.converged, exists)
    assert draws.num_failed > 5 and np.isnan(errors[~exists]).all()
    wins, losses = np.asarray(counts, float)[exists].T
    assert_allclose(2 * draws.coefficients[exists, 0], np.log(wins / losses), atol=1e-5)
    assert_allclose(4 * errors[exists, 0] ** 2, 1 / wins + 1 / losses, rtol=1e-4)
    bounds = np.array(inference.difference_intervals(draws))[:, 0, 1]
    assert_allclose(bounds, np.quantile(np.log(wins / losses), [0.025, 0.975]), atol=1e-5)


@pytest.mark.slow
def test_intervals_and_the_test_against_free_scores():
    data = sample(plackett_luce.sample(jax.random.key(0), FEATURES @ [4, 0.1], shape=(32,)))
    fit, free = plackett_luce.fit(data, features=FEATURES), plackett_luce.fit(data)
    gap = FEATURES[2] - FEATURES[3]
    expected = stats.norm.interval(0.95, gap @ fit.coefficients, np.sqrt(gap @ fit.coefficient_covariance @ gap))
    assert_allclose(np.array(inference.difference_intervals(fit))[:, 2, 3], expected, rtol=1e-4)
    (best, worst), truth = inference.rank_intervals(fit), np.array([2, 1, 0, 3])
    assert np.all((best <= truth) & (truth <= worst) & (worst - best < 3))
    statistic = 2 * (free.log_prob(data) - fit.log_prob(data)).sum()
    assert_allclose(inference.likelihood_ratio_test(fit, free), [statistic, stats.chi2.sf(statistic, 1), 1], atol=1e-4)
