import itertools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize

from jaxrank import Rankings, aggregate
from jaxrank.models import mallows
from tests import oracles, preflib

SEARCHED = ["euclidean", "chebyshev", "cayley", "ulam"]
CASES = ["dublin_west", "burlington", "skate", "ski_jumping", "tshirt", "web240", "cities"]


@pytest.mark.parametrize("size", [1, 3, 7])
def test_both_rules_equal_enumeration(rng, size):
    full = oracles.all_rankings(size)
    for _ in range(8):
        (ranks, where), weights = oracles.incomplete_rankings(rng, 9, size), rng.integers(0, 4, 9)
        data = Rankings(ranks, where=where, weights=weights)
        kendall = sum(
            w * oracles.discordant_pairs(full, row)
            for w, row in zip(weights, np.where(where, ranks, np.nan), strict=True)
        )
        means = [full[oracles.completes(full, *row)].mean(0) for row in zip(ranks, where, strict=True)]
        spearman = weights.sum() * 2 * np.sum(np.arange(size) ** 2) - 2 * full @ (weights @ means)
        for rule, costs in [(aggregate.kemeny, kendall), (aggregate.borda, spearman)]:
            result = rule(data)
            (found,) = costs[np.all(full == np.asarray(result.ranks), axis=1)]
            assert_allclose([found, result.cost], costs.min(), rtol=1e-5, atol=1e-9)
            assert result.optimal


@pytest.mark.parametrize("rule", [aggregate.borda, aggregate.kemeny])
def test_short_lists_equal_masked_rows(rng, rule):
    items, ranks = oracles.random_rankings(rng, 60, 9)[:, :4], rng.integers(0, 5, (60, 4))
    where, wide = rng.random((60, 4)) < 0.8, np.full((60, 9), -1)
    np.put_along_axis(wide, items, np.where(where, ranks, -1), axis=1)
    short, masked = rule(Rankings(ranks, where=where, items=items)), rule(Rankings(wide, where=wide >= 0))
    assert_allclose(short.cost, masked.cost, rtol=1e-6)
    assert_array_equal(short.ranks, masked.ranks)


@pytest.mark.parametrize("metric", ["footrule", "spearman", "hamming", *SEARCHED])
def test_center_equals_enumeration(rng, metric):
    full = oracles.all_rankings(5)
    between = np.array([oracles.distances_from(metric, center) for center in full])
    for trial in range(6):
        (ranks, where), weights = oracles.incomplete_rankings(rng, 9, 5), rng.integers(0, 4, 9)
        if trial % 2:
            ranks, where = oracles.random_rankings(rng, 9, 5), where | True
        completions = np.array([oracles.completes(full, *row) for row in zip(ranks, where, strict=True)])
        costs = between @ (weights / completions.sum(1) @ completions)
        result = aggregate.center(Rankings(ranks, where=where, weights=weights), metric=metric)
        (found,) = costs[np.all(full == np.asarray(result.ranks), axis=1)]
        assert_allclose([found, result.cost], costs.min(), rtol=1e-5)
        assert result.optimal


@pytest.mark.parametrize("metric", ["footrule", "hamming"])
def test_long_assigned_centers_equal_scipys(rng, metric):
    rows = oracles.random_rankings(rng, 50, 80)
    moves = np.abs(rows[:, :, None] - np.arange(80))
    costs = np.sum(moves if metric == "footrule" else moves > 0, axis=0)
    result = aggregate.center(rows, metric=metric)
    best = costs[optimize.linear_sum_assignment(costs)].sum()
    assert result.optimal and result.cost == costs[np.arange(80), result.ranks].sum() == best


@pytest.mark.slow
@pytest.mark.parametrize("metric", ["chebyshev", "ulam"])
def test_a_searched_center_is_no_worse_than_the_truth_and_is_not_called_optimal(rng, metric):
    truth, rate = rng.permutation(12), {"chebyshev": 0.9, "ulam": 1.5}[metric]
    rows = np.asarray(mallows.sample(jax.random.key(0), truth, rate, shape=(60,), metric=metric))
    result = aggregate.center(rows, metric=metric)
    found, true = (sum(oracles.distance(metric, row, c) for row in rows) for c in (np.asarray(result.ranks), truth))
    assert_allclose(result.cost, found, rtol=1e-6)
    assert found <= true and not result.optimal
    unanimous = aggregate.center(np.tile(rows[0], (60, 1)), metric=metric)
    assert unanimous.optimal and unanimous.cost == 0


@pytest.mark.parametrize("metric", ["cayley", "ulam"])
def test_no_single_edit_improves_a_long_center(rng, metric):
    def edits(order):
        for i, j in itertools.permutations(range(len(order)), 2):
            edited = list(order)
            if metric == "cayley":
                edited[i], edited[j] = edited[j], edited[i]
            else:
                edited.insert(j, edited.pop(i))
            yield np.argsort(edited)

    for _ in range(3):
        rows, weights = oracles.random_rankings(rng, 15, 19), rng.integers(1, 4, 15)
        result = aggregate.center(Rankings(rows, weights=weights), metric=metric)
        centers = [np.asarray(result.ranks), *edits(np.argsort(np.asarray(result.ranks)))]
        costs = [weights @ [oracles.distance(metric, row, center) for row in rows] for center in centers]
        assert result.cost == costs[0] == min(costs)


def test_center_refuses_what_is_past_its_limits():
    with pytest.raises(ValueError, match=r"beyond 8 items.*needs full rankings"):
        aggregate.center([np.arange(9) // 2], metric="ulam")
    with pytest.raises(ValueError, match=r"limited to 2000 items.*borda"):
        aggregate.center([np.arange(2001)], metric="footrule")


def test_kemeny_is_exact_to_sixteen_items_and_says_when_it_is_not(rng):
    rows = oracles.random_rankings(rng, 7, 16)
    exact = aggregate.kemeny(rows)
    # An item that every row puts last adds no cost, but sends the search to the annealer.
    annealed = aggregate.kemeny(np.c_[rows, np.full(7, 16)])
    assert exact.optimal and not annealed.optimal
    assert exact.cost == annealed.cost == oracles.discordant_pairs(rows, np.asarray(exact.ranks)).sum()


def test_heavy_weights_do_not_hide_a_narrow_majority(rng):
    rows = oracles.random_rankings(rng, 5, 12)
    balanced = Rankings(np.vstack([rows, rows[0], 11 - rows[0]]), weights=[1] * 5 + [4e6] * 2)
    cost = oracles.discordant_pairs(rows, np.asarray(aggregate.kemeny(balanced).ranks)).sum()
    assert cost == aggregate.kemeny(rows).cost


def test_borda_of_equal_long_rows_costs_nothing(rng):
    row = rng.permutation(3000)
    result = aggregate.borda([row, row])
    assert_array_equal(result.ranks, row)
    assert result.cost == 0


def test_stacked_samples_equal_single_ones(rng):
    stack = oracles.random_rankings(rng, 200 * 5, 10).reshape(200, 5, 10)
    costs = jax.vmap(aggregate.kemeny)(stack).cost
    assert_array_equal(costs, [aggregate.kemeny(rows).cost for rows in stack])


@pytest.mark.parametrize("rule", [aggregate.borda, aggregate.kemeny])
def test_a_sample_without_weight_is_reported(rule):
    with pytest.raises(ValueError, match="every row has weight 0"):
        rule(Rankings([[0, 1]], weights=[0]))


def test_kemeny_refuses_a_huge_catalog():
    with pytest.raises(ValueError, match="limited to 5000"):
        aggregate.kemeny(Rankings([[0, 1]], items=[[0, 10**6]]))


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_reference(reference, name):
    case = reference("kemeny_borda.json", name)
    order = np.argsort(aggregate.borda(preflib.read(case["data"], "below")).ranks) + 1
    assert_array_equal(order, case["borda"]["order"])
    for variant in [key for key in case if key.startswith("kemeny")]:
        result = aggregate.kemeny(preflib.read(case["data"], variant.rpartition("_")[2]))
        assert case[variant]["cost"] <= result.cost <= case[variant]["cost"] * (1 if result.optimal else 1.002)
