import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import rax
from numpy.testing import assert_allclose, assert_array_equal

from jaxrank.losses import listmle
from tests import oracles

each_rule = pytest.mark.parametrize("ties", ["exact", "efron", "breslow"])
value_and_grad = jax.value_and_grad(listmle)


@pytest.mark.parametrize("size", [8, 300])
def test_equals_rax_without_ties(rng, size):
    scores, labels = jnp.asarray(rng.normal(size=(6, size))), oracles.random_rankings(rng, 6, size)
    where = rng.random((6, size)) < 0.8
    theirs = jax.jit(jax.value_and_grad(rax.listmle_loss))(scores, labels.astype(np.float32), where=where)
    for found, expected in zip(value_and_grad(scores, labels, where=where), theirs, strict=True):
        assert_allclose(found, expected, rtol=1e-5, atol=1e-5)


@each_rule
@pytest.mark.parametrize("junk", [np.nan, np.inf, -np.inf, 1e4])
def test_masked_slots_change_nothing(ties, junk):
    scores, labels = jnp.array([junk, 1.5, junk, 0.3]), jnp.array([junk, 2, junk, 1])
    where = np.array([False, True, False, True])
    value, gradient = value_and_grad(scores, labels, where=where, weights=jnp.where(where, 1, junk), ties=ties)
    assert_allclose(value, 0.263282, atol=1e-6)
    assert_allclose(gradient, [0, -0.231475, 0, 0.231475], atol=1e-6)
    assert_array_equal(gradient[::2], 0)


def test_empty_lists_are_left_out_of_the_mean():
    scores, where = jnp.array([[2.0, 1, 0], [np.nan] * 3]), np.array([[True], [False]])
    value, gradient = value_and_grad(scores, [2, 0, 1], where=where)
    assert_allclose(value, 1.720868, atol=1e-6)
    assert_array_equal(gradient[1], 0)
    assert listmle(scores, [2, 0, 1], where=False) == listmle([3.0], [1]) == 0


@pytest.mark.parametrize(("ties", "expected"), [("exact", 0.353984), ("efron", 1.208270), ("breslow", 1.815212)])
def test_tie_rules(ties, expected):
    assert_allclose(listmle([2.0, 1, 0], [1, 1, 0], ties=ties), expected, atol=1e-6)


@each_rule
def test_shuffling_a_list_changes_nothing(rng, ties):
    scores, weights = rng.normal(size=(20, 9)).astype(np.float32), rng.random((20, 9))
    labels, where = oracles.incomplete_rankings(rng, 20, 9)

    def run(order):
        return value_and_grad(
            scores[:, order], labels[:, order], where=where[:, order], weights=weights[:, order], ties=ties
        )

    order = rng.permutation(9)
    (value, gradient), (shuffled_value, shuffled_gradient) = run(np.arange(9)), run(order)
    assert_allclose(shuffled_value, value, rtol=1e-6)
    assert_allclose(shuffled_gradient, gradient[:, order], atol=1e-6)


def test_weights_multiply_each_term():
    expected = 2 * (np.logaddexp.reduce([2, 1, 0]) - 2) + 3 * (np.logaddexp(1, 0) - 0)
    assert_allclose(listmle([2.0, 1, 0], [2, 0, 1], weights=[2, 5, 3]), expected, rtol=1e-6)


def test_reductions(rng):
    scores, labels = rng.normal(size=(3, 4)), oracles.random_rankings(rng, 3, 4)
    each = -np.log([oracles.plackett_luce(3 - row, s) for row, s in zip(labels, scores, strict=True)])
    assert_allclose(listmle(scores, labels, reduce_fn=None), each, rtol=1e-6)
    assert_allclose(listmle(scores, labels, reduce_fn=jnp.sum), each.sum(), rtol=1e-6)
    assert_allclose(listmle(scores, labels, reduce_fn=jnp.std), each.std(), rtol=1e-5)


@each_rule
def test_extreme_scores(ties):
    value, gradient = value_and_grad(jnp.array([1e4, 0, -1e4]), [0, 1, 2], ties=ties)
    assert value == 30000
    assert_allclose(gradient, [2, -1, -1])
    value, gradient = value_and_grad(jnp.array([2, 1, -np.inf]), [2, 1, 0], ties=ties)
    assert_allclose(value, 0.313262, atol=1e-6)
    assert_allclose(gradient, [-0.268941, 0.268941, 0], atol=1e-6)
    assert listmle([-np.inf, 1, 0], [2, 1, 0], ties=ties) == np.inf
    value, gradient = value_and_grad(jnp.array([1e4, -1e4, 0, 50]), [1, 1, 0, 0], ties=ties)
    assert value > 1e4 and np.isfinite(gradient).all()


def test_float64_scores_keep_their_spread():
    assert_allclose(listmle(1e9 + np.array([2.0, 1, 0]), [2, 0, 1]), 1.720868, atol=1e-6)


@pytest.mark.parametrize("slot", range(3))
def test_nan_in_a_live_slot_reaches_value_and_gradient(slot):
    value, gradient = value_and_grad(jnp.zeros(3).at[slot].set(np.nan), [2, 1, 0])
    assert np.isnan(value) and np.isnan(gradient).all()
    labels = jnp.arange(3.0).at[slot].set(np.nan)
    value, gradient = jax.jit(value_and_grad)(jnp.zeros(3), labels)
    assert np.isnan(value) and np.isnan(gradient).all()
    with pytest.raises(ValueError, match="labels must be free of NaN"):
        value_and_grad(jnp.zeros(3), labels)


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
def test_half_precision_accumulates_in_float32(dtype):
    assert_allclose(listmle(jnp.zeros(1000, dtype), np.arange(1000)), math.lgamma(1001), rtol=1e-6)


@each_rule
def test_memory_is_linear(ties):
    lists = jax.ShapeDtypeStruct((8, 10_000), jnp.float32)
    compiled = jax.jit(lambda s, y: value_and_grad(s, y, ties=ties)).lower(lists, lists).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 20e6
