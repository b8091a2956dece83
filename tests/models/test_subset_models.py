"""What is particular to the models that the subset DP serves, and to their center search."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats

from jaxrank import FitError, Rankings, distances
from jaxrank.models import (
    babington_smith,
    generalized_mallows,
    mallows,
    mallows_bradley_terry,
    mallows_two_parameter,
    saturated,
    uniform,
)
from tests import oracles, preflib

KEY = jax.random.key(0)


def test_twenty_items_agree_with_kendalls_closed_form(rng):
    center, ranks = rng.permutation(20), np.minimum(oracles.random_rankings(rng, 5, 20), [[20], [19], [7], [1], [0]])
    expected = mallows.log_prob(ranks, center, 0.3)
    assert_allclose(mallows_two_parameter.log_prob(ranks, center, 1.0, np.exp(0.15)), expected, rtol=2e-6, atol=1e-5)
    found = distances.kendall(mallows_two_parameter.sample(KEY, center, 1.0, np.exp(0.15), shape=(3000,)), center)
    mean = -float(jax.grad(mallows.log_normalizer)(0.3, 20))
    assert stats.ttest_1samp(np.asarray(found, float), mean).pvalue > 1e-3


def test_parameters_broadcast_against_rows(rng):
    scores, ranks = rng.normal(size=(2, 1, 3, 4)), oracles.random_rankings(rng, 5, 4)[:, None]
    everything = -np.einsum("abcm,rm->abcr", scores, oracles.all_rankings(4))
    expected = -np.sum(scores * ranks, -1) - special.logsumexp(everything, -1)
    assert_allclose(mallows_bradley_terry.log_prob(ranks, scores), expected, atol=1e-5)
    draws = mallows_bradley_terry.sample(KEY, 1e4 * scores, shape=(2,))
    assert_array_equal(draws, np.broadcast_to(np.argsort(np.argsort(-scores)), (2, 2, 1, 3, 4)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mallows_bradley_terry.log_prob(np.arange(21), np.zeros(21)), "limited to 20 items"),
        (lambda: babington_smith.fit(Rankings([[0, 1]], items=[[0, 10**7]])), "limited to 20 items"),
        (lambda: mallows_bradley_terry.log_prob(np.arange(17) // 2, np.zeros(17)), "beyond 16 items"),
        (lambda: generalized_mallows.log_prob(np.arange(17) // 2, np.arange(17), np.ones(16)), "limited to 16"),
        (lambda: generalized_mallows.log_prob([0, 1], [0, 1], [1.0, 1.0]), "2 items take 1 concentrations"),
        (lambda: generalized_mallows.sample(KEY, [0, 1], [1.0], by="place"), "by must be one of"),
        (lambda: babington_smith.log_prob([0, 1], [[0.5, 0.7], [0.3, 0.5]]), "antisymmetric"),
        (lambda: mallows_two_parameter.sample(KEY, [1, 2], 1.0, 1.0), "1-based"),
        (lambda: saturated.log_prob([0, 1, 2], np.zeros(5)), "m! entries"),
        (lambda: saturated.log_prob([0, 1], np.zeros(6)), "numbers of items differ"),
        (lambda: saturated.fit([np.arange(9)]), "limited to 8 items"),
        (lambda: uniform.log_prob([0, 1], 3), "num_items is 3"),
    ],
)
def test_bad_input_and_limits_name_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("by", ["stage", "item"])
def test_equal_concentrations_give_mallows_on_long_lists(rng, by):
    center, ranks = rng.permutation(60), np.minimum(oracles.random_rankings(rng, 3, 60), [[60], [5], [1]])
    found = generalized_mallows.log_prob(ranks, center, np.full(59, 0.2), by=by)
    assert_allclose(found, mallows.log_prob(ranks, center, 0.2), rtol=1e-5)


def test_generalized_reference(reference):
    case = reference("mallows.json", "dots")
    expected = case["generalised"]["kendall"]["mle_theta_nonnegative"]
    fit = generalized_mallows.fit(preflib.read(case["data"], "below"), by="item")
    assert_array_equal(fit.params.center + 1, expected["centre_ranks"])
    assert_allclose(fit.params.concentrations, expected["theta"], atol=1e-4)
    assert_allclose(fit.log_likelihood, expected["loglik"], rtol=1e-6)


@pytest.mark.slow
def test_the_center_by_item_is_the_best_of_all(rng):
    ranks = oracles.random_rankings(rng, 15, 6)
    losses = {}

    def loss(total, size):
        def of(rate):
            return rate * total + 15 * special.logsumexp(-rate * np.arange(size))

        if (total, size) not in losses:
            losses[total, size] = optimize.minimize(lambda x: of(x[0]), 0.1, bounds=[(0, 30)]).fun
        return losses[total, size]

    def profile(order):
        return sum(loss(np.sum(ranks[:, order[j + 1 :]] < ranks[:, order[j], None]), 6 - j) for j in range(5))

    fit = generalized_mallows.fit(ranks, by="item")
    assert fit.optimal
    assert_allclose(-fit.log_likelihood, min(map(profile, oracles.all_rankings(6))), rtol=1e-5)


@pytest.mark.slow
def test_top_lists_leave_later_stages_unidentified(rng):
    center, rates = rng.permutation(9), np.linspace(0.6, 0.2, 8)
    ranks = np.minimum(generalized_mallows.sample(KEY, center, rates, shape=(5000,)), 3)
    fit = generalized_mallows.fit(ranks)
    errors = fit.standard_errors.concentrations
    assert np.all(abs(fit.params.concentrations - rates)[:3] < 4 * errors[:3]) and np.isnan(errors[3:]).all()
    assert_array_equal(fit.params.center, center)
    assert fit.num_params == 3 and "optimal=False" in fit.summary()


@pytest.mark.slow
def test_the_center_is_found_when_items_are_missing(rng):
    center = rng.permutation(7)
    ranks = mallows_two_parameter.sample(KEY, center, 1.05, 1.2, shape=(600,))
    fit = mallows_two_parameter.fit(Rankings(ranks, where=rng.random(ranks.shape) < 0.7))
    assert_array_equal(fit.params.center, center)
    assert np.all(abs(np.array(fit.params[1:]) - [1.05, 1.2]) < 3 * np.array(fit.standard_errors[1:]))


@pytest.mark.slow
def test_logits_without_an_estimate_are_reported():
    rows = oracles.all_rankings(3)

    def fit(weights, **options):
        return babington_smith.fit(Rankings(rows, weights=weights, names=list("ABC")), **options)

    with pytest.raises(FitError, match='no ranking puts "B" ahead of "A"'):
        fit([1, 1, 0, 1, 0, 0])
    # Each pair is seen both ways, but only in the rotations of A, B, C.
    for count in (1, 1000):
        with pytest.raises(FitError, match="penalty"):
            fit(count * np.array([1, 0, 0, 1, 1, 0]))
    assert np.isfinite(fit([1, 1, 0, 1, 0, 0], penalty=1.0).params.logits).all()


@pytest.mark.slow
def test_nearly_unanimous_rows_keep_their_digits():
    odds = np.geomspace(2, 50_000, 50)
    data = Rankings(np.broadcast_to([[0, 1], [1, 0]], (50, 2, 2)), weights=np.c_[odds, np.ones(50)])
    assert_allclose(mallows_two_parameter.fit(data).params.phi, np.sqrt(odds), rtol=1e-4)


@pytest.mark.slow
def test_short_rows_give_only_the_estimates_that_they_pin_down():
    def fit(rows, weights):
        return babington_smith.fit(Rankings(rows, where=np.array(rows) >= 0, weights=weights, names=list("ABCD")))

    apart = [[0, 1, -1, -1], [1, 0, -1, -1], [-1, -1, 0, 1], [-1, -1, 1, 0]] * 3
    with pytest.raises(FitError, match='no ranking puts "A" ahead of "C"'):
        fit(apart, [20, 10, 30, 10] * 3)
    with pytest.raises(FitError, match="too short"):
        generalized_mallows.fit(Rankings(apart, where=np.array(apart) >= 0, weights=[20, 10, 30, 10] * 3))
    with pytest.raises(FitError, match="penalty"):
        fit(np.vstack([1 - np.eye(4, dtype=int)] * 3).tolist(), [40, 30, 20, 10] * 3)
    # No row puts C ahead of B, yet the other pairs bound that logit.
    text = "2130 13-0 0--- -2-0 1-03 13-2 31-0 12-3 31-- --20 1-03 01-3"
    rows = np.array([["0123".find(rank) for rank in row] for row in text.split()])
    complete = oracles.all_rankings(4)
    i, j = np.triu_indices(4, 1)
    ahead, seen = complete[:, i] < complete[:, j], (rows[:, i] >= 0) & (rows[:, j] >= 0)
    agrees = np.all(~seen[:, None] | (ahead == (rows[:, i] < rows[:, j])[:, None]), axis=2)
    best = optimize.minimize(lambda x: -np.log(agrees @ special.softmax(ahead @ x)).sum(), np.zeros(6), tol=1e-9)
    assert_allclose(fit(rows, np.ones(12)).params.logits[i, j], best.x, atol=1e-3)


@pytest.mark.slow
def test_an_outlier_whose_probability_underflows_still_counts():
    ranks, weights = [[0, 1, 2, 3, 4], [4, 3, 2, 1, 0]], [1e5, 1]
    fit = generalized_mallows.fit(Rankings(ranks, weights=weights))
    # Each count is all but geometric, with the outlier's share of its largest value as its mean.
    assert_allclose(fit.params.concentrations, np.log(1e5 / np.array([4, 3, 2, 1])), atol=1e-3)


@pytest.mark.slow
def test_a_likelihood_that_rises_by_less_than_rounding_has_no_estimate():
    ranks = np.array([[1, 2, 0, 3], [2, 0, 1, 3], [3, -1, 1, 2], [0, 1, 3, -1], [-1, 1, 3, 2], [2, -1, -1, -1]])
    weights = [0.0514206, 1.6772838, 1.7237037, 186.05195, 0.7280794, 19.974767]
    with pytest.raises(FitError):
        babington_smith.fit(Rankings(ranks, where=ranks >= 0, weights=weights))


@pytest.mark.slow
def test_rows_that_order_nothing_give_no_estimate():
    with pytest.raises(FitError, match="no row ranks one item"):
        mallows_two_parameter.fit([[0, 0], [1, 1]])


@pytest.mark.slow
def test_the_influence_of_a_weight_is_the_derivative_of_the_log_odds():
    def gap(weights, penalty):
        fit = mallows_bradley_terry.fit(Rankings([[0, 1], [1, 0]], weights=weights), penalty=penalty)
        return jnp.append(-jnp.diff(fit.params.scores), fit.log_likelihood)

    by_weight, by_penalty = jax.jit(jax.jacrev(gap, (0, 1)))(jnp.array([3.0, 2.0]), 0.0)
    assert_allclose(by_weight, [[1 / 3, -1 / 2], np.log([0.6, 0.4])], rtol=1e-4)
    assert_allclose(by_penalty, [-np.log(1.5) / 2 / 1.2, 0], atol=1e-5)


def test_unseen_rankings_have_probability_zero():
    fit = saturated.fit(Rankings(oracles.all_rankings(3), weights=[6, 0, 3, 0, 0, 1]))
    assert_allclose(np.exp(fit.params.logits), [0.6, 0, 0.3, 0, 0, 0.1], rtol=1e-6)
    expected = np.sqrt(1 / np.array([6, np.nan, 3, np.nan, np.nan, 1]) - 0.1)
    assert_allclose(fit.standard_errors.logits, expected, rtol=1e-4)
    assert len(np.unique(fit.sample(KEY, (2000,)), axis=0)) == 3


def test_winners_alone_identify_only_their_own_shares():
    fit = saturated.fit(Rankings(1 - np.eye(4)[:3], weights=[5, 3, 2]))
    assert_allclose(fit.log_likelihood, np.log([0.5, 0.3, 0.2]) @ [5, 3, 2], rtol=1e-5)
    assert fit.num_params == 3 and np.isnan(fit.standard_errors.logits).all()


def test_uniform_short_lists_from_a_large_catalog():
    fit = uniform.fit(Rankings([[0, 1, 2], [1, 1, 0]], items=[[7, 0, 10**7], [1, 2, 3]], weights=[2, 1]))
    assert_allclose([fit.log_likelihood, fit.aic / -2], -2 * math.log(6) - math.log(3), rtol=1e-6)
