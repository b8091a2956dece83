"""Thurstone's models against quadrature, closed forms and SciPy. The shared laws are in test_all_models."""

import csv
import functools
import math

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from jaxrank import FitError, Rankings
from jaxrank.inference import Status
from jaxrank.models import thurstone, thurstone_correlated
from tests import oracles

LAWS = {"normal": stats.norm, "gumbel": stats.gumbel_r, "logistic": stats.logistic}


def integral(ranks, scores, scale, where, noise, finest=2**15):
    """The log-probability by the trapezoid rule on two fine, even grids, extrapolated to a step of 0."""
    ranks, scores, scale = (np.broadcast_to(x, len(ranks))[where] for x in (ranks, scores, scale))
    groups = [frozenset(np.flatnonzero(ranks == rank)) for rank in np.unique(ranks)]
    if len(groups) < 2:
        return 0.0
    reach = scale.max() * (7 if noise == "normal" else 20)

    def on_grid(num_cells):
        grid, step = np.linspace(scores.min() - reach, scores.max() + reach, num_cells + 1, retstep=True)

        def log_of(function, item):
            with np.errstate(over="ignore"):
                return np.maximum(function(grid, scores[item], scale[item]), -1e9)

        curve = sum(log_of(LAWS[noise].logcdf, item) for item in groups[-1])
        for group in groups[-2::-1]:

            @functools.cache
            def below(items, start=curve):
                if not items:
                    return start
                density = np.logaddexp.reduce([below(items - {top}) + log_of(LAWS[noise].logpdf, top) for top in items])
                return np.r_[-1e9, np.logaddexp.accumulate(np.logaddexp(density[1:], density[:-1])) + np.log(step / 2)]

            curve = below(group)
        return curve[-1]

    return (4 * on_grid(finest) - on_grid(finest // 2)) / 3


def ranks_of(utilities):
    return np.argsort(np.argsort(-utilities))


def long_rows(rng):
    """Ranks, scores and masks of 50 items: likely, random, reversed, swapped in pairs, top-k and subset rows."""
    spread = np.array([1, 1, 0.3, 2, 0, 1, 1, 1, 1, 2, 4, 0])[:, None]
    scores = np.float32(spread * rng.normal(size=(12, 50))).astype(float)
    ranks, where = oracles.random_rankings(rng, 12, 50), np.ones((12, 50), bool)
    ranks[0], ranks[2:4] = ranks_of(scores[0] + rng.normal(size=50)), ranks_of(-scores[2:4])
    scores[4], ranks[4] = -np.arange(50.0), np.arange(50) ^ 1
    ranks[5:8] = np.minimum(ranks[5:8], [[1], [5], [30]])
    where[8:11] = np.arange(50) < [[20], [3], [2]]
    return ranks, scores, where


def assert_accurate(found, expected):
    """To 1e-4, or to a few roundings of a result too large to hold that."""
    allowed = np.maximum(1e-4, 4 * np.finfo(found.dtype).eps * np.abs(expected))
    errors = np.abs(np.asarray(found, float) - expected)
    assert np.all(errors < allowed), (errors, expected)


@pytest.mark.parametrize(
    ("noise", "unequal", "x64"),
    [
        ("normal", False, False),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                ("normal", True, False),
                ("gumbel", True, False),
                ("logistic", False, False),
                ("normal", False, True),
                ("logistic", True, True),
            ]
        ),
    ],
    indirect=["x64"],
)
def test_fifty_items_match_a_fine_grid(rng, noise, unequal, x64):
    ranks, scores, where = long_rows(rng)
    scale = np.exp(rng.uniform(-0.7, 0.7, (12, 50))) if unequal else np.full((12, 1), 1.25)
    scale[-1] = 1.25
    found = thurstone.log_prob(ranks, scores, scale, where=where, noise=noise)
    assert_accurate(found, [integral(*row, noise) for row in zip(ranks, scores, scale, where, strict=True)])
    assert_accurate(found[-1], -math.lgamma(51))


@pytest.mark.slow
def test_the_far_tail_of_a_narrow_gumbel_item_does_not_spoil_the_row(rng):
    scores, scale = rng.normal(size=(3, 50)), np.exp(rng.uniform(-1.2, 1.2, (3, 50)))
    found = thurstone.log_prob(ranks := np.arange(50), scores, scale, noise="gumbel")
    rows = zip(scores, scale, strict=True)
    assert_accurate(found, [integral(ranks, *row, ranks >= 0, "gumbel", 2**17) for row in rows])


def test_closed_forms_hold_far_into_the_tail(rng):
    ranks, scores, where = np.tile(np.arange(50), (12, 1)), np.zeros((12, 50)), np.zeros((12, 50), bool)
    gaps = np.array([0, 0.5, 3, 30, -1, -8, -40, -1000])
    scores[:8, 0], where[:8, :2] = gaps, True
    where[8:] = np.arange(50) < [[3], [10], [25], [50]]
    expected = np.r_[special.log_ndtr(gaps / 2**1.5), -special.gammaln(where[8:].sum(1) + 1)]
    assert_accurate(thurstone.log_prob(ranks, 1e6 + scores, np.full((12, 1), 2.0), where=where), expected)


def test_gumbel_noise_with_one_scale_is_plackett_luce(rng):
    ranks, scores = oracles.random_rankings(rng, 8, 6), rng.normal(size=6)
    expected = np.log(oracles.plackett_luce(ranks, scores / 0.5))
    assert_accurate(thurstone.log_prob(ranks, scores, 0.5, noise="gumbel"), expected)


@pytest.mark.slow
def test_the_gumbel_integral_is_plackett_luce(rng):
    ranks, scores, where = long_rows(rng)
    ranks = np.where(ranks.max(1, keepdims=True) < 49, np.arange(50), ranks)
    expected = [
        np.log(oracles.plackett_luce(row[seen], values[seen]))
        for row, values, seen in zip(ranks, scores, where, strict=True)
    ]
    assert_accurate(thurstone.log_prob(ranks, scores, np.ones((12, 50)), where=where, noise="gumbel"), expected)


@pytest.mark.slow
def test_inner_ties_sum_over_their_orders(rng):
    sizes = [[8, 4], [1, 7, 2, 2], [2] * 6, [3, 1, 5, 3], [12], [1] * 12]
    ranks = rng.permuted([np.repeat(np.arange(len(row)), row) for row in sizes], axis=1)
    scores, where = 2 * rng.normal(size=ranks.shape), np.ones(ranks.shape, bool)
    where[3, :3] = False
    expected = [
        integral(row, values, 1.0, seen, "normal") for row, values, seen in zip(ranks, scores, where, strict=True)
    ]
    assert_accurate(thurstone.log_prob(ranks, scores, where=where), expected)


@pytest.mark.slow
def test_the_gradient_of_long_rows_matches_the_fine_grid(rng):
    ranks, scores, where = long_rows(rng)
    move = rng.normal(size=scores.shape)
    gradient = jax.grad(lambda scores: thurstone.log_prob(ranks, scores, where=where).sum())(scores)
    above, below = (
        np.array(
            [integral(*row[:2], 1.0, row[2], "normal") for row in zip(ranks, scores + h * move, where, strict=True)]
        )
        for h in (1e-4, -1e-4)
    )
    assert_allclose(np.sum(gradient * move, 1), (above - below) / 2e-4, rtol=1e-4, atol=2e-4)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [("ranks", -1, "0 or more"), ("scores", np.nan, "scores must be finite"), ("scale", 0, "scale must be positive")],
)
def test_bad_values_are_named(rng, name, value, message):
    arrays = dict(zip(["ranks", "scores", "where"], long_rows(rng), strict=True), scale=np.ones((12, 1)))
    arrays[name][1, 0] = value
    with pytest.raises(ValueError, match=message):
        thurstone.log_prob(**arrays)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: thurstone.log_prob([0, 1], [0, 1], noise="cauchy"), "noise"),
        (lambda: thurstone.log_prob([0, 1], [0, 1], [1, 1, 1]), "one for each of 2 items"),
        (lambda: thurstone.log_prob(np.arange(202), np.zeros(202)), "up to 200 items"),
        (lambda: thurstone.log_prob(np.arange(10) // 9, np.zeros(10)), "ties of up to 8"),
        (lambda: thurstone.log_prob(np.arange(65) // 5, np.zeros(65)), "4 where more than 64"),
        (lambda: thurstone.fit([np.arange(202)]), "up to 200 items"),
        (lambda: thurstone.fit([np.arange(1001)]), "up to 1000 items"),
        (lambda: thurstone.fit([[0, 1]], scales="unequal"), "3 to 100 items"),
        (lambda: thurstone.fit([[0, 1]], noise="gumbel", method="mosteller"), "normal noise"),
        (lambda: thurstone_correlated.log_prob([0, 1], [0, 1], np.eye(3)), "2 × 2"),
        (lambda: thurstone_correlated.log_prob([0, 1], [0, 1], np.eye(2), num_points=100), "power of 2"),
        (lambda: thurstone_correlated.log_prob(np.arange(51), np.zeros(51), np.eye(51)), "up to 50 items"),
        (lambda: thurstone_correlated.log_prob(np.arange(8) // 7, np.zeros(8), np.eye(8)), "up to 720"),
        (lambda: thurstone_correlated.fit([np.arange(9)]), "2 to 8 items"),
    ],
)
def test_bad_shapes_options_and_sizes_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def pairs(wins):
    """Every ordered pair of items, as often as the first beat the second."""
    items = np.argwhere(~np.eye(len(wins), dtype=bool))
    return Rankings(np.tile([0, 1], (len(items), 1)), items=items, weights=np.asarray(wins, float)[*items.T])


@pytest.mark.slow
def test_pairs_give_the_probit_regression_and_need_a_chain_of_wins(reference):
    case = reference("pairwise.json", "baseball")
    wins, expected = np.zeros((7, 7)), case["thurstone"]
    for home, away, *counts in list(csv.reader(case["data"].read_text(encoding="utf-8").splitlines()))[1:]:
        teams = [case["items"].index(team) for team in (home, away)]
        wins[teams, teams[::-1]] += np.int32(counts)
    fit = thurstone.fit(pairs(wins))
    assert_allclose(fit.params.scores / 2**0.5, expected["ability"], atol=1e-4)
    assert_allclose(fit.log_likelihood, expected["loglik"], rtol=1e-5)

    wins[:, 3] = 0
    with pytest.raises(FitError, match="3 never lost"):
        thurstone.fit(pairs(wins))
    assert thurstone.fit(pairs(wins), penalty=1.0).params.scores.argmax() == 3
    traced = jax.jit(thurstone.fit)(pairs(wins))
    assert traced.status == Status.NO_ESTIMATE and not traced.converged and np.isnan(traced.params.scores).all()


@pytest.mark.slow
def test_mosteller_averages_the_probits_of_the_pairs_that_met():
    wins = np.array([[0, 7, 9, 15], [3, 0, 6, 4], [2, 5, 0, 8], [1, 4, 3, 0]])
    probits = 2**0.5 * special.ndtri((wins + np.eye(4)) / (wins + wins.T + 2 * np.eye(4)))
    assert_allclose(thurstone.fit(pairs(wins), method="mosteller").params.scores, probits.mean(1), atol=1e-5)

    # Along a chain each gap is fitted exactly, and its variance is that of one probit.
    chain = wins * (np.abs(np.arange(4) - np.arange(4)[:, None]) == 1)
    fit, gaps = thurstone.fit(pairs(chain), method="mosteller"), np.diag(probits, 1)
    assert_allclose(-np.diff(fit.params.scores), gaps, atol=1e-5)
    total, share = np.diag(chain + chain.T, 1), special.ndtr(gaps / 2**0.5)
    variances = np.diag(np.diff(np.diff(fit.covariance[:4, :4], axis=0), axis=1))
    assert_allclose(variances, 2 * share * (1 - share) / total / stats.norm.pdf(gaps / 2**0.5) ** 2, rtol=1e-4)

    with pytest.raises(ValueError, match="no penalty"):
        thurstone.fit(pairs(wins), method="mosteller", penalty=1.0)
    wins[3, 0] = 0
    with pytest.raises(FitError, match=r"0 is ahead of .*3 in every ranking"):
        thurstone.fit(pairs(wins), method="mosteller")


@pytest.mark.slow
def test_pairs_do_not_determine_a_covariance():
    wins = np.array([[0, 7, 9], [3, 0, 6], [2, 5, 0]])
    with pytest.raises(FitError, match="do not determine a positive definite covariance"):
        thurstone_correlated.fit(pairs(wins), num_points=64)
    for count in (1, 1000):
        assert thurstone_correlated.fit(pairs(count * wins), num_points=64, penalty=1.0).converged


@pytest.mark.slow
def test_an_item_that_is_always_in_the_middle_has_no_scale():
    data = Rankings([[0, 1, 2], [2, 1, 0]], weights=[6, 4])
    with pytest.raises(FitError, match="do not determine a positive scale"):
        thurstone.fit(data, scales="unequal")
    scale = thurstone.fit(data, scales="unequal", penalty=1.0).params.scale
    assert scale[1] < min(scale[0], scale[2])


def correlated_rows(rng):
    """Six rows of five items, each with its own covariance, and the last two incomplete."""
    factors = rng.normal(size=(6, 5, 7))
    ranks, where = oracles.random_rankings(rng, 6, 5), np.ones((6, 5), bool)
    ranks[4], where[5, 2:] = np.minimum(ranks[4], 2), False
    return ranks, rng.normal(size=(6, 5)) / 2, factors @ factors.mT / 7, where


def test_correlated_utilities_match_the_multivariate_normal(rng):
    ranks, scores, covariance, where = correlated_rows(rng)
    found = thurstone_correlated.log_prob(ranks, scores, covariance, where=where)
    assert_array_equal(found, thurstone_correlated.log_prob(ranks, scores, covariance, where=where))
    for value, row, mean, matrix, seen in zip(found, ranks, scores, covariance, where, strict=True):
        levels = np.where(seen, np.searchsorted(np.unique(row[seen]), row), -9)
        gaps = np.array([np.eye(5)[j] - np.eye(5)[i] for i, j in np.argwhere(levels[:, None] + 1 == levels)])
        law = stats.multivariate_normal(gaps @ mean, gaps @ matrix @ gaps.T, seed=0, maxpts=10**5, abseps=1e-9)
        assert_allclose(value, np.log(law.cdf(np.zeros(len(gaps)))), atol=5e-4)


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (np.full((5, 5), np.nan), "finite"),
        (np.eye(5) + np.eye(5, k=1) / 2, "symmetric"),
        (np.eye(5) - 0.5, "negative eigenvalue"),
        (np.ones((5, 5)), "without variance"),
    ],
)
def test_a_bad_covariance_is_named(rng, matrix, message):
    ranks, scores, covariance, where = correlated_rows(rng)
    covariance[2] = matrix
    with pytest.raises(ValueError, match=message):
        thurstone_correlated.log_prob(ranks, scores, covariance, where=where)


@pytest.mark.slow
def test_the_stated_error_is_the_real_one(rng):
    """A correlation that all pairs share cancels, which leaves independent noise."""
    ranks, scores, scale = oracles.random_rankings(rng, 12, 20), rng.normal(size=20), rng.uniform(0.5, 1.5, 20)
    arguments = ranks, scores, np.diag(scale**2) + 3
    expected = [integral(row, scores, scale, np.ones(20, bool), "normal") for row in ranks]
    misses = thurstone_correlated.log_prob(*arguments) - np.array(expected)
    assert np.abs(misses).max() < 0.03
    assert 0.4 < np.sqrt(np.mean((misses / thurstone_correlated.log_prob_error(*arguments)) ** 2)) < 2.5
