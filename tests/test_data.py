import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxrank import Rankings
from jaxrank.data import Comparisons
from jaxrank.models import plackett_luce


def test_orders_become_ranks():
    assert_array_equal(Rankings.from_orders([[2, 0, 1]]).ranks, [[1, 2, 0]])


@pytest.mark.parametrize(("unlisted", "expected"), [("absent", -0.313262), ("below", -3.534534)])
def test_unlisted_items_are_absent_or_below(unlisted, expected):
    data = Rankings.from_orders([[1, 2]], num_items=3, unlisted=unlisted)
    assert_allclose(plackett_luce.log_prob(data.ranks, [2, 1, 0], where=data.where), [expected], atol=1e-6)


@pytest.mark.parametrize("num_items", [4, 1000])
def test_ragged_and_padded_orders_agree(num_items):
    options = {"num_items": num_items, "unlisted": "absent"}
    ragged = Rankings.from_orders([[3, 0, 1], [2, 1], []], **options)
    padded = np.array([[3, 0, 1], [2, np.nan, 1], [-1, -1, -1]])
    scores = np.linspace(0, 3, num_items)
    results = [
        plackett_luce.log_prob(data.ranks, scores, where=data.where, items=data.items)
        for data in (ragged, Rankings.from_orders(padded, where=padded >= 0, **options))
    ]
    assert_allclose(*results, rtol=1e-6)
    assert_allclose(results[0][1:], [-np.logaddexp(0, scores[1] - scores[2]), 0], rtol=1e-6)
    assert (ragged.items is None) == (num_items == 4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Rankings.from_orders([[1, 2, 3]]), "looks 1-based"),
        (lambda: Rankings.from_orders([[1, 2, 3]], num_items=3), "looks 1-based"),
        (lambda: Rankings.from_orders([[0, 1, 2], [0, 0, 1]]), "row 1 of orders repeats"),
        (lambda: Rankings.from_orders([[0, 1, -1]], num_items=3), "holds -1"),
        (lambda: Rankings.from_orders([[0, 1, 2], [1]]), "unlisted="),
        (lambda: Rankings.from_orders([[0, 1]], num_items=3), "unlisted="),
        (lambda: Rankings.from_orders([[0, 10**9]], unlisted="absent"), "pass the limit"),
        (lambda: Rankings([[0, 1], [-1, 0]]), "row 1"),
        (lambda: Rankings([[0, np.nan]]), "where=False"),
        (lambda: Rankings([[0, 1]], weights=[-1]), "weights must be finite"),
        (lambda: Rankings([[0, 1]], weights=[1, 2]), "one value for each"),
        (lambda: Rankings([[0, 1]], names=["a"]), "1 names for 2 items"),
        (lambda: Rankings([[0, 1]], items=[[3, 3]], num_items=5), "repeats an item"),
        (lambda: Rankings([0, 1]), "at least 2 axes"),
        (lambda: jax.jit(Rankings.from_orders)(jnp.array([[0, 1]])), "num_items is required"),
        (lambda: Comparisons([1, 2], [2, 3], [1, 0]), "looks 1-based"),
        (lambda: Comparisons([1, 2], [2, 3], [1, 0], num_items=3), "looks 1-based"),
        (lambda: Comparisons([0, 1], [2, -1], [1, 0]), r"second\[1\] = -1"),
        (lambda: Comparisons([0, 1], [2, 1], [1, 0]), "row 1 .* item 1 against itself"),
        (lambda: Comparisons([0, 1], [2, 0], [1, 2]), r"outcome\[1\] = 2"),
        (lambda: Comparisons([0, 1], [2, 0], [1, 0.5 + 1e-12]), "outcome must be"),
        (lambda: Comparisons([0, 1], [2, 0], [1, 0], weights=[1, -1]), "weights must be finite"),
        (lambda: Comparisons([0, 1], [2, 0], [1, 0], covariates=[1, np.nan]), "covariates must be finite"),
        (lambda: Comparisons([0, 1], [2, 0], [1, 0], covariates=[[1, 1]]), "one value for each"),
        (lambda: Comparisons([], [], []), "no comparisons"),
        (lambda: jax.jit(Comparisons)(*jnp.array([[0], [1], [1]])), "num_items is required"),
    ],
)
def test_bad_samples_name_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_traced_bad_row_gets_weight_nan():
    build = jax.jit(lambda orders: Rankings.from_orders(orders, num_items=3))
    assert_array_equal(build(jnp.array([[2, 0, 1], [0, 0, 1], [1, 2, 3]])).weights, [1, np.nan, np.nan])


def test_every_leaf_has_the_full_batch_shape():
    data = Rankings(np.zeros((2, 5, 3)), where=np.ones(3, bool), weights=np.ones(5), items=[4, 0, 2])
    assert [leaf.shape[:2] for leaf in jax.tree.leaves(data)] == [(2, 5)] * 4


def test_traced_bad_comparisons_get_weight_nan_in_every_sample():
    build = jax.jit(lambda *rows: Comparisons(*rows, num_items=3, covariates=np.ones(4)))
    data = build(jnp.array([0, 3, 1, 0]), jnp.ones(4), jnp.array([[1, 1, 1, 0.3], [0, 0, 0, 0.5]]))
    assert_array_equal(data.weights, [[1, np.nan, np.nan, np.nan], [1, np.nan, np.nan, 1]])
    assert [leaf.shape[:2] for leaf in jax.tree.leaves(data)] == [(2, 4)] * 5
