import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from jaxrank import Rankings
from jaxrank.inference import bootstrap, difference_intervals, likelihood_ratio_test, rank_intervals
from jaxrank.inference._bfgs import minimize
from jaxrank.models import mallows, plackett_luce, saturated, uniform
from tests import oracles

KEY = jax.random.key(0)


def weights_of(data):
    return data.weights


def duels(wins, losses):
    return Rankings([[0, 1], [1, 0]], weights=np.array([wins, losses], float))


@pytest.mark.parametrize("weights", [[1, 1, 1, 1, 1], [3, 0, 1, 40, 6], [1e6, 0, 2, 3e6, 500], [0.5, 1.5, 0, 2, 3]])
def test_resampled_weights_are_multinomial(weights):
    weights, total = np.array(weights, float), sum(weights)
    counts = np.asarray(bootstrap(KEY, weights_of, Rankings([[0]] * 5, weights=weights), 20_000), float)
    assert_array_equal(counts.sum(1), total)
    assert not counts[:, weights == 0].any()
    covariance = np.diag(weights) - np.outer(weights, weights) / total
    deviations = np.sqrt(np.diag(covariance))
    assert np.all(abs(counts.mean(0) - weights) <= 0.03 * deviations)
    assert np.all(abs(np.cov(counts.T) - covariance) <= 0.04 * np.outer(deviations, deviations))


@pytest.mark.slow
def test_resamples_without_an_estimate_are_counted():
    draws = bootstrap(KEY, plackett_luce.fit, duels(8, 2), 4000)
    assert stats.binomtest(int(draws.num_failed), 4000, 0.8**10 + 0.2**10).pvalue > 1e-3
    assert np.isnan(draws.params.scores[:, 0]).sum() == draws.num_failed
    with pytest.raises(ValueError, match="keep no rows"):
        _ = draws.standard_errors
    assert_array_equal(rank_intervals(draws, 0.5), [[0, 1], [0, 1]])

    many = bootstrap(KEY, plackett_luce.fit, duels(600, 200), 4000)
    assert_allclose(difference_intervals(many), difference_intervals(plackett_luce.fit(duels(600, 200))), atol=0.012)


def test_the_solver_does_not_stop_on_the_curvature_of_a_long_step():
    def solve(truth):
        share = jax.nn.sigmoid(-2 * truth)
        return minimize(
            lambda x: jnp.sum(jax.nn.softplus(-2 * x) + 2 * share * x), jnp.zeros(1), jnp.eye(1) / 100, share
        )

    truth = jnp.linspace(3.9, 4.1, 201)
    assert_allclose(jax.jit(jax.vmap(solve))(truth).x[:, 0], truth, atol=1e-4)


def test_a_record_has_its_textbook_interval():
    fit = plackett_luce.fit(duels(30, 10))
    assert_allclose(
        np.array(difference_intervals(fit, 0.9))[:, 0, 1], stats.norm(1.098612, 0.365148).interval(0.9), 1e-5
    )
    assert_array_equal(rank_intervals(fit), [[0, 1], [0, 1]])
    assert_array_equal(rank_intervals(fit, 0.999), [[0, 0], [1, 1]])


def test_a_traced_level_works_and_a_bad_one_is_marked():
    fit, levels = plackett_luce.fit(duels(30, 10)), jnp.array([0.9, 0.999, 0.0])
    assert_array_equal(jax.vmap(rank_intervals, (None, 0))(fit, levels).lower[:, 1], [1, 0, -1])
    lower = jax.vmap(difference_intervals, (None, 0))(fit, levels).lower[:, 0, 1]
    assert_allclose(lower, stats.norm(1.098612, 0.365148).ppf([0.05, 0.0005, np.nan]), atol=1e-4)


def test_draws_far_from_zero_keep_their_differences():
    assert_allclose(np.array(difference_intervals(1e9 + np.array([[1.0, 0], [3, 0]]), 0.5))[:, 0, 1], [1.5, 2.5])


def test_rank_intervals_cover_nearly_equal_scores(rng):
    truth = np.r_[3, -0.01 * np.arange(9)]
    estimates = truth + 0.3 * rng.normal(size=(500, 1, 10))
    lower, upper = jax.vmap(rank_intervals)(estimates + 0.3 * rng.normal(size=(500, 200, 10)))
    assert np.mean((lower <= np.arange(10)) & (np.arange(10) <= upper), axis=0).min() >= 0.95
    assert np.mean(upper[:, 0] == 0) > 0.99


@pytest.mark.slow
def test_a_center_has_percentile_intervals():
    data = Rankings([[0, 1, 2], [0, 2, 1], [1, 0, 2]], weights=[40, 40, 15])
    assert_array_equal(rank_intervals(bootstrap(KEY, mallows.fit, data, 200)), [[0, 1, 1], [0, 2, 2]])
    with pytest.raises(ValueError, match="bootstrap's draws"):
        rank_intervals(mallows.fit(data))


def test_the_likelihood_ratio_of_counts_is_the_g_test():
    counts = np.array([12, 5, 9, 3, 7, 14])
    data = Rankings(oracles.all_rankings(3), weights=counts)
    small, large = uniform.fit(data), saturated.fit(data)
    assert_allclose(likelihood_ratio_test(small, large), [*stats.power_divergence(counts, lambda_=0), 5], rtol=1e-4)
    with pytest.raises(ValueError, match="smaller model first"):
        likelihood_ratio_test(large, small)
    assert np.isnan(jax.jit(likelihood_ratio_test)(large, small).pvalue)
    with pytest.raises(ValueError, match="same data"):
        likelihood_ratio_test(uniform.fit(Rankings(data.ranks, weights=counts + 1)), large)
    with pytest.raises(ValueError, match="without a penalty"):
        likelihood_ratio_test(uniform.fit(duels(3, 1)), plackett_luce.fit(duels(3, 1), penalty=1.0))
    with pytest.raises(ValueError, match="same ties="):
        likelihood_ratio_test(plackett_luce.fit(duels(3, 1)), plackett_luce.fit(duels(3, 1), ties="efron"))


@pytest.mark.slow
def test_a_fitted_center_does_not_inflate_the_test():
    def pvalue(ranks):
        return likelihood_ratio_test(uniform.fit(ranks), mallows.fit(ranks)).pvalue

    assert jnp.mean(jax.jit(jax.vmap(pvalue))(uniform.sample(KEY, 5, shape=(500, 60))) < 0.05) <= 0.05


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bootstrap(KEY, weights_of, duels(0.75, 0.25), 5), "add up to 2"),
        (lambda: bootstrap(KEY, weights_of, np.zeros((2, 3, 1)), 5), "one data set"),
        (lambda: bootstrap(KEY, lambda data: uniform.fit(data.ranks), duels(3, 1), 5), "ignores the sample's weights"),
        (lambda: rank_intervals(np.zeros((5, 2)), 95), "between 0 and 1"),
        (lambda: rank_intervals([[0.0, 1.0], [np.nan, np.nan]]), "at least 2 draws"),
    ],
)
def test_bad_input_names_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
