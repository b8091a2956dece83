import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxrank.models import plackett_luce
from tests import oracles


@pytest.mark.parametrize("size", [1, 3, 7])
def test_log_prob_equals_enumeration(rng, size, x64):
    full, scores = oracles.all_rankings(size), 3 * rng.normal(size=size)
    probabilities, tolerance = oracles.plackett_luce(full, scores), 1e-11 if x64 else 1e-5
    assert_allclose(plackett_luce.log_prob(full, scores), np.log(probabilities), atol=tolerance)
    ranks, where = oracles.incomplete_rankings(rng, 60, size)
    expected = [probabilities[oracles.completes(full, *row)].sum() for row in zip(ranks, where, strict=True)]
    found = plackett_luce.log_prob(np.where(where, ranks, np.nan), scores, where=where)
    assert_allclose(found, np.log(expected), atol=tolerance)


@pytest.mark.parametrize(("tied", "behind"), [(2, 1), (40, 1), (30, 270), (1000, 1000), (1999, 1)])
@pytest.mark.parametrize("lead", [-12.0, 0.0, 9.0])
def test_large_ties_are_exact(tied, behind, lead, x64):
    """With equal worths in the group, each of its draws has a known chance to stay within it."""
    expected = -np.log1p(behind / (np.arange(1, tied + 1) * math.exp(lead))).sum()
    ranks = np.repeat([0, 1], [tied, behind])
    found = plackett_luce.log_prob(ranks, np.where(ranks == 0, lead, 0))
    tolerance = 1e-11 if x64 else 1e-5
    assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("ties", ["efron", "breslow"])
def test_approximate_ties_follow_their_formulas(rng, ties):
    scores, (ranks, where) = rng.normal(size=8), oracles.incomplete_rankings(rng, 40, 8)

    def formula(row, seen):
        total = 0
        for level in np.unique(row[seen])[:-1]:
            group, behind = scores[seen & (row == level)], np.exp(scores[seen & (row > level)]).sum()
            shares = 1 - np.arange(len(group)) / len(group) * (ties == "efron")
            total += group.sum() - np.log(behind + shares * np.exp(group).sum()).sum()
        return total

    expected = [formula(*row) for row in zip(ranks, where, strict=True)]
    assert_allclose(plackett_luce.log_prob(ranks, scores, where=where, ties=ties), expected, atol=1e-5)


@pytest.mark.parametrize("ties", ["exact", "efron", "breslow"])
def test_derivatives_to_second_order(rng, ties):
    ranks, where = oracles.incomplete_rankings(rng, 10, 6)
    with jax.enable_x64():
        function = functools.partial(plackett_luce.log_prob, ranks, where=where, ties=ties)
        oracles.check_derivatives(lambda scores: function(scores).sum(), rng.normal(size=6))


def test_only_the_order_of_ranks_matters():
    for ranks in ([1, 2, 0], [2, 3, 1], [0.5, 70, 0.25], 2**40 + np.array([1, 2, 0])):
        assert_allclose(plackett_luce.log_prob(ranks, [2, 1, 0]), -2.720868, atol=1e-6)


def test_short_lists_index_the_catalog(rng):
    scores, items = rng.normal(size=500), oracles.random_rankings(rng, 5, 500)[:, :3]
    expected = [oracles.plackett_luce(np.array([1, 2, 0]), scores[row]) for row in items]
    assert_allclose(plackett_luce.log_prob([1, 2, 0], scores, items=items), np.log(expected), atol=1e-6)
    with pytest.raises(ValueError, match="not an item id"):
        plackett_luce.log_prob([1, 2, 0], scores, items=[0, 1, 500])


@pytest.mark.parametrize("offset", [0, 1e6])
def test_samples_follow_the_model(offset):
    scores = np.array([0.5, -1, 0, 0.25, 1], np.float32)
    draws = plackett_luce.sample(jax.random.key(1), scores + np.float32(offset), shape=(100_000,))
    assert oracles.chi_square_pvalue(draws, oracles.plackett_luce(oracles.all_rankings(5), scores)) > 1e-3


def test_far_apart_groups_are_still_shuffled_within():
    draws = plackett_luce.sample(jax.random.key(0), jnp.array([1e30, 1e30, -np.inf, -np.inf]), shape=(4000,))
    assert_array_equal(draws[:, :2].max(1), 1)
    assert_allclose(draws.mean(0), [0.5, 0.5, 2.5, 2.5], atol=0.03)
